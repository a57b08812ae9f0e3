#include "debug/repeats.h"

#include <algorithm>

namespace pullback::debug {

std::vector<Repeat> find_repeats(const std::vector<size_t>& kinds) {
  // Shorter runs are easier to read as they are.
  constexpr size_t kMinCopies = 3, kMinItems = 24;
  // A period ends at one of the next few items that are like its first.
  constexpr int kMaxTries = 64;

  const size_t length = kinds.size();
  std::vector<size_t> next_alike(length), latest(length, length);
  for (size_t i = length; i-- > 0;) next_alike[i] = latest[kinds[i]], latest[kinds[i]] = i;

  std::vector<Repeat> repeats;
  for (size_t first = 0; first < length;) {
    Repeat best;
    size_t second = next_alike[first];
    for (int tries = 0; tries < kMaxTries && second < length; ++tries, second = next_alike[second]) {
      const size_t period = second - first;
      if (kMinCopies * period > length - first) break;
      const size_t end =
          std::mismatch(kinds.begin() + second, kinds.end(), kinds.begin() + first).first - kinds.begin();
      const Repeat found{first, period, (end - first) / period};
      if (found.count >= kMinCopies && found.size() > best.size()) best = found;
    }
    if (best.size() >= kMinItems) repeats.push_back(best);
    first += best.size() >= kMinItems ? best.size() : 1;
  }
  return repeats;
}

}  // namespace pullback::debug
