#pragma once

/// \file
/// Initial values for parameters. Each function fills its tensor without recording, and returns it.

#include <cstdint>
#include <tuple>

#include "pullback/engine/tensor.h"
#include "pullback/train/enum_tags.h"

#pragma GCC visibility push(default)
namespace pullback::nn::init {

using NonlinearityType =
    enumtype::OneOf<enumtype::kLinear, enumtype::kConv1D, enumtype::kConv2D, enumtype::kConv3D,
                    enumtype::kConvTranspose1D, enumtype::kConvTranspose2D, enumtype::kConvTranspose3D,
                    enumtype::kSigmoid, enumtype::kTanh, enumtype::kReLU, enumtype::kLeakyReLU>;
using FanModeType = enumtype::OneOf<enumtype::kFanIn, enumtype::kFanOut>;

/// The factor that keeps the variance through a nonlinearity. `slope` is a leaky ReLU's.
double calculate_gain(NonlinearityType nonlinearity, double slope = 0.01);
/// How many inputs reach one output of a weight `[out, in, kernel...]`, and the reverse.
std::tuple<int64_t, int64_t> _calculate_fan_in_and_fan_out(const Tensor& tensor);

Tensor constant_(const Tensor& tensor, const Scalar& value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
/// The identity, for a matrix and for a convolution's weight.
Tensor eye_(const Tensor& matrix);
Tensor dirac_(const Tensor& tensor);

Tensor uniform_(const Tensor& tensor, double low = 0, double high = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double deviation = 1);
/// With a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);
/// With a deviation of `calculate_gain(nonlinearity, slope) / sqrt(fan)`.
Tensor kaiming_uniform_(const Tensor& tensor, double slope = 0, FanModeType mode = kFanIn,
                        NonlinearityType nonlinearity = kLeakyReLU);
Tensor kaiming_normal_(const Tensor& tensor, double slope = 0, FanModeType mode = kFanIn,
                       NonlinearityType nonlinearity = kLeakyReLU);
/// Random orthonormal rows, or columns if those are fewer, times `gain`. Later dimensions count as one.
Tensor orthogonal_(const Tensor& tensor, double gain = 1);
/// Normal, with a share `sparsity` of each column set to zero.
Tensor sparse_(const Tensor& matrix, double sparsity, double deviation = 0.01);

}  // namespace pullback::nn::init
#pragma GCC visibility pop
