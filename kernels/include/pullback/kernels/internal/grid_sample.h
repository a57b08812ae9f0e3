#pragma once

#include <array>
#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

struct GridSampling {
  enum class Filter : int8_t { Linear, Nearest, Cubic };
  enum class Outside : int8_t { Zeros, Border, Reflection };

  Filter filter;
  Outside outside;
  bool align_corners;
  /// How many times the samples are differentiated with respect to the grid's x, y and z. So these two kernels are also
  /// all of their own derivatives.
  std::array<int8_t, 3> derivatives = {};

  bool operator==(const GridSampling&) const = default;
};

/// Positions within a channel are computed in the tensors' dtype, so float32 serves channels of at most this many
/// pixels.
inline constexpr int64_t kMaxFloatPixels = int64_t{1} << 24;

// All views are contiguous, in float32 or float64.
extern Kernel<void(Out samples, In image, In grid, const GridSampling& sampling)> sample_grid;
/// The transpose: writes all of `image`.
extern Kernel<void(Out image, In samples, In grid, const GridSampling& sampling)> splat_grid;

}  // namespace pullback::kernels
#pragma GCC visibility pop
