#pragma once

#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

enum class Distance { Manhattan, Euclidean };

/// From each row of `points`, `[batch, n, d]`, to each column of `others`, `[batch, d, m]`. It subtracts before it
/// squares, so nearby points lose no digits. All views are contiguous, in float32 or float64.
void distances(const View& out, const View& points, const View& others, Distance distance);

}  // namespace pullback::kernels
