// Prints what libtorch makes of each row of the op table. tools/record_values runs it.
#include <cstdio>

#include "ops/table/summary.h"

int main() {
  std::printf("# From libtorch %s, by tools/record_values. summary.h says what the numbers are.\n", TORCH_VERSION);
  int failures = 0;
  for (const table::Row& row : table::all_rows()) {
    if (row.likeness == table::Likeness::None) continue;
    try {
      const std::vector<double> numbers = table::summary_of(row);
      std::printf("%s:", row.name.c_str());
      for (const double number : numbers) std::printf(" %.11g", number);
      std::printf("\n");
    } catch (const c10::Error& error) {
      std::fprintf(stderr, "%s: %s\n", row.name.c_str(), error.what_without_backtrace());
      ++failures;
    }
  }
  return failures > 0;
}
