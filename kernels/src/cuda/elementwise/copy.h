#pragma once

#include "cuda/common/layout.h"

namespace pullback::kernels::gpu {

/// Copies elements of `width` bytes. The layout's operands are `to` and `from`, and its strides may be negative.
void move_elements(Device device, void* to, const void* from, Layout<2> layout, int64_t width);

/// Copies between two different dtypes.
void cast(const View& to, const View& from);

}  // namespace pullback::kernels::gpu
