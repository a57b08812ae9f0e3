// Circular, hyperbolic and special functions.

#include <limits>
#include <numbers>

#include "autocast.h"
#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"
#include "remedies.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

using std::numbers::pi;
constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

// Records a function of `x` whose gradient is `formula(grad, x)`.
Tensor of_argument(const char* node, Tensor result, const Tensor& x, Tensor (*formula)(const Tensor&, const Tensor&)) {
  return record(node, std::move(result), wrt(x, saving(x), formula));
}

// As a product, which does not cancel near one.
Tensor one_minus_square(const Tensor& x) {
  return of_argument("PowBackward0", (1 - x.detach()).mul_(1 + x.detach()), x,
                     [](auto& grad, auto& x) { return product(grad, x, -2); });
}

Tensor sinc_curvature(const Tensor& x, const Settings&) {
  // The quotient cancels near zero, where the series takes over.
  const Tensor is_small = abs(x.detach()) < 0.03;
  const Tensor far = where(is_small, 1, x), z = square(where(is_small, x, 0) * pi), value = sinc(far);
  const Tensor series = ((z * (1. / 6480) - 1. / 168) * z + 1. / 10) * z - 1. / 3;
  return where(is_small, series, (value - cos(far * pi)) * 2 / square(far * pi) - value) * (pi * pi);
}

constinit const Slope kSincSlope{"SincBackwardBackward0", kSincBackward, sinc_curvature};

Tensor polygamma_into(Into into, int64_t order, const Tensor& self) {
  // The factorial of a higher order overflows.
  PULLBACK_CHECK(order >= 0 && order <= 170, ValueError, "the order is {}, but it must be from 0 to 170.", order);
  return record(
      order == 0 ? "DigammaBackward0" : "PolygammaBackward0", into(kPolygamma, {self, order}),
      wrt(self, saving(self), [order](const Tensor& grad, const Tensor& x) { return grad * polygamma(order + 1, x); }));
}

}  // namespace

PULLBACK_ELEMENTWISE(sin, (), ()) {
  return of_argument("SinBackward0", into(kSin, {self}), self, [](auto& grad, auto& x) { return grad * cos(x); });
}
PULLBACK_ELEMENTWISE(cos, (), ()) {
  return of_argument("CosBackward0", into(kCos, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, sin(x), -1); });
}
PULLBACK_ELEMENTWISE(tan, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, tan, self);
  return record("TanBackward0", into(kTan, {self}),
                wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return grad * (square(y) + 1); }));
}

PULLBACK_ELEMENTWISE(asin, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, asin, self);
  return of_argument("AsinBackward0", into(kAsin, {self}), self,
                     [](auto& grad, auto& x) { return grad * rsqrt(one_minus_square(x)); });
}
PULLBACK_ELEMENTWISE(acos, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, acos, self);
  return of_argument("AcosBackward0", into(kAcos, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, rsqrt(one_minus_square(x)), -1); });
}
PULLBACK_ELEMENTWISE(atan, (), ()) {
  return of_argument("AtanBackward0", into(kAtan, {self}), self,
                     [](auto& grad, auto& x) { return grad / (square(x) + 1); });
}

PULLBACK_ELEMENTWISE(atan2, (const Tensor& other), (other)) {
  const auto by_other = [](double sign) {
    return [sign](const Tensor& grad, const Tensor& own, const Tensor& other) {
      // Dividing twice keeps the square of the distance from leaving the range. The origin gets no gradient.
      const Tensor distance = hypot(own, other);
      const Tensor divisor = where(distance == 0, std::numeric_limits<double>::infinity(), distance);
      return product(grad, other / divisor / divisor, sign);
    };
  };
  return record("Atan2Backward0", into(kAtan2, {self, other}), wrt(self, saving(self, other), by_other(1)),
                wrt(other, saving(other, self), by_other(-1)));
}

