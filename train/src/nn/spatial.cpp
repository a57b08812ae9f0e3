#include "pullback/train/nn/spatial.h"

#include <cmath>

#include "nn/layer.h"
#include "pullback/ops/pooling.h"
#include "pullback/ops/spatial.h"

namespace pullback::nn {
namespace {

using enumtype::Id;

bool interpolates(Id mode) { return mode != Id::kNearest && mode != Id::kNearestExact && mode != Id::kArea; }

void check_resizing(const Tensor& input, const UpsampleOptions& options) {
  const Id mode = options.mode().id();
  const int64_t dims = input.dim() - 2;
  PULLBACK_CHECK(dims >= 1 && dims <= 3, ShapeError,
                 "the input must be [batch, channels] and one to three spatial dimensions, but is {}.", input);
  const int64_t needed = !interpolates(mode) ? dims : mode == Id::kLinear ? 1 : mode == Id::kTrilinear ? 3 : 2;
  PULLBACK_CHECK(
      dims == needed, ShapeError,
      "{} needs {} spatial dimensions, but the input {} has {}. Use kLinear for 1, kBilinear or kBicubic for "
      "2, and kTrilinear for 3.",
      name_of(mode), needed, input, dims);
  PULLBACK_CHECK(options.size().has_value() != options.scale_factor().has_value(), ValueError,
                 "give exactly one of size and scale_factor.");
  const size_t given = options.size() ? options.size()->size() : options.scale_factor()->size();
  PULLBACK_CHECK(static_cast<int64_t>(given) == dims, ShapeError,
                 "{} has {} entries, but the input {} has {} spatial dimensions. Give one for each.",
                 options.size() ? "size" : "scale_factor", given, input, dims);
  PULLBACK_CHECK(interpolates(mode) || !options.align_corners(), ValueError,
                 "align_corners has no meaning for {}. Leave it out.", name_of(mode));
  PULLBACK_CHECK(!options.antialias() || mode == Id::kBilinear || mode == Id::kBicubic, ValueError,
                 "antialias needs kBilinear or kBicubic, not {}.", name_of(mode));
  PULLBACK_CHECK(!options.size() || !options.recompute_scale_factor().value_or(false), ValueError,
                 "recompute_scale_factor goes with scale_factor, not with size.");
}

Dims scaled_sizes(const Tensor& input, ArrayRef<double> factors) {
  Dims sizes = input.sizes().slice(2);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const double size = std::floor(static_cast<double>(sizes[i]) * factors[i]);
    PULLBACK_CHECK(size >= 1 && size < 0x1p62, ValueError, "a scale_factor of {} turns a size of {} into {}.",
                   factors[i], sizes[i], size);
    sizes[i] = static_cast<int64_t>(size);
  }
  return sizes;
}

/// Takes one of `size` and `factors`.
Tensor resize(const Tensor& input, const UpsampleOptions& options, OptionalIntArrayRef size,
              std::optional<ArrayRef<double>> factors) {
  const int64_t dims = input.dim() - 2;
  const bool corners = options.align_corners().value_or(false);
  switch (options.mode().id()) {
    case Id::kNearest:
      return dims == 1   ? upsample_nearest1d(input, size, factors)
             : dims == 2 ? upsample_nearest2d(input, size, factors)
                         : upsample_nearest3d(input, size, factors);
    case Id::kNearestExact:
      return dims == 1   ? _upsample_nearest_exact1d(input, size, factors)
             : dims == 2 ? _upsample_nearest_exact2d(input, size, factors)
                         : _upsample_nearest_exact3d(input, size, factors);
    case Id::kArea:
      return dims == 1   ? adaptive_avg_pool1d(input, *size)
             : dims == 2 ? adaptive_avg_pool2d(input, *size)
                         : adaptive_avg_pool3d(input, *size);
    case Id::kLinear:
      return upsample_linear1d(input, size, corners, factors);
    case Id::kBilinear:
      return options.antialias() ? _upsample_bilinear2d_aa(input, size, corners, factors)
                                 : upsample_bilinear2d(input, size, corners, factors);
    case Id::kBicubic:
      return options.antialias() ? _upsample_bicubic2d_aa(input, size, corners, factors)
                                 : upsample_bicubic2d(input, size, corners, factors);
    default:
      return upsample_trilinear3d(input, size, corners, factors);
  }
}

template <class T>
ArrayRef<T> or_empty(const std::optional<std::vector<T>>& list) {
  return list ? ArrayRef<T>(*list) : ArrayRef<T>();
}

}  // namespace

