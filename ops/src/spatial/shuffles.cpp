// Ops that reorder channels, or trade them for pixels.

#include <utility>

#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/spatial.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;

// Copies between `[..., c * r * r, h, w]` and `[..., c, h * r, w * r]`, in either direction.
Tensor move_pixels(const Tensor& self, int64_t r, bool to_space) {
  Dims sizes(self.sizes().slice(0, self.dim() - 3));
  if (to_space)
    sizes.append({self.size(-3) / (r * r), checked_numel({self.size(-2), r}), checked_numel({self.size(-1), r})});
  else
    sizes.append({checked_numel({self.size(-3), r, r}), self.size(-2) / r, self.size(-1) / r});
  Tensor out = allocate(sizes, self.scalar_type(), self.device(), format_of(self, 2));

  const Tensor &deep = to_space ? self : out, &wide = to_space ? out : self;
  const size_t lead = self.dim() - 3;
  Dims shape(self.sizes().slice(0, lead)), deep_strides(deep.strides().slice(0, lead)),
      wide_strides(wide.strides().slice(0, lead));
  shape.append({wide.size(-3), deep.size(-2), r, deep.size(-1)});
  deep_strides.append({deep.stride(-3) * r * r, deep.stride(-2), deep.stride(-3) * r, deep.stride(-1)});
  wide_strides.append({wide.stride(-3), wide.stride(-2) * r, wide.stride(-2), wide.stride(-1) * r});
  // One copy for each column of a cell, so that the runs are rows of the image and not of the cell.
  for (int64_t column = 0; column < r && out.numel() > 0; ++column) {
    const StridedView in_depth = raw(deep).restrided(shape, deep_strides, column * deep.stride(-3));
    const StridedView in_space = raw(wide).restrided(shape, wide_strides, column * wide.stride(-1));
    kernels::copy(to_space ? in_space : in_depth, to_space ? in_depth : in_space);
  }
  return record(to_space ? "PixelShuffleBackward0" : "PixelUnshuffleBackward0", std::move(out),
                wrt(self, [r, to_space](const Tensor& grad) { return move_pixels(grad, r, !to_space); }));
}

void check_factor(const Tensor& self, int64_t factor) {
  PULLBACK_CHECK(self.dim() >= 3, ShapeError, "the input is {}, but must end in channels, height and width.", self);
  PULLBACK_CHECK(factor > 0 && factor <= kLargestSetting, ValueError, "the factor is {}, but must be from 1 to {}.",
                 factor, kLargestSetting);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& self, int64_t upscale_factor) {
  PULLBACK_OP("pixel_shuffle", self);
  check_factor(self, upscale_factor);
  PULLBACK_CHECK(self.size(-3) % (upscale_factor * upscale_factor) == 0, ShapeError,
                 "the channels of the input {} must be a multiple of the square of the factor, {}.", self,
                 upscale_factor);
  return move_pixels(self, upscale_factor, /*to_space=*/true);
}

Tensor pixel_unshuffle(const Tensor& self, int64_t downscale_factor) {
  PULLBACK_OP("pixel_unshuffle", self);
  check_factor(self, downscale_factor);
  PULLBACK_CHECK(self.size(-2) % downscale_factor == 0 && self.size(-1) % downscale_factor == 0, ShapeError,
                 "the height and width of the input {} must be multiples of the factor, {}.", self, downscale_factor);
  return move_pixels(self, downscale_factor, /*to_space=*/false);
}

Tensor channel_shuffle(const Tensor& self, int64_t groups) {
  PULLBACK_OP("channel_shuffle", self);
  PULLBACK_CHECK(self.dim() >= 3, ShapeError, "the input is {}, but must be [batch, channels, ...].", self);
  PULLBACK_CHECK(groups > 0 && self.size(1) % groups == 0, ValueError,
                 "groups is {}, but must be positive and divide the channels of the input {}.", groups, self);
  const Tensor shuffled = self.unflatten(1, {groups, self.size(1) / groups}).transpose(1, 2);
  return shuffled.clone(MemoryFormat::Contiguous).view(self.sizes()).contiguous(self.suggest_memory_format());
}

}  // namespace pullback
