// The other checks compare an op with itself, so a wrong forward with a matching gradient would pass them.

#include <fstream>
#include <map>
#include <sstream>

#include "ops/table/complex_rows.h"
#include "ops/table/harness.h"
#include "ops/table/summary.h"
#include "pullback/core/internal/check.h"

namespace table {

TEST_CASE("results and gradients are those that libtorch gave", "[values]") {
  std::map<std::string, testing::Values> recorded;
  std::ifstream file("tests/ops/table/libtorch_values.txt");
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string name, number;
    for (std::getline(words, name, ':'); words >> number;) recorded[name].push_back(std::stod(number));
  }
  check_each_row([&](const Row& row) -> Fault {
    if (row.likeness == Likeness::None) return {};
    if (!recorded.contains(row.name)) return "It has no recorded values. Run tools/record_values.";
    const auto check = [&](const std::string& name, bool of_complex) {
      return compare(testing::constant(summary_of(row, of_complex)), testing::constant(recorded[name]),
                     kFloat64Tolerance, "the summary of " + name);
    };
    return check(row.name, false) + (kComplexRows.contains(row.name) ? check(row.name + " (complex)", true) : "");
  });
}

}  // namespace table
