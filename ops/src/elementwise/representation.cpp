// Ops on how numbers are made up: divisors, exponents and neighbours. They are rare, and so made of other ops.

#include "elementwise/define.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/math.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

// Both in their common dtype, shape and device, without history.
Tensor::Pair in_common(const Tensor& a, const Tensor& b) {
  const ScalarType dtype = result_type(a, b);
  const Device device = a.is_cpu() ? b.device() : a.device();
  const std::vector<Tensor> both = broadcast_tensors({a.detach().to(device, dtype), b.detach().to(device, dtype)});
  return {both[0], both[1]};
}

}  // namespace

Tensor gcd(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("gcd", or_cpu_scalar(self), or_cpu_scalar(other));
  PULLBACK_CHECK(isIntegralType(result_type(self, other), false), TypeError,
                 "it takes integers, not {} and {}. Convert with .to(kLong).", self, other);
  auto [a, b] = in_common(self, other);
  for (Tensor done = b == 0; !func::across_examples(done).all().item<bool>(); done = b == 0) {
    const Tensor rest = a.fmod(b.masked_fill(done, 1));
    a = where(done, a, b), b = rest;
  }
  return a.abs();
}
PULLBACK_COMPOSITE_FORMS(gcd, (const Tensor& other), (other))

Tensor lcm(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("lcm", or_cpu_scalar(self), or_cpu_scalar(other));
  const Tensor divisor = gcd(self, other);
  const auto [a, b] = in_common(self, other);
  return (a.div(divisor.masked_fill(divisor == 0, 1), "trunc") * b).abs();
}
PULLBACK_COMPOSITE_FORMS(lcm, (const Tensor& other), (other))

Tensor ldexp(const Tensor& self, const Tensor& exponent) {
  PULLBACK_OP("ldexp", or_cpu_scalar(self), or_cpu_scalar(exponent));
  if (exponent.is_floating_point()) return self * exp2(exponent.to(result_type(self, exponent)));
  // The power alone may be out of range where the product is not, so it is applied in three parts.
  const Tensor whole = exponent.to(kDouble).clamp(-2200, 2200), third = (whole / 3).trunc(), part = exp2(third);
  const Tensor product = self.to(kDouble) * exp2(whole - 2 * third) * part * part;
  return product.to(self.is_floating_point() ? self.scalar_type() : get_default_dtype_as_scalartype());
}
PULLBACK_COMPOSITE_FORMS(ldexp, (const Tensor& exponent), (exponent))

Tensor::Pair frexp(const Tensor& self) {
  PULLBACK_OP("frexp", self);
  elementwise::require_floating(self);
  const Tensor x = self.detach().to(kDouble), is_denormal = x.abs() < 0x1p-1022;
  const Tensor biased = bitwise_right_shift(where(is_denormal, x * 0x1p64, x).view(kLong), 52) & 0x7ff;
  const Tensor exponent = (biased - where(is_denormal, 1022 + 64, 1022)).masked_fill_(~x.isfinite() | (x == 0), 0);
  return {ldexp(self, -exponent), exponent.to(kInt)};
}
Tensor::Pair Tensor::frexp() const { PULLBACK_FORWARD(pullback::frexp(*this)); }

Tensor nextafter(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("nextafter", or_cpu_scalar(self), or_cpu_scalar(other));
  const auto [from, to] = in_common(self, other);
  elementwise::require_floating(from);
  const ScalarType dtype = from.scalar_type(), integer = dtype == kDouble ? kLong : dtype == kFloat ? kInt : kShort;
  // As an integer, a number's bits count its magnitude's steps from zero.
  const Tensor grows = (from == 0) | ((from < to) == (from > 0));
  const Tensor steps = from.abs().view(integer) + where(grows, 1, -1).to(integer);
  const Tensor next = steps.view(dtype).copysign(where(from == 0, to, from));
  return record("NextafterBackward0", where(from.isnan() | to.isnan(), from + to, where(from == to, to, next)),
                wrt(self, saving(self, other),
                    [](const Tensor& grad, const Tensor& a, const Tensor& b) { return where(a == b, 0, grad); }),
                wrt(other, [](const Tensor& grad) { return zeros_like(grad); }));
}
PULLBACK_COMPOSITE_FORMS(nextafter, (const Tensor& other), (other))

Tensor float_power(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("float_power", or_cpu_scalar(self), or_cpu_scalar(other));
  return pow(self.to(kDouble), other.to(kDouble));
}
Tensor float_power(const Tensor& self, const Scalar& other) {
  PULLBACK_OP("float_power", self);
  return pow(self.to(kDouble), other);
}
Tensor float_power(const Scalar& base, const Tensor& exponent) {
  PULLBACK_OP("float_power", exponent);
  return pow(base, exponent.to(kDouble));
}
PULLBACK_COMPOSITE_FORMS(float_power, (const Tensor& other), (other))
PULLBACK_COMPOSITE_FORMS(float_power, (const Scalar& other), (other))

}  // namespace pullback
