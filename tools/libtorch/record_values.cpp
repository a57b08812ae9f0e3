// Prints what libtorch makes of each row of the op table. tools/record_values runs it.
#include <cstdio>

#include "ops/table/complex_rows.h"
#include "ops/table/summary.h"

namespace {

bool print_summary(const table::Row& row, bool of_complex) try {
  const std::vector<double> numbers = table::summary_of(row, of_complex);
  std::printf("%s%s:", row.name.c_str(), of_complex ? " (complex)" : "");
  for (const double number : numbers) std::printf(" %.11g", number);
  std::printf("\n");
  return true;
} catch (const c10::Error& error) {
  std::fprintf(stderr, "%s: %s\n", row.name.c_str(), error.what_without_backtrace());
  return false;
}

}  // namespace

int main() {
  std::printf("# From libtorch %s, by tools/record_values. summary.h says what the numbers are.\n", TORCH_VERSION);
  int failures = 0;
  for (const table::Row& row : table::all_rows()) {
    if (row.likeness == table::Likeness::None) continue;
    failures += !print_summary(row, false);
    if (table::kComplexRows.contains(row.name)) failures += !print_summary(row, true);
  }
  return failures > 0;
}
