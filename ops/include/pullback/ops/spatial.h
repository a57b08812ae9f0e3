#pragma once

/// \file
/// Ops that move the pixels of signals, images and volumes.

#include <optional>
#include <string_view>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Pads with `value`. Every padding list holds pairs, before and after, from the last dimension backwards. A negative
/// entry crops.
PULLBACK_WITH_OUT(constant_pad_nd, const Tensor& self, IntArrayRef pad, const Scalar& value = 0);
/// Mirrors about the edge element, which is not repeated.
PULLBACK_WITH_OUT(reflection_pad1d, const Tensor& self, IntArrayRef padding);
PULLBACK_WITH_OUT(reflection_pad2d, const Tensor& self, IntArrayRef padding);
PULLBACK_WITH_OUT(reflection_pad3d, const Tensor& self, IntArrayRef padding);
/// Repeats the edge element.
PULLBACK_WITH_OUT(replication_pad1d, const Tensor& self, IntArrayRef padding);
PULLBACK_WITH_OUT(replication_pad2d, const Tensor& self, IntArrayRef padding);
PULLBACK_WITH_OUT(replication_pad3d, const Tensor& self, IntArrayRef padding);
/// Wraps around, at most once.
Tensor _pad_circular(const Tensor& self, IntArrayRef pad);
/// `mode` is "constant", "reflect", "replicate" or "circular".
Tensor pad(const Tensor& self, IntArrayRef pad, std::string_view mode = "constant",
           std::optional<double> value = std::nullopt);

/// Resizes a `[batch, channels, ...]` tensor, taking the pixel at the floor of the scaled position.
///
/// Each resizing op takes either an output size, with optional scales that replace the ratio of the sizes when
/// positions are computed, or exactly one of an output size and scale factors.
PULLBACK_WITH_OUT(upsample_nearest1d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales = std::nullopt);
Tensor upsample_nearest1d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(upsample_nearest2d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor upsample_nearest2d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(upsample_nearest3d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales_d = std::nullopt, std::optional<double> scales_h = std::nullopt,
                  std::optional<double> scales_w = std::nullopt);
Tensor upsample_nearest3d(const Tensor& self, OptionalIntArrayRef output_size,
                          std::optional<ArrayRef<double>> scale_factors);

/// The pixel whose centre is nearest.
PULLBACK_WITH_OUT(_upsample_nearest_exact1d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales = std::nullopt);
Tensor _upsample_nearest_exact1d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(_upsample_nearest_exact2d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor _upsample_nearest_exact2d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(_upsample_nearest_exact3d, const Tensor& self, IntArrayRef output_size,
                  std::optional<double> scales_d = std::nullopt, std::optional<double> scales_h = std::nullopt,
                  std::optional<double> scales_w = std::nullopt);
Tensor _upsample_nearest_exact3d(const Tensor& self, OptionalIntArrayRef output_size,
                                 std::optional<ArrayRef<double>> scale_factors);

/// Interpolation. With `align_corners` the corner pixels' centres coincide, and otherwise their outer edges.
PULLBACK_WITH_OUT(upsample_linear1d, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales = std::nullopt);
Tensor upsample_linear1d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                         std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(upsample_bilinear2d, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor upsample_bilinear2d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                           std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(upsample_bicubic2d, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor upsample_bicubic2d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                          std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(upsample_trilinear3d, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales_d = std::nullopt, std::optional<double> scales_h = std::nullopt,
                  std::optional<double> scales_w = std::nullopt);
Tensor upsample_trilinear3d(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                            std::optional<ArrayRef<double>> scale_factors);

/// Interpolation whose filter widens when it shrinks an image, against aliasing.
PULLBACK_WITH_OUT(_upsample_bilinear2d_aa, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor _upsample_bilinear2d_aa(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                               std::optional<ArrayRef<double>> scale_factors);
PULLBACK_WITH_OUT(_upsample_bicubic2d_aa, const Tensor& self, IntArrayRef output_size, bool align_corners,
                  std::optional<double> scales_h = std::nullopt, std::optional<double> scales_w = std::nullopt);
Tensor _upsample_bicubic2d_aa(const Tensor& self, OptionalIntArrayRef output_size, bool align_corners,
                              std::optional<ArrayRef<double>> scale_factors);

/// Samples `input` at the points of `grid`, whose last dimension holds (x, y) or (x, y, z) between -1 and 1.
/// `interpolation_mode` is 0 for linear, 1 for nearest and 2 for bicubic. `padding_mode` is 0 for zeros, 1 for the
/// border's values and 2 for reflection.
Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                    bool align_corners);
PULLBACK_WITH_OUT(grid_sampler_2d, const Tensor& input, const Tensor& grid, int64_t interpolation_mode,
                  int64_t padding_mode, bool align_corners);
PULLBACK_WITH_OUT(grid_sampler_3d, const Tensor& input, const Tensor& grid, int64_t interpolation_mode,
                  int64_t padding_mode, bool align_corners);
/// The grid of a batch of `[2, 3]` or `[3, 4]` affine maps, for an output of `size`.
PULLBACK_WITH_OUT(affine_grid_generator, const Tensor& theta, IntArrayRef size, bool align_corners);

/// Lays each window of an image out as a column: `[batch, channels * window, positions]`.
PULLBACK_WITH_OUT(im2col, const Tensor& self, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding,
                  IntArrayRef stride);
/// Adds such columns back into an image.
PULLBACK_WITH_OUT(col2im, const Tensor& self, IntArrayRef output_size, IntArrayRef kernel_size, IntArrayRef dilation,
                  IntArrayRef padding, IntArrayRef stride);

/// Turns `[..., c * r * r, h, w]` into `[..., c, h * r, w * r]`, and back.
PULLBACK_WITH_OUT(pixel_shuffle, const Tensor& self, int64_t upscale_factor);
PULLBACK_WITH_OUT(pixel_unshuffle, const Tensor& self, int64_t downscale_factor);
/// Interleaves the channels of `groups` equal groups.
PULLBACK_WITH_OUT(channel_shuffle, const Tensor& self, int64_t groups);

}  // namespace pullback
#pragma GCC visibility pop
