#pragma once

#include "pullback/engine/tensor.h"

namespace pullback::elementwise {

/// The derivative by `shape` of `log_x`, the logarithm of a gamma distribution's quantile. All are float64.
Tensor log_quantile_slope(const Tensor& shape, const Tensor& log_x);

}  // namespace pullback::elementwise
