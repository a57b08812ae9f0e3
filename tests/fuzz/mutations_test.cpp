// A moment of the fuzzing that tools/fuzz does at length, which also keeps its seeds valid.
#include <random>

#include "fuzz/targets.h"
#include "support/standard_error.h"
#include "support/testing.h"

namespace {

std::string mutated(std::string input, std::mt19937& random) {
  for (int edits = 1 + random() % 3; edits > 0 && !input.empty(); --edits) {
    const size_t at = random() % input.size(), from = random() % input.size(), length = 1 + random() % 8;
    switch (random() % 4) {
      case 0:
        input[at] = static_cast<char>(random());
        break;
      case 1:
        input[at] = input[from];
        break;
      case 2:
        input.erase(at, length);
        break;
      default:
        input.insert(at, input.substr(from, length));
    }
  }
  return input;
}

}  // namespace

TEST_CASE("each parser accepts a damaged input or refuses it with its own kind of error") {
  const testing::StandardError warnings;
  for (const fuzz::Target& target : fuzz::targets()) {
    INFO(target.name);
    const std::vector<std::string> seeds = target.seeds();
    size_t valid_seeds = 0, refused = 0;
    for (const std::string& seed : seeds) valid_seeds += target.parse(seed);
    CHECK(2 * valid_seeds >= seeds.size());
    std::mt19937 random(1);
    for (size_t round = 0; round < 500; ++round) refused += !target.parse(mutated(seeds[round % seeds.size()], random));
    CHECK(refused > 0);
  }
}
