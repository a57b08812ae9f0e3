#pragma once

#include "pullback/kernels/internal/convolution.h"

namespace pullback::kernels::gpu {

/// A convolution ties three tensors together, none of them empty, and any two give the third.
struct Convolution {
  enum Role { kInput, kWeight, kOutput };
  static constexpr Role kRoles[] = {kInput, kWeight, kOutput};

  Role unknown;
  View input, weight, output;
  ConvolutionSteps steps;

  View& operator[](Role role) { return role == kInput ? input : role == kWeight ? weight : output; }
};

/// False if cuDNN is turned off or lacks the dtype, and, with a warning, if it refuses the case.
bool convolve_with_cudnn(Convolution convolution);
/// A thread for each element of the unknown. For float32, float64 and int64.
void convolve_directly(Convolution convolution);

}  // namespace pullback::kernels::gpu
