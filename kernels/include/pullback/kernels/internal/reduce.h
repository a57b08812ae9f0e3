#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Reductions over any dimensions of any layout. `out` has the sizes that remain, with or without ones in place of the
/// others. Floating sums and products accumulate in float64, integers in int64, and `out` may have any dtype.
namespace pullback::kernels {

/// Bit `d` is set if dimension `d` is reduced.
using DimMask = uint64_t;

/// Those from `NanSum` on are for floating inputs alone. Every extreme of a NaN is NaN.
enum class ReduceOp { Sum, Product, Max, Min, CountNonzero, NanSum, AbsSum, SquareSum, AbsMax, AbsMin };

/// What becomes of a floating result before it is rounded to the output's dtype.
struct Finish {
  double divisor = 1;
  bool root = false;

  bool operator==(const Finish&) const = default;
};

extern Kernel<void(ReduceOp fold, Out out, In in, DimMask dims, Finish finish)> reduce;

/// The finished sum of squared deviations, and the mean if `mean`, which has the strides of `spread`, is present.
/// Equal values give exactly zero.
extern Kernel<void(Out spread, Out mean, In in, DimMask dims, Finish finish)> moments;

}  // namespace pullback::kernels
#pragma GCC visibility pop
