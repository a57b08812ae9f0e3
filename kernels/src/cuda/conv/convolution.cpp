#include "cuda/conv/convolution.h"

#include <optional>

#include "cuda/gemm/product_operands.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels::gpu {
namespace {

void add_bias(const View& image, const View& bias) {
  Dims sizes(image.dim() - 1, 1), strides(image.dim() - 1, 0);
  sizes[0] = bias.size(0), strides[0] = bias.stride(0);
  const View per_channel = bias.restrided(sizes, strides);
  const Input terms[] = {{&image, {}}, {&per_channel, {}}};
  kernels::map(functors::kAdd, image.dtype(), image, terms);
}

void solve(Convolution convolution, const View& bias);

void solve_in_float32(Convolution convolution, const View& bias) {
  const View result = convolution[convolution.unknown];
  std::optional<Temporary> wide[3];
  for (const auto role : Convolution::kRoles) {
    const View narrow = convolution[role];
    convolution[role] = wide[role].emplace(role == convolution.unknown ? float32_like(narrow) : float32_copy(narrow));
  }
  solve(convolution, bias);
  kernels::copy(result, convolution[convolution.unknown]);
}

void solve(Convolution convolution, const View& bias) {
  const View result = convolution[convolution.unknown];
  if (result.numel() == 0) return;
  if (convolution.input.numel() == 0 || convolution.output.numel() == 0) {
    kernels::fill(result, 0);
  } else if (!convolve_with_cudnn(convolution)) {
    if (isReducedFloatingType(result.dtype())) return solve_in_float32(convolution, bias);
    convolve_directly(convolution);
  }
  if (bias) add_bias(result, bias);
}

}  // namespace

void convolve(const View& output, const View& input, const View& weight, const View& bias,
              const ConvolutionSteps& steps) {
  solve({Convolution::kOutput, input, weight, output, steps}, bias);
}
PULLBACK_CUDA_KERNEL(convolve);

void convolve_for_input(const View& input, const View& output, const View& weight, const View& bias,
                        const ConvolutionSteps& steps) {
  solve({Convolution::kInput, input, weight, output, steps}, bias);
}
PULLBACK_CUDA_KERNEL(convolve_for_input);

void convolve_for_weight(const View& weight, const View& input, const View& output, const ConvolutionSteps& steps) {
  solve({Convolution::kWeight, input, weight, output, steps}, {});
}
PULLBACK_CUDA_KERNEL(convolve_for_weight);

}  // namespace pullback::kernels::gpu
