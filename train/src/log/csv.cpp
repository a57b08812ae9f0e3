#include <algorithm>

#include "log/log_file.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/log/writers.h"

namespace pullback::logging {

CsvWriter::Cell::Cell(const Scalar& number, bool is_single)
    : field_(!number.isFloatingPoint() ? message("{}", number.toLong())
             : is_single               ? message("{}", number.unchecked<float>())
                                       : message("{}", number.toDouble())) {}

CsvWriter::Cell::Cell(const Tensor& value) {
  PULLBACK_OP("CsvWriter::add_row", value);
  *this = Cell(value.item(), value.scalar_type() != kDouble);
}

CsvWriter::Cell::Cell(const std::string& text) {
  if (text.find_first_of("=+-@\t\r") == 0) field_ = "'";
  for (const char c : text) field_.append(c == '"' ? 2 : 1, c);
  if (text.empty() || text.find_first_of(",\"\r\n") != std::string::npos) field_ = '"' + field_ + '"';
}

std::string CsvWriter::line_of(ArrayRef<Cell> cells) {
  std::string line;
  for (const Cell& cell : cells) line += (line.empty() ? "" : ",") + cell.field_;
  return line + "\n";
}

CsvWriter::CsvWriter(const std::string& path, ArrayRef<std::string> columns, bool append) : columns_(columns.size()) {
  PULLBACK_OP("CsvWriter");
  PULLBACK_CHECK(!columns.empty(), ValueError, "a table needs at least one column.");
  const std::string header = line_of(std::vector<Cell>(columns.begin(), columns.end()));
  file_ = std::make_shared<detail::LogFile>(path, append ? 0 : O_TRUNC);
  if (!append || file_->size() <= 0) {
    file_->append(header);
    return;
  }
  const serialize::detail::SourcePtr earlier = serialize::detail::open_file(path);
  if (earlier->size() < header.size() || earlier->read_text(0, header.size()) != header)
    earlier->refuse("does not start with these columns, so rows cannot be appended to it.");
  if (earlier->read_text(earlier->size() - 1, 1) != "\n") file_->append("\n");
}

void CsvWriter::add_row(ArrayRef<Cell> cells) {
  PULLBACK_OP("CsvWriter::add_row");
  PULLBACK_CHECK(cells.size() == columns_, ValueError, "the row has {} cells, but the table has {} columns.",
                 cells.size(), columns_);
  file_->append(line_of(cells));
}

}  // namespace pullback::logging
