#include "log/csv_layout.h"

#include <algorithm>
#include <map>
#include <optional>

#include "pullback/core/internal/escape.h"

namespace pullback::logging::detail {
namespace {

using serialize::detail::in_quotes;
using serialize::detail::Source;
using DecimalMark = CsvLayout::DecimalMark;

constexpr std::string_view kDelimiters = ",;\t|", kByteOrderMark = "\xef\xbb\xbf";
constexpr int kMaxRowsAboveHeader = 100;
constexpr uint64_t kMaxRowBytes = 64 << 20, kMaxFields = 1 << 20;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\x1a";  // Some Windows programs end a file with Ctrl-Z.
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

struct Row {
  bool is_blank() const {
    return !has_quotes && std::ranges::all_of(fields, [](const std::string& field) { return trimmed(field).empty(); });
  }

  std::vector<std::string> fields;
  std::string line_end;
  uint64_t line = 0, end = 0;
  bool has_quotes = false;
  bool is_whole = true;  // False if a quote is still open at the end of the file, or at the limit on a row.
};

// Splits a file into rows, as RFC 4180 has them but with any line end.
class RowReader {
 public:
  RowReader(const Source& file, char delimiter) : file_(file), delimiter_(delimiter) {
    if (peek() != kEnd && window_.starts_with(kByteOrderMark)) position_ = kByteOrderMark.size();
  }

  bool read(Row& row) {
    if (peek() == kEnd) return false;
    row.fields.assign(1, "");
    row.line = line_, row.has_quotes = false;
    const uint64_t start = position_;
    bool in_quotes = false, fits = true, is_field_blank = true;
    for (int c; fits && (c = peek()) != kEnd && (in_quotes || (c != '\r' && c != '\n'));) {
      ++position_;
      line_ += c == '\n';
      if (c == '"' && in_quotes && !take('"')) {
        in_quotes = false;
      } else if (c == '"' && is_field_blank) {
        in_quotes = row.has_quotes = true, is_field_blank = false;
      } else if (c == delimiter_ && !in_quotes) {
        row.fields.emplace_back(), is_field_blank = true;
      } else {
        row.fields.back() += static_cast<char>(c);
        is_field_blank &= c == ' ';
      }
      fits = position_ - start <= kMaxRowBytes && row.fields.size() <= kMaxFields;
    }
    row.is_whole = fits && !in_quotes;
    row.end = position_;
    // Python's csv module writes CR CR LF on Windows, unless its file is opened with newline="".
    row.line_end.clear();
    while (take('\r')) row.line_end = "\r";
    if (take('\n')) row.line_end += '\n';
    ++line_;
    return true;
  }

 private:
  static constexpr int kEnd = -1;

  int peek() {
    if (position_ == file_.size()) return kEnd;
    if (position_ - window_start_ >= window_.size()) {
      window_start_ = position_;
      window_ = file_.read_text(position_, std::min<uint64_t>(file_.size() - position_, 1 << 16));
    }
    return static_cast<uint8_t>(window_[position_ - window_start_]);
  }
  bool take(char c) { return peek() == c && ++position_; }

  const Source& file_;
  char delimiter_;
  std::string window_;
  uint64_t window_start_ = 0, position_ = 0, line_ = 1;
};

// What is left of a name whatever program has saved it. The apostrophe is the one that keeps it from being a formula.
std::string plain_name(std::string_view name) {
  name = trimmed(name);
  std::string plain(name.substr(name.starts_with('\'')));
  std::erase(plain, '\r');
  for (char& c : plain)
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  return plain;
}

// How a row fits as the header.
struct Match {
  Match(const Row& row, ArrayRef<std::string> names) : layout(names.size()) {
    layout.field_count = row.fields.size();
    std::vector<bool> is_found(names.size()), is_taken(row.fields.size());
    // Exact names go first, since two columns may differ only in case.
    for (const bool exactly : {true, false}) {
      std::multimap<std::string, size_t> unfound;
      for (size_t i = 0; i < names.size(); ++i)
        if (!is_found[i]) unfound.emplace(exactly ? names[i] : plain_name(names[i]), i);
      for (size_t field = 0; field < row.fields.size(); ++field) {
        const auto [name, end] = unfound.equal_range(exactly ? row.fields[field] : plain_name(row.fields[field]));
        if (is_taken[field] || name == end) continue;
        layout.columns[name->second].field = field;
        is_taken[field] = is_found[name->second] = true;
        unfound.erase(name);
        ++found;
      }
    }
    first_lacking = std::find(is_found.begin(), is_found.end(), false) - is_found.begin();
  }

