#pragma once

#include <bit>
#include <cstdint>

#include "cuda/common/grid.h"

namespace pullback::kernels::gpu {

/// The first position below `count` that is not `is_before`, or else `count`. Those that are must all come first.
template <class Predicate>
__device__ int64_t bisect(int64_t count, Predicate is_before) {
  int64_t low = 0, high = count;
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    if (is_before(middle))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/// The bits of a key that tell `count` things apart.
inline int bits_for(int64_t count) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))); }

}  // namespace pullback::kernels::gpu
