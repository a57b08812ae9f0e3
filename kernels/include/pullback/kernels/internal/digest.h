#pragma once

#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// Hashes the memory of a dense view into `out`, one int64. Not for CUDA.
void digest(const View& out, const View& in);

}  // namespace pullback::kernels
