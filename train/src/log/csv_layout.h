#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "io/source.h"

namespace pullback::logging::detail {

/// How a CSV file spells its rows. A spreadsheet or a script that saves a log again changes this, but not the table.
struct CsvLayout {
  enum class DecimalMark { Point, Comma, Unknown };
  struct Column {
    size_t field;  ///< Its place in a line.
    DecimalMark decimal_mark = DecimalMark::Point;
  };

  /// Of a new file.
  explicit CsvLayout(size_t column_count);

  /// In the writer's order.
  std::vector<Column> columns;
  /// In a line. Those that are not the writer's, such as pandas's index or someone's notes, stay empty.
  size_t field_count;
  char delimiter = ',';
  std::string line_end = "\n";
  bool is_utf8 = true;
};

/// What a file holds that is to be appended to.
struct CsvTable {
  CsvLayout layout;
  /// Where the last row's text ends, before its line end and any empty rows. Zero if the file has no header yet.
  uint64_t end = 0;
};

inline bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

/// Reads the whole file. Throws unless it is blank or has these columns.
CsvTable scan_csv(const serialize::detail::Source& file, ArrayRef<std::string> columns);

}  // namespace pullback::logging::detail
