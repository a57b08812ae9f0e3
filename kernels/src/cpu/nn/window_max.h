#pragma once

#include <cstdint>

#include "pullback/core/array_ref.h"
#include "pullback/core/dtype.h"

namespace pullback::kernels {

/// Windows that all have one shape, in lines of `length` whose origins are `step` elements apart.
struct WindowLines {
  ArrayRef<int64_t> line_origins;
  /// Each element of a window, from its origin. At most 256.
  ArrayRef<int64_t> taps;
  int64_t length;
  int64_t step;
};

/// Writes each window's maximum, and the number of its first tap with that value if `winners` is not null, one line
/// after another. `in_room` elements of `in` may be read, and `out_room` of each output overwritten. For float32 and
/// float64.
void window_max(ScalarType dtype, void* out, uint8_t* winners, int64_t out_room, const void* in, int64_t in_room,
                const WindowLines& lines);

}  // namespace pullback::kernels
