// Powers, exponentials and logarithms.

#include <cmath>
#include <limits>
#include <numbers>

#include "autocast.h"
#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"
#include "remedies.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

using std::numbers::ln10, std::numbers::ln2;

// The exponent is always among the arguments, since it takes part in promotion.
Tensor number_power(Into into, const Tensor& x, const Scalar& exponent) {
  const double p = exponent.toDouble();
  if (p == 1) return into(kMul, {x, exponent});
  if (p == 2) return into(kMul, {x, x, exponent});
  if (p == 3) return into(kCube, {x, exponent});
  if (p == 0.5) return into(kSqrt, {x});
  if (p == -0.5) return into(kRsqrt, {x});
  if (p == -1) return into(kDiv, {1, x});
  if (p == -2) return into(kInverseSquare, {x});
  return into(kPow, {x, exponent});
}

// `power * log(base)`, which tends to zero with the base unless the exponent is negative.
Tensor power_times_log(const Tensor& grad, const Tensor& base, const Tensor& exponent, const Tensor& power) {
  return product(grad, power, log(where((base == 0) & (exponent >= 0), 1, base.to(grad.scalar_type()))), 1);
}

Tensor raise_number(Into into, const Scalar& base, const Tensor& exponent) {
  if (any_complex(base, exponent)) return ComplexForms::pow(base, exponent);
  return record("PowBackward2", into(kPow, {base, exponent}),
                wrt(exponent, saving(exponent, kResult),
                    [base = base.toDouble()](const Tensor& grad, const Tensor& exponent, const Tensor& power) {
                      if (base != 0) return product(grad, power, std::log(base));
                      return grad * where(exponent >= 0, 0, power * -std::numeric_limits<double>::infinity());
                    }));
}

// `y`, or 1 where `x * log(y)` is zero by convention alone.
Tensor unless_unused(const Tensor& x, const Tensor& y) { return where((x == 0) & (y <= 0), 1, y); }

// In the base whose natural logarithm is `unit`.
Tensor log_of_sum(const char* node, Into into, const Tensor& a, const Tensor& b, double unit) {
  const auto by_share = [unit](const Tensor& grad, const Tensor& own, const Tensor& other) {
    // Equal infinities share the gradient, like any equal terms.
    const Tensor lead = where(isinf(own) & (own == other), 0, own - other);
    return grad * sigmoid(unit == 1 ? lead : lead * unit);
  };
  return record(node, into(kLogAddExp, {a, b, unit}), wrt(a, saving(a, b), by_share), wrt(b, saving(b, a), by_share));
}

constinit const Slope kLogitSlope{"LogitBackwardBackward0", kLogitBackward,
                                  [](const Tensor& x, const Settings& bounds) {
                                    const Tensor inside = where((x < bounds.first) | (x > bounds.second), 0.5, x);
                                    return (2 * inside - 1) / square(inside * (1 - inside));
                                  }};

}  // namespace

PULLBACK_ELEMENTWISE(pow, (const Scalar& exponent), (exponent)) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, pow, self, exponent);
  const double p = exponent.toDouble();
  PULLBACK_CHECK(self.is_floating_point() || exponent.isFloatingPoint() || p >= 0, ValueError,
                 "integers cannot be raised to the negative power {}. Convert with .to(kFloat).", exponent);
  if (p == 0) return record("PowBackward0", into(kPow, {self, exponent}), wrt(self, flat));
  return record("PowBackward0", number_power(into, self, exponent),
                wrt(self, saving(self), [p](const Tensor& grad, const Tensor& x) {
                  // Through pow(x, 1), a square's second derivative stays a function of x, and so has a third.
                  return product(grad, p == 2 && !GradMode::is_enabled() ? x : pow(x, p - 1), p);
                }));
}

PULLBACK_ELEMENTWISE(pow, (const Tensor& exponent), (exponent)) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, pow, self, exponent);
  return record("PowBackward1", into(kPow, {self, exponent}),
                wrt(self, saving(self, exponent),
                    [](const Tensor& grad, const Tensor& x, const Tensor& exponent) {
                      // The slope of x^0 is zero even where x^-1 is not finite.
                      const Tensor p = exponent.to(grad.scalar_type());
                      const Tensor is_constant = (p == 0) & ~isfinite(reciprocal(x.detach()));
                      return product(grad, p, pow(x, where(is_constant, 0, p - 1)), 1);
                    }),
                wrt(exponent, saving(self, exponent, kResult), power_times_log));
}

Tensor pow(const Scalar& base, const Tensor& exponent) {
  PULLBACK_OP("pow", exponent);
  PULLBACK_AUTOCAST(Float32, pow, base, exponent);
  return raise_number(fresh, base, exponent);
}
Tensor& pow_out(const Tensor& out, const Scalar& base, const Tensor& exponent) {
  PULLBACK_FORWARD(to_out("pow_out", raise_number, out, base, exponent));
}

PULLBACK_ELEMENTWISE(square, (), ()) { return pow_into(into, self, 2); }

PULLBACK_ELEMENTWISE(sqrt, (), ()) {
  return record("SqrtBackward0", into(kSqrt, {self}),
                wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return grad / (y * 2); }));
}
PULLBACK_ELEMENTWISE(rsqrt, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, rsqrt, self);
  return record(
      "RsqrtBackward0", into(kRsqrt, {self}),
      wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return product(grad, pow(y, 3), -0.5); }));
}