namespace functional {

Tensor pad(const Tensor& input, const PadFuncOptions& options) {
  PULLBACK_OP("pad", input);
  const Id mode = options.mode().id();
  if (mode == Id::kConstant) return pullback::pad(input, options.pad(), "constant", options.value());
  PULLBACK_CHECK(options.value() == 0, ValueError, "only kConstant pads with a value, but {} got {}.", name_of(mode),
                 options.value());
  return pullback::pad(input, options.pad(),
                       mode == Id::kReflect     ? "reflect"
                       : mode == Id::kReplicate ? "replicate"
                                                : "circular");
}

Tensor interpolate(const Tensor& input, const InterpolateFuncOptions& options) {
  PULLBACK_OP("interpolate", input);
  check_resizing(input, options);
  if (options.size()) return resize(input, options, *options.size(), std::nullopt);
  const ArrayRef<double> factors = *options.scale_factor();
  if (options.mode() == kArea || options.recompute_scale_factor().value_or(false))
    return resize(input, options, scaled_sizes(input, factors), std::nullopt);
  return resize(input, options, std::nullopt, factors);
}

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleFuncOptions& options) {
  PULLBACK_OP("grid_sample", input, grid);
  const int64_t mode = options.mode() == kBilinear ? 0 : options.mode() == kNearest ? 1 : 2;
  const int64_t padding = options.padding_mode() == kZeros ? 0 : options.padding_mode() == kBorder ? 1 : 2;
  return grid_sampler(input, grid, mode, padding, options.align_corners().value_or(false));
}

Tensor affine_grid(const Tensor& theta, IntArrayRef size, bool align_corners) {
  PULLBACK_OP("affine_grid", theta);
  return affine_grid_generator(theta, size, align_corners);
}

Tensor unfold(const Tensor& input, const UnfoldFuncOptions& options) {
  PULLBACK_OP("unfold", input);
  return im2col(input, options.kernel_size(), options.dilation(), options.padding(), options.stride());
}

Tensor fold(const Tensor& input, const FoldFuncOptions& options) {
  PULLBACK_OP("fold", input);
  return col2im(input, options.output_size(), options.kernel_size(), options.dilation(), options.padding(),
                options.stride());
}

Tensor pixel_shuffle(const Tensor& input, const PixelShuffleFuncOptions& options) {
  PULLBACK_FORWARD(pullback::pixel_shuffle(input, options.upscale_factor()));
}

Tensor pixel_unshuffle(const Tensor& input, const PixelUnshuffleFuncOptions& options) {
  PULLBACK_FORWARD(pullback::pixel_unshuffle(input, options.downscale_factor()));
}

}  // namespace functional

// clang-format off
#define PADDING .field("padding", options.padding())
#define DEFINE_PADS(D)                                                                                 \
  PULLBACK_DEFINE_LAYER(ZeroPad##D##d, constant_pad_nd(input, options.padding()), PADDING);            \
  PULLBACK_DEFINE_LAYER(ConstantPad##D##d, constant_pad_nd(input, options.padding(), options.value()), \
                        PADDING.field("value", options.value()));                                      \
  PULLBACK_DEFINE_LAYER(ReflectionPad##D##d, reflection_pad##D##d(input, options.padding()), PADDING); \
  PULLBACK_DEFINE_LAYER(ReplicationPad##D##d, replication_pad##D##d(input, options.padding()), PADDING)
DEFINE_PADS(1);
DEFINE_PADS(2);
DEFINE_PADS(3);

#define WINDOW \
  .field("kernel_size", options.kernel_size()).field("dilation", options.dilation()) PADDING.field("stride", options.stride())
PULLBACK_DEFINE_LAYER(Unfold, functional::unfold(input, options), WINDOW);
PULLBACK_DEFINE_LAYER(Fold, functional::fold(input, options), .field("output_size", options.output_size()) WINDOW);
PULLBACK_DEFINE_LAYER(Upsample, functional::interpolate(input, options),
                      .field_if(options.scale_factor().has_value(), "scale_factor", or_empty(options.scale_factor()))
                      .field_if(options.size().has_value(), "size", or_empty(options.size()))
                      .field("mode", options.mode()));
PULLBACK_DEFINE_LAYER(PixelShuffle, functional::pixel_shuffle(input, options),
                      .field("upscale_factor", options.upscale_factor()));
PULLBACK_DEFINE_LAYER(PixelUnshuffle, functional::pixel_unshuffle(input, options),
                      .field("downscale_factor", options.downscale_factor()));
// clang-format on

}  // namespace pullback::nn
