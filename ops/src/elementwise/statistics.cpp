// The special functions of statistics. They are made of other ops, in float64.

#include <cmath>
#include <limits>
#include <numbers>

#include "elementwise/define.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/math.h"

namespace pullback {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2, kRootTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

Tensor as_real(const Tensor& result, ScalarType dtype) {
  return result.to(isFloatingType(dtype) ? dtype : get_default_dtype_as_scalartype());
}

// Newton's method on the logarithm, which keeps its digits far out in the tail. `p` is at most one half.
Tensor lower_normal_quantile(const Tensor& p) {
  const Tensor log_p = p.log(), far = log_p * -2;
  Tensor x = where(p > 1e-4, (p * 2 - 1).erfinv() * std::numbers::sqrt2,
                   -(far - (far * (kRootTwoPi * kRootTwoPi)).log()).sqrt());
  const Tensor first_guess = x;
  for (int step = 0; step < 3; ++step)
    x = x - (special_log_ndtr(x) - log_p) * special_erfcx(x * -kRootHalf) * (kRootTwoPi / 2);
  // Near one half the logarithm would lose the digits instead.
  return where(p > 0.1, first_guess, x).masked_fill_(p == 0, -std::numeric_limits<double>::infinity());
}

}  // namespace

Tensor mvlgamma(const Tensor& self, int64_t p) {
  PULLBACK_OP("mvlgamma", self);
  PULLBACK_CHECK(p >= 1, ValueError, "p must be at least 1, but is {}.", p);
  const Tensor x = self.to(kDouble), shifts = arange(p, x.options()) / 2;
  const double constant = static_cast<double>(p) * static_cast<double>(p - 1) * std::log(std::numbers::pi) / 4;
  return as_real((x.unsqueeze(-1) - shifts).lgamma().sum(-1) + constant, self.scalar_type());
}
PULLBACK_COMPOSITE_FORMS(mvlgamma, (int64_t p), (p))

Tensor special_erfcx(const Tensor& self) {
  PULLBACK_OP("special_erfcx", self);
  // From here on, ten terms of the asymptotic series are exact to the last digit.
  constexpr double kFar = 12;
  const Tensor x = self.to(kDouble), is_far = x.detach() > kFar;
  const Tensor near = x.masked_fill(is_far, 0), inverse = where(is_far, x, kFar).reciprocal(), z = inverse.square() / 2;
  Tensor series = 1 - z * 19;
  for (int odd = 17; odd > 0; odd -= 2) series = 1 - z * odd * series;
  return as_real(where(is_far, series * inverse * std::numbers::inv_sqrtpi, near.square().exp() * near.erfc()),
                 self.scalar_type());
}

Tensor special_ndtr(const Tensor& self) {
  PULLBACK_OP("special_ndtr", self);
  return as_real((self.to(kDouble) * -kRootHalf).erfc() / 2, self.scalar_type());
}

Tensor special_log_ndtr(const Tensor& self) {
  PULLBACK_OP("special_log_ndtr", self);
  const Tensor t = self.to(kDouble) * kRootHalf, is_low = t.detach() < 0;
  const Tensor low = where(is_low, t, 0), high = t.masked_fill(is_low, 0);
  return as_real(where(is_low, (special_erfcx(-low) / 2).log() - low.square(), (high.erfc() / -2).log1p()),
                 self.scalar_type());
}

Tensor special_ndtri(const Tensor& self) {
  PULLBACK_OP("special_ndtri", self);
  const Tensor p = self.detach().to(kDouble), lower = lower_normal_quantile(minimum(p, 1 - p));
  return record("SpecialNdtriBackward0", as_real(where(p > 0.5, -lower, lower), self.scalar_type()),
                wrt(self, saving(kResult),
                    [](const Tensor& grad, const Tensor& x) { return grad * (x.square() / 2).exp() * kRootTwoPi; }));
}

Tensor special_entr(const Tensor& self) {
  PULLBACK_OP("special_entr", self);
  const Tensor x = self.detach().to(kDouble);
  const Tensor result = (0 - xlogy(x, x)).masked_fill_(x < 0, -std::numeric_limits<double>::infinity());
  return record("SpecialEntrBackward0", as_real(result, self.scalar_type()),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad * (-1 - x.log()); }));
}

Tensor special_xlog1py(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("special_xlog1py", or_cpu_scalar(self), or_cpu_scalar(other));
  const Tensor x = self.to(kDouble), y = other.to(kDouble);
  // A zero times a logarithm that is not finite would be NaN.
  const Tensor is_masked = (x.detach() == 0) & ((y.detach() <= -1) | y.detach().isinf());
  return as_real(x * where(is_masked, 0, y).log1p(), result_type(self, other));
}
Tensor special_xlog1py(const Tensor& self, const Scalar& other) {
  PULLBACK_OP("special_xlog1py", self);
  return as_real(special_xlog1py(self.to(kDouble), scalar_tensor(other, kDouble)), self.scalar_type());
}
Tensor special_xlog1py(const Scalar& self, const Tensor& other) {
  PULLBACK_OP("special_xlog1py", other);
  return as_real(special_xlog1py(scalar_tensor(self, kDouble), other.to(kDouble)), other.scalar_type());
}

}  // namespace pullback
