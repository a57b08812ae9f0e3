#pragma once

#include "pullback/kernels/internal/reduce.h"

namespace pullback::kernels::gpu {

/// `moments`, and in `remainder` what rounding left of each mean. That may be absent, and takes the means of 16-bit
/// inputs to be float32.
void split_moments(const View& spread, const View& mean, const View& remainder, const View& in, DimMask dims,
                   Finish finish);

}  // namespace pullback::kernels::gpu
