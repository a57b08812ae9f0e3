#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "pullback/core/geometry.h"

/// Arithmetic on sizes and strides.
namespace pullback::shapes {

/// The strides of a contiguous tensor.
inline Dims packed_strides(IntArrayRef sizes) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0; stride *= std::max<int64_t>(sizes[dim], 1)) strides[dim] = stride;
  return strides;
}

/// `sizes` with its -1, if any, worked out. Throws unless it then has as many elements as the shape `from`.
Dims fitted(IntArrayRef sizes, IntArrayRef from);

/// The strides with which `sizes`, which has as many elements, walks the same memory in the same order, if there are
/// any.
std::optional<Dims> strides_for_view(const Geometry& geometry, IntArrayRef sizes);

/// These throw if the result overflows.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);

}  // namespace pullback::shapes
