#pragma once

/// \file
/// Elementwise mathematical functions. Integers and bools give the default floating dtype, except in `pow`.

#include <cstdint>
#include <optional>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Powers and roots. An integer tensor cannot be raised to a negative integer number.
PULLBACK_BINARY_FORMS(pow);
Tensor pow(const Scalar& base, const Tensor& exponent);
Tensor& pow_out(const Tensor& out, const Scalar& base, const Tensor& exponent);
/// `pow` in float64.
PULLBACK_BINARY_FORMS(float_power);
Tensor float_power(const Scalar& base, const Tensor& exponent);
PULLBACK_FORMS(sqrt);
PULLBACK_FORMS(rsqrt);
PULLBACK_FORMS(hypot, const Tensor& other);

/// Exponentials and logarithms.
PULLBACK_FORMS(exp);
PULLBACK_FORMS(exp2);
PULLBACK_FORMS(expm1);
PULLBACK_FORMS(log);
PULLBACK_FORMS(log2);
PULLBACK_FORMS(log10);
PULLBACK_FORMS(log1p);
/// `self * log(other)`, and zero where `self` is.
PULLBACK_BINARY_FORMS(xlogy);
Tensor xlogy(const Scalar& self, const Tensor& other);
/// `log(exp(self) + exp(other))` without overflow, and the same in base 2.
Tensor logaddexp(const Tensor& self, const Tensor& other);
Tensor& logaddexp_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor logaddexp2(const Tensor& self, const Tensor& other);
Tensor& logaddexp2_out(const Tensor& out, const Tensor& self, const Tensor& other);
/// `1 / (1 + exp(-self))`.
PULLBACK_FORMS(sigmoid);
/// The inverse of `sigmoid`, after clamping to `[eps, 1 - eps]` if `eps` is given.
PULLBACK_FORMS(logit, std::optional<double> eps = std::nullopt);

/// Circular functions and their inverses, in radians.
PULLBACK_FORMS(sin);
PULLBACK_FORMS(cos);
PULLBACK_FORMS(tan);
PULLBACK_FORMS(asin);
PULLBACK_FORMS(acos);
PULLBACK_FORMS(atan);
PULLBACK_FORMS(arcsin);
PULLBACK_FORMS(arccos);
PULLBACK_FORMS(arctan);
/// The angle of the point `(other, self)`.
PULLBACK_FORMS(atan2, const Tensor& other);
PULLBACK_FORMS(arctan2, const Tensor& other);
/// `sin(pi * self) / (pi * self)`, and 1 at zero.
PULLBACK_FORMS(sinc);
PULLBACK_FORMS(deg2rad);
PULLBACK_FORMS(rad2deg);

/// Hyperbolic functions and their inverses.
PULLBACK_FORMS(sinh);
PULLBACK_FORMS(cosh);
PULLBACK_FORMS(tanh);
PULLBACK_FORMS(asinh);
PULLBACK_FORMS(acosh);
PULLBACK_FORMS(atanh);
PULLBACK_FORMS(arcsinh);
PULLBACK_FORMS(arccosh);
PULLBACK_FORMS(arctanh);

/// The error function, its complement and its inverse.
PULLBACK_FORMS(erf);
PULLBACK_FORMS(erfc);
PULLBACK_FORMS(erfinv);
/// The logarithm of the gamma function's magnitude, its derivative, and that one's derivative of any order.
PULLBACK_FORMS(lgamma);
PULLBACK_FORMS(digamma);
Tensor polygamma(int64_t order, const Tensor& self);
Tensor& polygamma_out(const Tensor& out, int64_t order, const Tensor& self);
/// The logarithm of the multivariate gamma function in `p` dimensions.
PULLBACK_FORMS(mvlgamma, int64_t p);

/// The normal distribution's cumulative probability, its logarithm and its inverse.
PULLBACK_WITH_OUT(special_ndtr, const Tensor& self);
PULLBACK_WITH_OUT(special_log_ndtr, const Tensor& self);
PULLBACK_WITH_OUT(special_ndtri, const Tensor& self);
/// `exp(self ^ 2) * erfc(self)`, without overflow.
PULLBACK_WITH_OUT(special_erfcx, const Tensor& self);
/// `-self * log(self)`: zero at zero, and minus infinity below.
PULLBACK_WITH_OUT(special_entr, const Tensor& self);
/// `self * log1p(other)`, and zero where `self` is.
PULLBACK_WITH_OUT(special_xlog1py, const Tensor& self, const Tensor& other);
PULLBACK_WITH_OUT(special_xlog1py, const Tensor& self, const Scalar& other);
PULLBACK_WITH_OUT(special_xlog1py, const Scalar& self, const Tensor& other);

}  // namespace pullback
#pragma GCC visibility pop
