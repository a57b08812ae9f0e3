#pragma once

/// \file
/// Ops that move the pixels of signals, images and volumes.

#include <optional>
#include <string_view>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Pads with `value`. Every padding list holds pairs, before and after, from the last dimension backwards. A negative
/// entry crops.
Tensor constant_pad_nd(const Tensor& self, IntArrayRef pad, const Scalar& value = 0);
/// Mirrors about the edge element, which is not repeated.
Tensor reflection_pad1d(const Tensor& self, IntArrayRef padding);
Tensor reflection_pad2d(const Tensor& self, IntArrayRef padding);
Tensor reflection_pad3d(const Tensor& self, IntArrayRef padding);
/// Repeats the edge element.
Tensor replication_pad1d(const Tensor& self, IntArrayRef padding);
Tensor replication_pad2d(const Tensor& self, IntArrayRef padding);
Tensor replication_pad3d(const Tensor& self, IntArrayRef padding);
/// Wraps around, at most once.
Tensor _pad_circular(const Tensor& self, IntArrayRef pad);
/// `mode` is "constant", "reflect", "replicate" or "circular".
Tensor pad(const Tensor& self, IntArrayRef pad, std::string_view mode = "constant",
           std::optional<double> value = std::nullopt);

/// Resizes a `[batch, channels, ...]` tensor, taking the pixel at the floor of the scaled position.
///
/// Each resizing op takes either an output size, with optional scales that replace the ratio of the sizes when
/// positions are computed, or exactly one of an output size and scale factors.
Tensor upsample_nearest1d(const Tensor& self, IntArrayRef output_size, std::optional<double> scales = std::nullopt);
Tensor upsample_nearest1d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);
Tensor upsample_nearest2d(const Tensor& self, IntArrayRef output_size, std::optional<double> scales_h = std::nullopt,
                          std::optional<double> scales_w = std::nullopt);
Tensor upsample_nearest2d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);
Tensor upsample_nearest3d(const Tensor& self, IntArrayRef output_size, std::optional<double> scales_d = std::nullopt,
                          std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor upsample_nearest3d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);

/// The pixel whose centre is nearest.
Tensor _upsample_nearest_exact1d(const Tensor& self, IntArrayRef output_size,
                                 std::optional<double> scales = std::nullopt);
Tensor _upsample_nearest_exact1d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);
Tensor _upsample_nearest_exact2d(const Tensor& self, IntArrayRef output_size,
                                 std::optional<double> scales_h = std::nullopt,
                                 std::optional<double> scales_w = std::nullopt);
Tensor _upsample_nearest_exact2d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);
Tensor _upsample_nearest_exact3d(const Tensor& self, IntArrayRef output_size,
                                 std::optional<double> scales_d = std::nullopt,
                                 std::optional<double> scales_h = std::nullopt,
                                 std::optional<double> scales_w = std::nullopt);
Tensor _upsample_nearest_exact3d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);

/// Interpolation. With `align_corners` the corner pixels' centres coincide, and otherwise their outer edges.
Tensor upsample_linear1d(const Tensor& self, IntArrayRef output_size, bool align_corners,
                         std::optional<double> scales = std::nullopt);
Tensor upsample_linear1d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                         std::optional<ArrayRef<double>> scale_factors);
Tensor upsample_bilinear2d(const Tensor& self, IntArrayRef output_size, bool align_corners,
                           std::optional<double> scales_h = std::nullopt,
                           std::optional<double> scales_w = std::nullopt);
Tensor upsample_bilinear2d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                           std::optional<ArrayRef<double>> scale_factors);
Tensor upsample_bicubic2d(const Tensor& self, IntArrayRef output_size, bool align_corners,
                          std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor upsample_bicubic2d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                          std::optional<ArrayRef<double>> scale_factors);
Tensor upsample_trilinear3d(const Tensor& self, IntArrayRef output_size, bool align_corners,
                            std::optional<double> scales_d = std::nullopt,
                            std::optional<double> scales_h = std::nullopt,
                            std::optional<double> scales_w = std::nullopt);
Tensor upsample_trilinear3d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                            std::optional<ArrayRef<double>> scale_factors);

/// Interpolation whose filter widens when it shrinks an image, against aliasing.
Tensor _upsample_bilinear2d_aa(const Tensor& self, IntArrayRef output_size, bool align_corners,
                               std::optional<double> scales_h = std::nullopt,
                               std::optional<double> scales_w = std::nullopt);
Tensor _upsample_bilinear2d_aa(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                               std::optional<ArrayRef<double>> scale_factors);
Tensor _upsample_bicubic2d_aa(const Tensor& self, IntArrayRef output_size, bool align_corners,
                              std::optional<double> scales_h = std::nullopt,
                              std::optional<double> scales_w = std::nullopt);
Tensor _upsample_bicubic2d_aa(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                              std::optional<ArrayRef<double>> scale_factors);

/// Samples `input` at the points of `grid`, whose last dimension holds (x, y) or (x, y, z) between -1 and 1.
/// `interpolation_mode` is 0 for linear, 1 for nearest and 2 for bicubic. `padding_mode` is 0 for zeros, 1 for the
/// border's values and 2 for reflection.
Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                    bool align_corners);
Tensor grid_sampler_2d(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                       bool align_corners);
Tensor grid_sampler_3d(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                       bool align_corners);
/// The grid of a batch of `[2, 3]` or `[3, 4]` affine maps, for an output of `size`.
Tensor affine_grid_generator(const Tensor& theta, IntArrayRef size, bool align_corners);

/// Lays each window of an image out as a column: `[batch, channels * window, positions]`.
Tensor im2col(const Tensor& self, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding,
              IntArrayRef stride);
/// Adds such columns back into an image.
Tensor col2im(const Tensor& self, IntArrayRef output_size, IntArrayRef kernel_size, IntArrayRef dilation,
              IntArrayRef padding, IntArrayRef stride);

/// Turns `[..., c * r * r, h, w]` into `[..., c, h * r, w * r]`, and back.
Tensor pixel_shuffle(const Tensor& self, int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& self, int64_t downscale_factor);
/// Interleaves the channels of `groups` equal groups.
Tensor channel_shuffle(const Tensor& self, int64_t groups);

}  // namespace pullback
#pragma GCC visibility pop