PULLBACK_ELEMENTWISE(sinc, (), ()) { return record_slope("SincBackward0", into(kSinc, {self}), self, kSincSlope); }
PULLBACK_ELEMENTWISE(deg2rad, (), ()) {
  return record("Deg2RadBackward0", into(kMul, {self, pi / 180}), wrt(self, times(pi / 180)));
}
PULLBACK_ELEMENTWISE(rad2deg, (), ()) {
  return record("Rad2DegBackward0", into(kMul, {self, 180 / pi}), wrt(self, times(180 / pi)));
}

PULLBACK_ELEMENTWISE(sinh, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, sinh, self);
  return of_argument("SinhBackward0", into(kSinh, {self}), self, [](auto& grad, auto& x) { return grad * cosh(x); });
}
PULLBACK_ELEMENTWISE(cosh, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, cosh, self);
  return of_argument("CoshBackward0", into(kCosh, {self}), self, [](auto& grad, auto& x) { return grad * sinh(x); });
}
PULLBACK_ELEMENTWISE(asinh, (), ()) {
  return of_argument("AsinhBackward0", into(kAsinh, {self}), self,
                     [](auto& grad, auto& x) { return grad / hypot(x, x.new_ones(IntArrayRef())); });
}
PULLBACK_ELEMENTWISE(acosh, (), ()) {
  return of_argument("AcoshBackward0", into(kAcosh, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, rsqrt(x - 1), rsqrt(x + 1), 1); });
}
PULLBACK_ELEMENTWISE(atanh, (), ()) {
  return of_argument("AtanhBackward0", into(kAtanh, {self}), self,
                     [](auto& grad, auto& x) { return grad / one_minus_square(x); });
}

PULLBACK_ALIAS(arcsin, asin, (), ())
PULLBACK_ALIAS(arccos, acos, (), ())
PULLBACK_ALIAS(arctan, atan, (), ())
PULLBACK_ALIAS(arctan2, atan2, (const Tensor& other), (other))
PULLBACK_ALIAS(arcsinh, asinh, (), ())
PULLBACK_ALIAS(arccosh, acosh, (), ())
PULLBACK_ALIAS(arctanh, atanh, (), ())

PULLBACK_ELEMENTWISE(erf, (), ()) {
  return of_argument("ErfBackward0", into(kErf, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, exp(product(x, x, -1)), kErfSlope); });
}
PULLBACK_ELEMENTWISE(erfc, (), ()) {
  return of_argument("ErfcBackward0", into(kErfc, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, exp(product(x, x, -1)), -kErfSlope); });
}
PULLBACK_ELEMENTWISE(erfinv, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, erfinv, self);
  return of_argument("ErfinvBackward0", into(kErfinv, {self}), self,
                     [](auto& grad, auto& x) { return product(grad, exp(square(erfinv(x))), 1 / kErfSlope); });
}

PULLBACK_ELEMENTWISE(lgamma, (), ()) {
  return of_argument("LgammaBackward0", into(kLgamma, {self}), self,
                     [](auto& grad, auto& x) { return grad * digamma(x); });
}
PULLBACK_ELEMENTWISE(digamma, (), ()) { return polygamma_into(into, 0, self); }

Tensor polygamma(int64_t order, const Tensor& self) {
  PULLBACK_OP("polygamma", self);
  return polygamma_into(fresh, order, self);
}
Tensor& polygamma_out(const Tensor& out, int64_t order, const Tensor& self) {
  PULLBACK_FORWARD(to_out("polygamma_out", polygamma_into, out, order, self));
}
Tensor Tensor::polygamma(int64_t order) const { PULLBACK_FORWARD(pullback::polygamma(order, *this)); }
Tensor& Tensor::polygamma_(int64_t order) const {
  const auto body = [](Into into, const Tensor& self, int64_t order) { return polygamma_into(into, order, self); };
  PULLBACK_FORWARD(in_place("polygamma_", body, *this, order));
}

PULLBACK_OP_NOTES(("acos", "asin", "acosh", "atanh"), .traits = kSingular, .nan = remedies::kOutsideDomain,
                  .nan_of_infinities = remedies::kOutsideDomain, .slope = remedies::kEndsOfDomain);
PULLBACK_OP_NOTES(("sinh", "cosh"), .infinity = remedies::kOverflow);

}  // namespace pullback
