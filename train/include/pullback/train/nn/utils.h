#pragma once

/// \file
/// Clipping of gradients, and parameters as one vector. A parameter that is listed twice counts once.

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::nn::utils {

/// Scales the gradients down, if need be, so that their joint norm is at most `max_norm`, and returns the norm that
/// they had. It does not overflow where the squares would. Undefined gradients are skipped.
double clip_grad_norm_(TensorList parameters, double max_norm, double norm_type = 2, bool error_if_nonfinite = false);
/// Clamps every gradient to `[-clip_value, clip_value]`.
void clip_grad_value_(TensorList parameters, double clip_value);

/// The parameters' elements, end to end.
Tensor parameters_to_vector(TensorList parameters);
/// Copies such a vector back into the parameters.
void vector_to_parameters(const Tensor& vector, TensorList parameters);

}  // namespace pullback::nn::utils
#pragma GCC visibility pop
