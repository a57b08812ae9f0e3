#pragma once

#include "pullback/kernels/internal/reduce.h"

namespace pullback::kernels::gpu {

/// `moments`, and in `remainder` what rounding left of each mean. That may be absent, and is not for 16-bit inputs.
void split_moments(const View& spread, const View& mean, const View& remainder, const View& in, DimMask dims,
                   Finish finish);

}  // namespace pullback::kernels::gpu
