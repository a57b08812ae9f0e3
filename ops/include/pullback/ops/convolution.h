#pragma once

/// \file
/// Convolutions. An input is [batch, channels, spatial...], and may lack the batch. A list of one stride, padding or
/// dilation stands for every spatial dimension. The result is channels-last if the input or the weight is.

#include <array>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

/// A string. Unlike `std::string_view` it cannot be made of `0` or `{0, 1}`, which are paddings too.
struct PaddingName {
  template <class Text>
  requires std::is_convertible_v<const Text&, std::string_view> PaddingName(const Text& text) : text(text) {}
  std::string_view text;
};

}  // namespace detail

/// Slides `weight` [out channels, in channels / groups, kernel...] over the zero-padded input.
Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {}, IntArrayRef stride = 1,
              IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1);

/// `padding` is "valid" for none, or "same" to keep the input's size, which needs a stride of 1.
Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
              detail::PaddingName padding, IntArrayRef dilation = 1, int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
              detail::PaddingName padding, IntArrayRef dilation = 1, int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
              detail::PaddingName padding, IntArrayRef dilation = 1, int64_t groups = 1);

/// The adjoint of a convolution, with `weight` [in channels, out channels / groups, kernel...]. `output_padding`
/// chooses among the sizes that a strided convolution maps to the input's.
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1);
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1);
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {},
                        IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0,
                        int64_t groups = 1, IntArrayRef dilation = 1);

/// Any of the above for a batched input; the weight gives the number of dimensions.
PULLBACK_WITH_OUT(convolution, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                  IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                  IntArrayRef output_padding, int64_t groups);

/// The gradients of `convolution` with respect to its input, weight and bias; undefined where `wanted` is false.
std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                                        OptionalIntArrayRef bias_sizes, IntArrayRef stride,
                                                        IntArrayRef padding, IntArrayRef dilation, bool transposed,
                                                        IntArrayRef output_padding, int64_t groups,
                                                        std::array<bool, 3> wanted);

}  // namespace pullback
#pragma GCC visibility pop
