#pragma once

/// \file
/// Pools over the last one, two or three dimensions of a `[channels, ...]` or `[batch, channels, ...]` tensor. Each
/// list has one entry, or one for each pooled dimension. An empty `stride` is `kernel_size`.

#include <optional>
#include <tuple>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The largest element of each window. The first of equal elements wins, and NaN beats every number.
Tensor max_pool1d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false);
Tensor max_pool2d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false);
Tensor max_pool3d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0,
                  IntArrayRef dilation = 1, bool ceil_mode = false);

/// The same, with each winner's row-major position within its channel.
std::tuple<Tensor, Tensor> max_pool1d_with_indices(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                                                   IntArrayRef padding = 0, IntArrayRef dilation = 1,
                                                   bool ceil_mode = false);
PULLBACK_PAIR_WITH_OUT(max_pool2d_with_indices, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                       IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false);
PULLBACK_PAIR_WITH_OUT(max_pool3d_with_indices, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                       IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false);

/// The mean of each window, or its sum over `divisor_override`.
PULLBACK_WITH_OUT(avg_pool1d, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                  IntArrayRef padding = 0, bool ceil_mode = false, bool count_include_pad = true);
PULLBACK_WITH_OUT(avg_pool2d, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                  IntArrayRef padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = std::nullopt);
PULLBACK_WITH_OUT(avg_pool3d, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride = {},
                  IntArrayRef padding = 0, bool ceil_mode = false, bool count_include_pad = true,
                  std::optional<int64_t> divisor_override = std::nullopt);

/// Pools whose windows are chosen to give `output_size`. The max pools also return the winners' positions.
PULLBACK_WITH_OUT(adaptive_avg_pool1d, const Tensor& self, IntArrayRef output_size);
PULLBACK_WITH_OUT(adaptive_avg_pool2d, const Tensor& self, IntArrayRef output_size);
PULLBACK_WITH_OUT(adaptive_avg_pool3d, const Tensor& self, IntArrayRef output_size);
std::tuple<Tensor, Tensor> adaptive_max_pool1d(const Tensor& self, IntArrayRef output_size);
PULLBACK_PAIR_WITH_OUT(adaptive_max_pool2d, const Tensor& self, IntArrayRef output_size);
PULLBACK_PAIR_WITH_OUT(adaptive_max_pool3d, const Tensor& self, IntArrayRef output_size);

/// Max pools whose windows start at uneven steps, which `random_samples` shift: numbers in [0, 1), as `[batch,
/// channels, pooled dimensions]`. They also return the winners' positions.
PULLBACK_PAIR_WITH_OUT(fractional_max_pool2d, const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size,
                       const Tensor& random_samples);
PULLBACK_PAIR_WITH_OUT(fractional_max_pool3d, const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size,
                       const Tensor& random_samples);

/// Puts each element at its position in `indices`, within channels of `output_size` that are otherwise zero.
PULLBACK_WITH_OUT(max_unpool2d, const Tensor& self, const Tensor& indices, IntArrayRef output_size);
PULLBACK_WITH_OUT(max_unpool3d, const Tensor& self, const Tensor& indices, IntArrayRef output_size, IntArrayRef stride,
                  IntArrayRef padding);

}  // namespace pullback
#pragma GCC visibility pop
