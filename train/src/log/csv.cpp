#include <algorithm>

#include "log/csv_layout.h"
#include "log/log_file.h"
#include "pullback/core/internal/escape.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/log/writers.h"

namespace pullback::logging {
namespace {

using DecimalMark = detail::CsvLayout::DecimalMark;

// Where the mark is unknown, 0.25 becomes 25e-2, which every locale reads alike.
std::string with_decimal_mark(std::string number, DecimalMark mark) {
  const size_t point = number.find('.');
  if (point == std::string::npos || mark == DecimalMark::Point) return number;
  if (mark == DecimalMark::Comma) return number.replace(point, 1, 1, ',');
  const size_t end = std::min(number.find('e'), number.size());
  const int exponent =
      (end < number.size() ? std::stoi(number.substr(end + 1)) : 0) - static_cast<int>(end - point - 1);
  return message("{}e{}", std::stoll(number.erase(end).erase(point, 1)), exponent);
}

std::string as_text(const std::string& text) { return text.find_first_of("=+-@\t\r") == 0 ? "'" + text : text; }

// A blank field is quoted, so that a row of them is not taken for an empty line.
std::string quoted_if_needed(const std::string& field, char delimiter) {
  const char special[] = {delimiter, '"', '\r', '\n', '\0'};
  if (field.find_first_of(special) == std::string::npos && field.find_first_not_of(" \t\x1a") != std::string::npos)
    return field;
  std::string quoted = "\"";
  for (const char c : field) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

// Leaves the file ending in its last row and one line end.
void end_last_row(detail::LogFile& file, const serialize::detail::Source& earlier, const detail::CsvTable& table) {
  const std::string& line_end = table.layout.line_end;
  if (earlier.size() == table.end + line_end.size() && earlier.read_text(table.end, line_end.size()) == line_end)
    return;
  earlier.check_unchanged();
  file.truncate(static_cast<off_t>(table.end));
  if (table.end > 0) file.append(line_end);
}

}  // namespace

CsvWriter::Cell::Cell(const Scalar& number, bool is_single)
    : text_(!number.isFloatingPoint() ? message("{}", number.toLong())
            : is_single               ? message("{}", number.unchecked<float>())
                                      : message("{}", number.toDouble())),
      is_number_(true) {}

CsvWriter::Cell::Cell(const Tensor& value) {
  PULLBACK_OP("CsvWriter::add_row", value);
  *this = Cell(value.item(), value.scalar_type() != kDouble);
}

CsvWriter::Cell::Cell(const std::string& text) : text_(text) {}

std::string CsvWriter::line_of(ArrayRef<Cell> cells) const {
  std::vector<std::string> fields(layout_->field_count);
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::string& text = cells[i].text_;
    PULLBACK_CHECK(layout_->is_utf8 || detail::is_ascii(text) || !is_utf8(text), FileError,
                   "{} is not UTF-8, so {} would be garbled in it. Save it as \"CSV UTF-8\".",
                   serialize::detail::in_quotes(file_->path()), serialize::detail::in_quotes(text));
    const auto [field, mark] = layout_->columns[i];
    fields[field] =
        quoted_if_needed(cells[i].is_number_ ? with_decimal_mark(text, mark) : as_text(text), layout_->delimiter);
  }
  std::string line;
  for (const std::string& field : fields) line.append(field).push_back(layout_->delimiter);
  line.pop_back();
  return line + layout_->line_end;
}

CsvWriter::CsvWriter(const std::string& path, ArrayRef<std::string> columns, bool append) {
  PULLBACK_OP("CsvWriter");
  PULLBACK_CHECK(!columns.empty(), ValueError, "a table needs at least one column.");
  file_ = std::make_shared<detail::LogFile>(path, append ? 0 : O_TRUNC);
  detail::CsvTable table{detail::CsvLayout(columns.size())};
  if (append && file_->size() > 0) {
    const serialize::detail::SourcePtr earlier = serialize::detail::open_file(path);
    table = detail::scan_csv(*earlier, columns);
    end_last_row(*file_, *earlier, table);
  }
  layout_ = std::make_shared<detail::CsvLayout>(std::move(table.layout));
  if (table.end == 0) file_->append(line_of(std::vector<Cell>(columns.begin(), columns.end())));
}

void CsvWriter::add_row(ArrayRef<Cell> cells) {
  PULLBACK_OP("CsvWriter::add_row");
  PULLBACK_CHECK(cells.size() == layout_->columns.size(), ValueError,
                 "the row has {} cells, but the table has {} columns.", cells.size(), layout_->columns.size());
  file_->append(line_of(cells));
}

}  // namespace pullback::logging
