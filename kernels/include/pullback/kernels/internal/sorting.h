#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Kernels on ordered values: float32, float64, int32 or int64. NaN is the largest value, the two zeros are equal, and
/// equal values keep their order.
namespace pullback::kernels {

/// Which elements of a sorted row are wanted.
struct Ranks {
  enum class Kind : uint8_t {
    From,       ///< As many as `out` has room for, from the rank `first`.
    Median,     ///< The lower middle one, or the first NaN.
    NanMedian,  ///< The lower middle one of those that are not NaN.
    Mode,       ///< The last of the first longest run.
  };
  Kind kind = Kind::From;
  int64_t first = 0;
  bool descending = false;

  bool operator==(const Ranks&) const = default;
};

/// Writes the int64 positions of those elements of each row along `dim`. `out` differs from `in` only in that size.
extern Kernel<void(Out out, In in, int64_t dim, Ranks ranks)> rank_positions;

/// Where each element of a row of `values` belongs in that row of `sorted`. All three are contiguous matrices with
/// equally many rows, and `out` is int64.
extern Kernel<void(Out out, In sorted, In values, bool after_equals)> search_sorted;

/// Adds one to the int64 `counts` of the equal bin, from `low` to `high` inclusive, that each value falls in, if any.
/// Both are contiguous, and the values are floating.
extern Kernel<void(InOut counts, In values, double low, double high)> count_in_bins;

}  // namespace pullback::kernels
#pragma GCC visibility pop
