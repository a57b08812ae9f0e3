#pragma once

#include <cstdint>

#include "pullback/kernels/internal/reduce.h"

#pragma GCC visibility push(default)
/// Kernels that walk each line of a contiguous tensor in order.
namespace pullback::kernels {

enum class Scan { Sum, ReverseSum, Product, LogSumExp };

/// Running results along `dim`, for float32, float64 and int64. If `factors` is present, a floating sum is multiplied
/// by `factors[i]` as it passes between positions `i - 1` and `i`.
extern Kernel<void(Scan scan, Out out, In in, In factors, int64_t dim)> scan;

/// The `Max` or `Min` of each line and its first position; or, if `running`, the extreme so far and its last position.
/// For float32, float64, int64 and uint8. A NaN wins.
extern Kernel<void(ReduceOp fold, Out values, Out positions, In in, int64_t dim, bool running)> locate_extremes;

}  // namespace pullback::kernels
#pragma GCC visibility pop
