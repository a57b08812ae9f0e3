#pragma once

#include <array>
#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Convolution and its two adjoints. Images are [batch, channels, spatial...] with one to three spatial dimensions, a
/// weight is [out channels, in channels / groups, kernel...], and all have any strides. They are float32 or float64, or
/// int64 outside `convolve_for_weight`. A bias may be absent.
namespace pullback::kernels {

/// Along each spatial dimension, tap t of output o reads input `o * stride + t * dilation - padding`, or zero outside
/// the input. The output's size thus implies the padding at the far end.
struct ConvolutionSteps {
  std::array<int64_t, 3> stride;
  std::array<int64_t, 3> padding;
  std::array<int64_t, 3> dilation;
  int64_t groups;

  bool operator==(const ConvolutionSteps&) const = default;
};

/// Each writes its first argument.
extern Kernel<void(Out output, In input, In weight, In bias, const ConvolutionSteps& steps)> convolve;
extern Kernel<void(Out input, In output, In weight, In bias, const ConvolutionSteps& steps)> convolve_for_input;
extern Kernel<void(Out weight, In input, In output, const ConvolutionSteps& steps)> convolve_for_weight;

}  // namespace pullback::kernels
#pragma GCC visibility pop
