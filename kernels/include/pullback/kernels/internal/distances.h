#pragma once

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

enum class Distance { Manhattan, Euclidean };

/// From each row of `points`, `[batch, n, d]`, to each column of `others`, `[batch, d, m]`. It subtracts before it
/// squares, so nearby points lose no digits. All views are contiguous, in float32 or float64.
extern Kernel<void(Out out, In points, In others, Distance distance)> distances;

/// `out[b, k, j]` is the sum over i of `weights[b, i, j] * (others[b, k, j] - points[b, i, k])`, which is the form of a
/// Euclidean distance's gradient. As two matrix products it would cancel between nearby points.
extern Kernel<void(Out out, In weights, In points, In others)> weighted_differences;

}  // namespace pullback::kernels
#pragma GCC visibility pop
