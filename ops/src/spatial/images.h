#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/resample.h"

/// What the ops on signals, images and volumes share. `rank` counts their spatial dimensions.
namespace pullback::spatial {

/// Keeps the arithmetic on windows, strides and paddings far from overflow.
inline constexpr int64_t kLargestSetting = INT32_MAX;

/// One value for each axis, from a list of one or `rank`, each from `least` to `kLargestSetting`.
std::array<int64_t, 3> per_axis(const char* name, IntArrayRef list, int rank, int64_t least);

/// Requires `[channels, ...]` or `[batch, channels, ...]`, in which only the batch and the channels may be empty.
void check_images(const Tensor& self, int rank);

/// The leading sizes of `self`, then `spatial`.
Dims with_spatial_sizes(const Tensor& self, IntArrayRef spatial);
inline IntArrayRef spatial_sizes(const Tensor& self, int rank) { return self.sizes().slice(self.dim() - rank); }

/// Channels-last for a batch of images or volumes that is laid out so, and otherwise contiguous.
MemoryFormat format_of(const Tensor& self, int rank);

/// What kernels read: the values of `self` in `dtype`, dense in `format`. A copy has no history.
Tensor dense(const Tensor& self, ScalarType dtype, MemoryFormat format = MemoryFormat::Contiguous);

/// Describes a linear map along one axis. A whole `AxisMap` takes some 100 bytes a position, which for a long signal is
/// many times its data, so it may be built a block at a time.
struct LinearAxis {
  int64_t inputs;
  int64_t outputs;
  /// Adds one output's inputs to a map. It is kept for backward.
  std::function<void(kernels::AxisMap& map, int64_t output)> add_taps;
};

/// Applies one map to each spatial axis, and records it as `node`. For a tensor that is not floating, each output must
/// be a copy of one input.
Tensor resample(const char* node, const Tensor& self, std::vector<LinearAxis> axes, MemoryFormat format);

/// Throws, before any map is built, if a result of these spatial sizes cannot exist.
void check_result_fits(const Tensor& self, IntArrayRef spatial);

}  // namespace pullback::spatial
