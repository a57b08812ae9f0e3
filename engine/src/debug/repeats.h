#pragma once

#include <cstddef>
#include <vector>

namespace pullback::debug {

/// `count` copies, end to end, of the `period` items that start at `first`.
struct Repeat {
  size_t first = 0, period = 0, count = 0;

  size_t size() const { return period * count; }
};

/// The long repeats in a sequence, in order and without overlaps. Each kind is a number below the sequence's length.
std::vector<Repeat> find_repeats(const std::vector<size_t>& kinds);

}  // namespace pullback::debug
