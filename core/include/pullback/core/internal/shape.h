#pragma once

#include "pullback/core/dims.h"

#pragma GCC visibility push(default)
namespace pullback {

[[noreturn]] void throw_bad_dim(int64_t dim, int64_t rank);

/// Turns a dimension that may count from the end into a position. A 0-dimensional tensor accepts 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t count = rank > 0 ? rank : 1;
  if (dim < -count || dim >= count) throw_bad_dim(dim, rank);
  return dim < 0 ? dim + count : dim;
}

/// Wraps each dimension, and throws if one is repeated.
Dims wrap_dims(IntArrayRef dims, int64_t rank);

/// Throws, with both shapes, if they do not broadcast.
Dims broadcast_sizes(IntArrayRef a, IntArrayRef b);
bool broadcasts_to(IntArrayRef from, IntArrayRef to);

/// Throws if a size is negative or the product overflows.
int64_t checked_numel(IntArrayRef sizes);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

}  // namespace pullback
#pragma GCC visibility pop
