#pragma once

/// \file
/// Activation functions. They take floating tensors; `relu`, `relu6`, `hardtanh` and `threshold` take integers too.
/// `sigmoid` and `tanh` are in math.h.

#include <cstdint>
#include <optional>
#include <string_view>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// `max(self, 0)`, and the same limited to 6.
PULLBACK_FORMS(relu);
PULLBACK_FORMS(relu6);
/// `self` above zero, and a multiple of it elsewhere.
PULLBACK_FORMS(leaky_relu, const Scalar& negative_slope = 0.01);
/// `leaky_relu` with a learned slope: `weight` holds one, or one for each channel (dimension 1).
Tensor prelu(const Tensor& self, const Tensor& weight);
/// `leaky_relu` with slopes drawn from `[lower, upper)` in training, and their mean otherwise.
PULLBACK_FORMS(rrelu, const Scalar& lower = 1. / 8, const Scalar& upper = 1. / 3, bool training = false,
               std::optional<Generator> generator = std::nullopt);

/// `scale * self` above zero, and `scale * alpha * expm1(input_scale * self)` elsewhere.
PULLBACK_FORMS(elu, const Scalar& alpha = 1, const Scalar& scale = 1, const Scalar& input_scale = 1);
/// `elu` with the constants that keep a mean of 0 and a variance of 1.
PULLBACK_FORMS(selu);
/// `elu` whose slope is continuous for every `alpha`.
PULLBACK_FORMS(celu, const Scalar& alpha = 1);

/// `self` times the normal distribution function; `approximate` is `"none"` or `"tanh"`.
PULLBACK_FORMS(gelu, std::string_view approximate = "none");
/// `self * sigmoid(self)`.
PULLBACK_FORMS(silu);
/// `self * tanh(softplus(self))`.
PULLBACK_FORMS(mish);
/// `log1p(exp(beta * self)) / beta`, and `self` where `beta * self` exceeds `threshold`.
PULLBACK_FORMS(softplus, const Scalar& beta = 1, const Scalar& threshold = 20);
PULLBACK_FORMS(log_sigmoid);
/// `self / (1 + |self|)`.
PULLBACK_FORMS(softsign);

/// Zero within `lambda` of zero. Beyond it, `softshrink` moves `self` that much closer and `hardshrink` keeps it.
PULLBACK_FORMS(softshrink, const Scalar& lambda = 0.5);
PULLBACK_FORMS(hardshrink, const Scalar& lambda = 0.5);
/// `clamp` that keeps the dtype.
PULLBACK_FORMS(hardtanh, const Scalar& min = -1, const Scalar& max = 1);
/// `relu6(self + 3) / 6`, and `self` times that.
PULLBACK_FORMS(hardsigmoid);
PULLBACK_FORMS(hardswish);
/// `value` where `self <= threshold`, and `self` elsewhere.
PULLBACK_FORMS(threshold, const Scalar& threshold, const Scalar& value);

/// The first half of `self` along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& self, int64_t dim = -1);
Tensor& glu_out(const Tensor& out, const Tensor& self, int64_t dim = -1);

}  // namespace pullback
#pragma GCC visibility pop
