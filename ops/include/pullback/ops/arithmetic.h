#pragma once

/// \file
/// Elementwise arithmetic. Operands broadcast and promote to `result_type`; integers wrap around.

#include <cstdint>
#include <optional>
#include <string_view>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// `self + alpha * other` and `self - alpha * other`.
PULLBACK_FORMS(add, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_FORMS(add, const Scalar& other, const Scalar& alpha = 1);
PULLBACK_FORMS(sub, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_FORMS(sub, const Scalar& other, const Scalar& alpha = 1);
PULLBACK_FORMS(subtract, const Tensor& other, const Scalar& alpha = 1);
PULLBACK_FORMS(subtract, const Scalar& other, const Scalar& alpha = 1);
/// `other - alpha * self`.
Tensor rsub(const Tensor& self, const Tensor& other, const Scalar& alpha = 1);
Tensor rsub(const Tensor& self, const Scalar& other, const Scalar& alpha = 1);

PULLBACK_BINARY_FORMS(mul);
PULLBACK_BINARY_FORMS(multiply);

/// True division: integers give the default floating dtype.
PULLBACK_BINARY_FORMS(div);
PULLBACK_BINARY_FORMS(divide);
PULLBACK_BINARY_FORMS(true_divide);
/// Division rounded by `"floor"` or `"trunc"`, which keeps integers. Dividing an integer by zero throws.
PULLBACK_FORMS(div, const Tensor& other, std::optional<std::string_view> rounding_mode);
PULLBACK_FORMS(div, const Scalar& other, std::optional<std::string_view> rounding_mode);
PULLBACK_BINARY_FORMS(floor_divide);
/// `remainder` has the sign of the divisor, and `fmod` that of the dividend.
PULLBACK_BINARY_FORMS(remainder);
Tensor remainder(const Scalar& self, const Tensor& other);
PULLBACK_BINARY_FORMS(fmod);

/// The greatest common divisor and the least common multiple of integers.
PULLBACK_FORMS(gcd, const Tensor& other);
PULLBACK_FORMS(lcm, const Tensor& other);

/// `self * 2 ^ exponent`, and its inverse: a mantissa whose magnitude is from 1/2 up to 1, and an int32 exponent.
PULLBACK_FORMS(ldexp, const Tensor& exponent);
std::tuple<Tensor, Tensor> frexp(const Tensor& self);
/// The floating number next to `self` on the way to `other`.
PULLBACK_FORMS(nextafter, const Tensor& other);

/// Signs and magnitudes. The sign of NaN is zero.
PULLBACK_BINARY_FORMS(copysign);
PULLBACK_FORMS(neg);
PULLBACK_FORMS(negative);
PULLBACK_FORMS(abs);
PULLBACK_FORMS(absolute);
PULLBACK_FORMS(sign);
PULLBACK_FORMS(sgn);

PULLBACK_FORMS(square);
PULLBACK_FORMS(reciprocal);

/// Rounding, whose gradient is zero. `round` takes halves to the even neighbour; `frac` is what `trunc` drops.
PULLBACK_FORMS(floor);
PULLBACK_FORMS(ceil);
PULLBACK_FORMS(round);
PULLBACK_FORMS(round, int64_t decimals);
PULLBACK_FORMS(trunc);
PULLBACK_FORMS(fix);
PULLBACK_FORMS(frac);

/// `self + value * a * b` and `self + value * a / b`.
PULLBACK_FORMS(addcmul, const Tensor& a, const Tensor& b, const Scalar& value = 1);
PULLBACK_FORMS(addcdiv, const Tensor& a, const Tensor& b, const Scalar& value = 1);
/// `self + weight * (end - self)`, exact at both ends.
PULLBACK_FORMS(lerp, const Tensor& end, const Scalar& weight);
PULLBACK_FORMS(lerp, const Tensor& end, const Tensor& weight);

PULLBACK_OPERATOR(+);
PULLBACK_OPERATOR(-);
PULLBACK_OPERATOR(*);
PULLBACK_OPERATOR(/);
/// `remainder`.
PULLBACK_OPERATOR(%);

}  // namespace pullback
#pragma GCC visibility pop
