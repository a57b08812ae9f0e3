#pragma once

/// \file
/// Padding, resizing, sampling and rearranging of signals, images and volumes. The details are in ops/spatial.h.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

/// Pairs of amounts, before and after, from the last dimension backwards.
template <size_t D>
struct ZeroPadOptions {
  ZeroPadOptions(ExpandingArray<2 * D> padding) : padding_(padding) {}
  TORCH_ARG(ExpandingArray<2 * D>, padding);
};
template <size_t D>
using ReflectionPadOptions = ZeroPadOptions<D>;
template <size_t D>
using ReplicationPadOptions = ZeroPadOptions<D>;

template <size_t D>
struct ConstantPadOptions {
  ConstantPadOptions(ExpandingArray<2 * D> padding, double value) : padding_(padding), value_(value) {}
  TORCH_ARG(ExpandingArray<2 * D>, padding);
  TORCH_ARG(double, value);
};

/// Give one of `size` and `scale_factor`, with an entry for each spatial dimension.
struct UpsampleOptions {
  using mode_t = enumtype::OneOf<enumtype::kNearest, enumtype::kLinear, enumtype::kBilinear, enumtype::kBicubic,
                                 enumtype::kTrilinear, enumtype::kArea, enumtype::kNearestExact>;
  TORCH_ARG(std::optional<std::vector<int64_t>>, size);
  TORCH_ARG(std::optional<std::vector<double>>, scale_factor);
  TORCH_ARG(mode_t, mode) = kNearest;
  TORCH_ARG(std::optional<bool>, align_corners);
  /// Computes positions from the ratio of the sizes, rather than from `scale_factor`.
  TORCH_ARG(std::optional<bool>, recompute_scale_factor);
  TORCH_ARG(bool, antialias) = false;
};

struct UnfoldOptions {
  UnfoldOptions(ExpandingArray<2> kernel_size) : kernel_size_(kernel_size) {}
  TORCH_ARG(ExpandingArray<2>, kernel_size);
  TORCH_ARG(ExpandingArray<2>, dilation) = 1;
  TORCH_ARG(ExpandingArray<2>, padding) = 0;
  TORCH_ARG(ExpandingArray<2>, stride) = 1;
};

struct FoldOptions {
  FoldOptions(ExpandingArray<2> output_size, ExpandingArray<2> kernel_size)
      : output_size_(output_size), kernel_size_(kernel_size) {}
  TORCH_ARG(ExpandingArray<2>, output_size);
  TORCH_ARG(ExpandingArray<2>, kernel_size);
  TORCH_ARG(ExpandingArray<2>, dilation) = 1;
  TORCH_ARG(ExpandingArray<2>, padding) = 0;
  TORCH_ARG(ExpandingArray<2>, stride) = 1;
};

struct PixelShuffleOptions {
  PixelShuffleOptions(int64_t upscale_factor) : upscale_factor_(upscale_factor) {}
  TORCH_ARG(int64_t, upscale_factor);
};

struct PixelUnshuffleOptions {
  PixelUnshuffleOptions(int64_t downscale_factor) : downscale_factor_(downscale_factor) {}
  TORCH_ARG(int64_t, downscale_factor);
};

namespace functional {

using InterpolateFuncOptions = UpsampleOptions;
using UnfoldFuncOptions = UnfoldOptions;
using FoldFuncOptions = FoldOptions;
using PixelShuffleFuncOptions = PixelShuffleOptions;
using PixelUnshuffleFuncOptions = PixelUnshuffleOptions;

struct PadFuncOptions {
  using mode_t = enumtype::OneOf<enumtype::kConstant, enumtype::kReflect, enumtype::kReplicate, enumtype::kCircular>;
  PadFuncOptions(std::vector<int64_t> pad) : pad_(std::move(pad)) {}
  TORCH_ARG(std::vector<int64_t>, pad);
  TORCH_ARG(mode_t, mode) = kConstant;
  TORCH_ARG(double, value) = 0;
};

struct GridSampleFuncOptions {
  using mode_t = enumtype::OneOf<enumtype::kBilinear, enumtype::kNearest, enumtype::kBicubic>;
  using padding_mode_t = enumtype::OneOf<enumtype::kZeros, enumtype::kBorder, enumtype::kReflection>;
  TORCH_ARG(mode_t, mode) = kBilinear;
  TORCH_ARG(padding_mode_t, padding_mode) = kZeros;
  TORCH_ARG(std::optional<bool>, align_corners);
};

Tensor pad(const Tensor& input, const PadFuncOptions& options);
Tensor interpolate(const Tensor& input, const InterpolateFuncOptions& options = {});
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleFuncOptions& options = {});
Tensor affine_grid(const Tensor& theta, IntArrayRef size, bool align_corners = false);
Tensor unfold(const Tensor& input, const UnfoldFuncOptions& options);
Tensor fold(const Tensor& input, const FoldFuncOptions& options);
Tensor pixel_shuffle(const Tensor& input, const PixelShuffleFuncOptions& options);
Tensor pixel_unshuffle(const Tensor& input, const PixelUnshuffleFuncOptions& options);

}  // namespace functional

// Such as ZeroPad1d, ZeroPad2d and ZeroPad3d, with their options.
#define PULLBACK_PADS(Name)                  \
  using Name##1dOptions = Name##Options<1>;  \
  using Name##2dOptions = Name##Options<2>;  \
  using Name##3dOptions = Name##Options<3>;  \
  PULLBACK_LAYER(Name##1d, Name##1dOptions); \
  PULLBACK_LAYER(Name##2d, Name##2dOptions); \
  PULLBACK_LAYER(Name##3d, Name##3dOptions)
PULLBACK_PADS(ZeroPad);
PULLBACK_PADS(ConstantPad);
PULLBACK_PADS(ReflectionPad);
PULLBACK_PADS(ReplicationPad);
#undef PULLBACK_PADS

PULLBACK_LAYER(Upsample, UpsampleOptions);
PULLBACK_LAYER(Unfold, UnfoldOptions);
PULLBACK_LAYER(Fold, FoldOptions);
PULLBACK_LAYER(PixelShuffle, PixelShuffleOptions);
PULLBACK_LAYER(PixelUnshuffle, PixelUnshuffleOptions);

}  // namespace pullback::nn
#pragma GCC visibility pop
