#pragma once

/// \file
/// Clipping of gradients, and parameters as one vector. A parameter that is listed twice counts once.

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::nn::utils {
namespace detail {

double clip_grad_norm(TensorList parameters, double max_norm, double norm_type, bool error_if_nonfinite);
/// Returns `norm`, and tells a capture that the host has read a value. Being declared pure, it is called only if its
/// result is used.
[[gnu::pure]] double as_read(double norm) noexcept;

}  // namespace detail

/// Scales the gradients down, if need be, so that their joint norm is at most `max_norm`, and returns the norm that
/// they had. It does not overflow where the squares would. Undefined gradients are skipped.
[[gnu::always_inline, gnu::artificial]] inline double clip_grad_norm_(TensorList parameters, double max_norm,
                                                                      double norm_type = 2,
                                                                      bool error_if_nonfinite = false) {
  return detail::as_read(detail::clip_grad_norm(parameters, max_norm, norm_type, error_if_nonfinite));
}
/// Clamps every gradient to `[-clip_value, clip_value]`.
void clip_grad_value_(TensorList parameters, double clip_value);

/// The parameters' elements, end to end.
Tensor parameters_to_vector(TensorList parameters);
/// Copies such a vector back into the parameters.
void vector_to_parameters(const Tensor& vector, TensorList parameters);

}  // namespace pullback::nn::utils
#pragma GCC visibility pop