  CsvLayout layout;
  size_t found = 0, first_lacking;
};

// The decimal marks that some cells show.
struct Marks {
  void add(std::string_view cell) {
    constexpr std::string_view kDigits = "0123456789";
    cell = trimmed(cell);
    cell.remove_prefix(cell.starts_with('-'));
    const size_t at = cell.find_first_not_of(kDigits);
    if (at == std::string_view::npos || (cell[at] != '.' && cell[at] != ',')) return;
    const size_t end = std::min(cell.find_first_not_of(kDigits, at + 1), cell.size());
    if (end == at + 1 || (end < cell.size() && cell[end] != 'e' && cell[end] != 'E')) return;
    const bool may_group_thousands = at >= 1 && at <= 3 && cell[0] != '0' && cell.size() == at + 4 && end == at + 4;
    (may_group_thousands ? unclear : cell[at] == '.' ? point : comma) = true;
  }
  bool is_clear() const { return point != comma; }
  DecimalMark mark() const { return point ? DecimalMark::Point : DecimalMark::Comma; }

  bool point = false, comma = false, unclear = false;
};

// Commas between fields go with decimal points, and a cell such as "0,1" may be text, so it speaks for its column
// alone. Semicolons are usual with decimal commas, but no proof of them.
DecimalMark decimal_mark(const Marks& column, const Marks& file, char delimiter) {
  if (delimiter == ',') return column.comma && !file.point ? DecimalMark::Comma : DecimalMark::Point;
  if (column.is_clear()) return column.mark();
  if (file.is_clear()) return file.mark();
  return delimiter == ';' || file.comma || file.unclear ? DecimalMark::Unknown : DecimalMark::Point;
}

bool is_utf8_row(const Row& row) {
  return std::ranges::all_of(row.fields, [](const std::string& field) { return is_ascii(field) || is_utf8(field); });
}

// Reads on from the header, which is in `row`. Gives nothing if the rows show that the delimiter is another.
std::optional<CsvTable> scan_rows(const Source& file, RowReader& reader, Row& row, CsvLayout layout) {
  CsvTable table{std::move(layout)};
  std::vector<Marks> column_marks(table.layout.field_count);
  Marks file_marks;
  for (bool is_header = true; is_header || reader.read(row); is_header = false) {
    if (!row.is_whole)
      file.refuse("has a quote on line {} that is not closed, or a row over the limit of 64 MiB there. Mend that line.",
                  row.line);
    if (row.is_blank()) continue;
    // A lone column's header has no delimiter to go by, and its decimal commas are not quoted.
    if (column_marks.size() == 1 && row.fields.size() > 1 && table.layout.delimiter == ',') return std::nullopt;
    table.end = row.end;
    if (!row.line_end.empty()) table.layout.line_end = row.line_end;
    table.layout.is_utf8 &= is_utf8_row(row);
    for (size_t field = 0; !is_header && field < std::min(row.fields.size(), column_marks.size()); ++field) {
      column_marks[field].add(row.fields[field]);
      file_marks.add(row.fields[field]);
    }
  }
  for (CsvLayout::Column& column : table.layout.columns)
    column.decimal_mark = decimal_mark(column_marks[column.field], file_marks, table.layout.delimiter);
  return table;
}

}  // namespace

CsvLayout::CsvLayout(size_t column_count) : field_count(column_count) {
  for (size_t field = 0; field < column_count; ++field) columns.push_back({field});
}

CsvTable scan_csv(const Source& file, ArrayRef<std::string> columns) {
  std::string cause;  // Of the row that is most like the header.
  size_t most_found = 0;
  for (const char delimiter : kDelimiters) {
    RowReader reader(file, delimiter);
    Row row;
    for (int rows = 0; rows <= kMaxRowsAboveHeader && row.is_whole && reader.read(row);) {
      if (row.is_blank() && row.is_whole) continue;
      ++rows;
      Match match(row, columns);
      match.layout.delimiter = delimiter;
      if (match.found == columns.size()) {
        if (std::optional<CsvTable> table = scan_rows(file, reader, row, std::move(match.layout))) return *table;
        break;
      }
      if (!cause.empty() && match.found <= most_found) continue;
      most_found = match.found;
      cause = is_utf8_row(row) && row.fields[0].find('\0') == std::string::npos
                  ? message("line {}, which starts with {}, lacks {}. Give the file's columns, or start a new file",
                            row.line, in_quotes(row.fields[0]), in_quotes(columns[match.first_lacking]))
                  : message("line {} is not UTF-8. Save it as \"CSV UTF-8\"", row.line);
    }
    if (cause.empty() && row.is_blank()) return {CsvLayout(columns.size())};
  }
  file.refuse("does not have these columns, so rows cannot be appended to it: {}.", cause);
}

}  // namespace pullback::logging::detail
