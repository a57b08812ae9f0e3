#pragma once

#include "pullback/engine/tensor.h"

namespace pullback::ordered {

/// The dtype that the sorting kernels take `dtype` in, with its order unchanged.
constexpr ScalarType kernel_dtype(ScalarType dtype) {
  return elementSize(dtype) >= 4 ? dtype : isFloatingType(dtype) ? kFloat : kInt;
}

}  // namespace pullback::ordered
