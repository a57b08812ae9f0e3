#pragma once

#include "pullback/kernels/internal/dispatch.h"

namespace pullback::kernels {

/// Hashes the memory of a dense view into `out`, one int64. Not for CUDA.
extern Kernel<void(Out out, In in)> digest;

}  // namespace pullback::kernels