PULLBACK_ELEMENTWISE(hypot, (const Tensor& other), (other)) {
  const auto by_side = [](const Tensor& grad, const Tensor& side, const Tensor& length) {
    return grad * (side / threshold(length, 0, std::numeric_limits<double>::infinity()));
  };
  return record("HypotBackward0", into(kHypot, {self, other}), wrt(self, saving(self, kResult), by_side),
                wrt(other, saving(other, kResult), by_side));
}

PULLBACK_ELEMENTWISE(exp, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, exp, self);
  return record("ExpBackward0", into(kExp, {self}),
                wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return grad * y; }));
}
PULLBACK_ELEMENTWISE(exp2, (), ()) {
  return record("Exp2Backward0", into(kExp2, {self}),
                wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return product(grad, y, ln2); }));
}
PULLBACK_ELEMENTWISE(expm1, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, expm1, self);
  // Adding one to the result would cancel far below zero.
  const Tensor slope = records(self) ? exp(self) : Tensor();
  return record("Expm1Backward0", into(kExpm1, {self}),
                wrt(self, saving(slope), [](const Tensor& grad, const Tensor& slope) { return grad * slope; }));
}

PULLBACK_ELEMENTWISE(log, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, log, self);
  return record("LogBackward0", into(kLog, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad / x; }));
}
PULLBACK_ELEMENTWISE(log2, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, log2, self);
  return record("Log2Backward0", into(kLog2, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad / (x * ln2); }));
}
PULLBACK_ELEMENTWISE(log10, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, log10, self);
  return record("Log10Backward0", into(kLog10, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad / (x * ln10); }));
}
PULLBACK_ELEMENTWISE(log1p, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, log1p, self);
  return record("Log1PBackward0", into(kLog1p, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad / (x + 1); }));
}

PULLBACK_ELEMENTWISE(xlogy, (const Tensor& other), (other)) {
  return record("XlogyBackward0", into(kXLogY, {self, other}),
                wrt(self, saving(self, other),
                    [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                      return grad * log(unless_unused(x, y).to(grad.scalar_type()));
                    }),
                wrt(other, saving(self, other), [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  return grad * x / unless_unused(x, y);
                }));
}
PULLBACK_ELEMENTWISE(xlogy, (const Scalar& other), (other)) {
  return record("XlogyBackward2", into(kXLogY, {self, other}),
                wrt(self, saving(self), [y = other.toDouble()](const Tensor& grad, const Tensor& x) {
                  return y <= 0 ? where(x == 0, 0, grad * std::log(y)) : grad * std::log(y);
                }));
}
Tensor xlogy(const Scalar& self, const Tensor& other) {
  PULLBACK_OP("xlogy", other);
  return record("XlogyBackward1", fresh(kXLogY, {self, other}),
                wrt(other, saving(other), [x = self.toDouble()](const Tensor& grad, const Tensor& y) {
                  return x == 0 ? flat(grad) : grad * x / y;
                }));
}

PULLBACK_ELEMENTWISE_OUT_OF_PLACE(logaddexp, (const Tensor& other), (other)) {
  return log_of_sum("LogaddexpBackward0", into, self, other, 1);
}
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(logaddexp2, (const Tensor& other), (other)) {
  return log_of_sum("Logaddexp2Backward0", into, self, other, ln2);
}

PULLBACK_ELEMENTWISE(logit, (std::optional<double> eps), (eps)) {
  const double low = eps && *eps >= 0 ? *eps : std::numeric_limits<double>::quiet_NaN();
  return record_slope("LogitBackward0", into(kLogit, {self, low, 1 - low}), self, kLogitSlope, {low, 1 - low});
}

#define SAFE_LOGARITHM \
  " Write `log(x.clamp_min(1e-12))`; for probabilities, use log_softmax, log_sigmoid or a loss that takes logits."
PULLBACK_OP_NOTES(("log", "log2", "log10", "log1p"), .traits = kSingular,
                  .nan = "The logarithm of a negative number is NaN." SAFE_LOGARITHM,
                  .infinity = "The logarithm of zero is -inf." SAFE_LOGARITHM,
                  .slope = "The slope of the logarithm is infinite at zero." SAFE_LOGARITHM);
PULLBACK_OP_NOTES(("sqrt", "rsqrt"), .traits = kSingular,
                  .nan =
                      "The root of a negative number is NaN, and rounding can make a variance or a squared distance "
                      "negative. Write `sqrt(x.clamp_min(1e-12))`.",
                  .slope = remedies::kRootAtZero);
PULLBACK_OP_NOTES(("rsqrt"), .infinity = remedies::kDivisionByZero);
PULLBACK_OP_NOTES(("hypot"), .slope = remedies::kRootAtZero);
PULLBACK_OP_NOTES(
    ("pow"), .traits = kSingular,
    .nan = "A negative number has no fractional power. Clamp the base, or write `x.sign() * x.abs().pow(p)`.",
    .slope = "A fractional or negative power has derivatives that are infinite at zero. Write `pow(x + 1e-12, p)`.");
PULLBACK_OP_NOTES(("exp", "exp2", "expm1"), .traits = kSingular, .infinity = remedies::kOverflow);
PULLBACK_OP_NOTES(("logit"), .traits = kSingular, .nan = remedies::kOutsideDomain,
                  .nan_of_infinities = remedies::kOutsideDomain, .slope = remedies::kEndsOfDomain);

}  // namespace pullback
