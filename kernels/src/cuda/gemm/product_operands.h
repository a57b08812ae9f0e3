#pragma once

#include "cuda/common/kernel.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels::gpu {

/// The same sizes and order in memory, in float32, uninitialised.
inline Temporary float32_like(const View& view) { return Temporary(view.geometry->densified(kFloat, view.device())); }

inline Temporary float32_copy(const View& view) {
  Temporary copy = float32_like(view);
  kernels::copy(copy, view);
  return copy;
}

}  // namespace pullback::kernels::gpu
