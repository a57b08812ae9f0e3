// Sums, products and quotients.

#include "pullback/ops/arithmetic.h"

#include "autocast.h"
#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "remedies.h"
#include "value_checks.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

// `factor`, as a number that leaves the operands' dtype as it is.
Scalar checked_factor(const char* name, const Scalar& factor, ArrayRef<Argument> operands) {
  const ScalarType dtype = promoted_dtype(operands);
  if (isFloatingType(dtype)) return factor;
  PULLBACK_CHECK(!factor.isFloatingPoint(), TypeError,
                 "{} is {}, but the operands are {}. Pass an integer, or convert them with .to(kFloat).", name, factor,
                 dtype);
  return dtype == kBool ? Scalar(factor.toBool()) : factor;
}

bool is_integer_one(const Scalar& alpha) { return !alpha.isFloatingPoint() && alpha.unchecked<int64_t>() == 1; }

Tensor sum_of(Into into, Argument a, Argument b, const Scalar& alpha) {
  return is_integer_one(alpha) ? into(kAdd, {a, b}) : into(kAddScaled, {a, b, checked_factor("alpha", alpha, {a, b})});
}

Tensor difference_of(Into into, Argument a, Argument b, const Scalar& alpha) {
  PULLBACK_CHECK(a.dtype() != kBool && b.dtype() != kBool, TypeError,
                 "bools cannot be subtracted. Use `~mask` to invert a mask and `^` to compare two, or convert first.");
  return is_integer_one(alpha) ? into(kSub, {a, b}) : sum_of(into, a, b, -alpha);
}

// The gradient of `scale * a / b` with respect to `b`, whose square may be out of range.
Tensor by_divisor(const Tensor& grad, const Tensor& quotient, const Tensor& b, double scale) {
  return product(grad, quotient / b, -scale);
}

Tensor number_over(const Scalar& number, const Tensor& self) {
  PULLBACK_OP("div", self);
  if (any_complex(number, self)) return ComplexForms::div(number, self);
  return record("DivBackward0", fresh(kDiv, {number, self}),
                wrt(self, saving(self),
                    [number](const Tensor& grad, const Tensor& x) { return by_divisor(grad, number / x, x, 1); }));
}

void check_divisor(Argument dividend, Argument divisor) {
  if (isDifferentiableType(promoted_dtype({dividend, divisor}))) return;
  const auto refuse = [](int64_t) {
    fail<ValueError>("an integer is divided by 0. Mask such divisors, or convert with .to(kFloat).");
  };
  if (divisor.tensor) return check_integers_within(divisor.tensor->eq(0).sum(), 0, 0, refuse);
  if (divisor.number.equal(0)) refuse(0);
}

Tensor rounded_quotient(Into into, const kernels::Functor& functor, const Tensor& self, Argument other) {
  check_divisor(self, other);
  return record(other.tensor ? "DivBackward2" : "DivBackward3", into(functor, {self, other}), wrt(self, flat),
                wrt(tensor_of(other), flat));
}

const kernels::Functor& rounding_functor(std::string_view mode) {
  PULLBACK_CHECK(mode == "floor" || mode == "trunc", ValueError,
                 "the rounding mode is \"{}\". Use \"floor\", \"trunc\" or nullopt.", mode);
  return mode == "floor" ? kFloorDiv : kTruncDiv;
}

// What is left of `a` after taking away `quotient(a, b)` times `b`.
Tensor rest_of_division(const char* node, Into into, const kernels::Functor& rest, const kernels::Functor& quotient,
                        Argument a, Argument b) {
  check_divisor(a, b);
  return record(node, into(rest, {a, b}), wrt(tensor_of(a), unchanged),
                wrt(tensor_of(b), saving(tensor_of(a), tensor_of(b)),
                    [&quotient, number = a.number](const Tensor& grad, const Tensor& a, const Tensor& b) {
                      return product(grad, fresh(quotient, {a.defined() ? Argument(a) : Argument(number), b}), -1);
                    }));
}

}  // namespace

PULLBACK_ELEMENTWISE(add, (const Tensor& other, const Scalar& alpha), (other, alpha)) {
  if (is_integer_one(alpha))
    return record("AddBackward0", into(kAdd, {self, other}), wrt(self, unchanged), wrt(other, unchanged));
  return record("AddBackward0", sum_of(into, self, other, alpha), wrt(self, unchanged), wrt(other, times(alpha)));
}
PULLBACK_ELEMENTWISE(add, (const Scalar& other, const Scalar& alpha), (other, alpha)) {
  return record("AddBackward1", sum_of(into, self, other, alpha), wrt(self, unchanged));
}

PULLBACK_ELEMENTWISE(sub, (const Tensor& other, const Scalar& alpha), (other, alpha)) {
  return record("SubBackward0", difference_of(into, self, other, alpha), wrt(self, unchanged),
                wrt(other, times(-alpha)));
}
PULLBACK_ELEMENTWISE(sub, (const Scalar& other, const Scalar& alpha), (other, alpha)) {
  return record("SubBackward1", difference_of(into, self, other, alpha), wrt(self, unchanged));
}
PULLBACK_ALIAS(subtract, sub, (const Tensor& other, const Scalar& alpha), (other, alpha))
PULLBACK_ALIAS(subtract, sub, (const Scalar& other, const Scalar& alpha), (other, alpha))

Tensor rsub(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  PULLBACK_OP("rsub", or_cpu_scalar(self), or_cpu_scalar(other));
  if (any_complex(self, other, alpha)) return ComplexForms::sub(other, self, alpha);
  return record("RsubBackward0", difference_of(fresh, other, self, alpha), wrt(self, times(-alpha)),
                wrt(other, unchanged));
}
Tensor rsub(const Tensor& self, const Scalar& other, const Scalar& alpha) {
  PULLBACK_OP("rsub", self);
  if (any_complex(self, other, alpha)) return ComplexForms::sub(other, self, alpha);
  return record("RsubBackward1", difference_of(fresh, other, self, alpha), wrt(self, times(-alpha)));
}

PULLBACK_ELEMENTWISE(mul, (const Tensor& other), (other)) {
  const auto by_other = [](const Tensor& grad, const Tensor& other) { return mul(grad, other); };
  return record("MulBackward0", into(kMul, {self, other}), wrt(self, saving(other), by_other),
                wrt(other, saving(self), by_other));
}
PULLBACK_ELEMENTWISE(mul, (const Scalar& other), (other)) {
  return record("MulBackward1", into(kMul, {self, other}), wrt(self, times(other)));
}
PULLBACK_BINARY_ALIAS(multiply, mul)

PULLBACK_ELEMENTWISE(div, (const Tensor& other), (other)) {
  return record("DivBackward0", into(kDiv, {self, other}),
                wrt(self, saving(other), [](const Tensor& grad, const Tensor& b) { return grad / b; }),
                wrt(other, saving(self, other), [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                  return by_divisor(grad, a / b, b, 1);
                }));
}
PULLBACK_ELEMENTWISE(div, (const Scalar& other), (other)) {
  return record("DivBackward1", into(kDiv, {self, other}),
                wrt(self, [other](const Tensor& grad) { return grad / other; }));
}
PULLBACK_BINARY_ALIAS(divide, div)
PULLBACK_BINARY_ALIAS(true_divide, div)

PULLBACK_ELEMENTWISE(div, (const Tensor& other, std::optional<std::string_view> mode), (other, mode)) {
  return mode ? rounded_quotient(into, rounding_functor(*mode), self, other) : div_into(into, self, other);
}
PULLBACK_ELEMENTWISE(div, (const Scalar& other, std::optional<std::string_view> mode), (other, mode)) {
  return mode ? rounded_quotient(into, rounding_functor(*mode), self, other) : div_into(into, self, other);
}
PULLBACK_ELEMENTWISE_BINARY(floor_divide) { return rounded_quotient(into, kFloorDiv, self, other); }

PULLBACK_ELEMENTWISE_BINARY(remainder) {
  return rest_of_division(other.tensor ? "RemainderBackward1" : "RemainderBackward0", into, kRemainder, kFloorDiv, self,
                          other);
}
Tensor remainder(const Scalar& self, const Tensor& other) {
  PULLBACK_OP("remainder", other);
  return rest_of_division("RemainderBackward1", fresh, kRemainder, kFloorDiv, self, other);
}
PULLBACK_ELEMENTWISE_BINARY(fmod) {
  return rest_of_division(other.tensor ? "FmodBackward1" : "FmodBackward0", into, kFmod, kTruncDiv, self, other);
}

PULLBACK_ELEMENTWISE(neg, (), ()) {
  PULLBACK_CHECK(self.scalar_type() != kBool, TypeError, "a bool tensor cannot be negated. Use `~mask` to invert it.");
  return record("NegBackward0", into(kNeg, {self}), wrt(self, [](const Tensor& grad) { return -grad; }));
}
PULLBACK_ALIAS(negative, neg, (), ())

PULLBACK_ELEMENTWISE(reciprocal, (), ()) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, reciprocal, self);
  return record(
      "ReciprocalBackward0", into(kDiv, {1, self}),
      wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return product(grad, y, y, -1); }));
}

PULLBACK_ELEMENTWISE(addcmul, (const Tensor& a, const Tensor& b, const Scalar& value), (a, b, value)) {
  const auto by_other = [scale = value.toDouble()](const Tensor& grad, const Tensor& other) {
    return product(grad, other, scale);
  };
  return record("AddcmulBackward0", into(kAddProduct, {self, a, b, checked_factor("value", value, {self, a, b})}),
                wrt(self, unchanged), wrt(a, saving(b), by_other), wrt(b, saving(a), by_other));
}

PULLBACK_ELEMENTWISE(addcdiv, (const Tensor& a, const Tensor& b, const Scalar& value), (a, b, value)) {
  if (!a.is_floating_point()) require_floating(b);
  const double scale = value.toDouble();
  return record("AddcdivBackward0", into(kAddQuotient, {self, a, b, value}), wrt(self, unchanged),
                wrt(a, saving(b), [scale](const Tensor& grad, const Tensor& b) { return grad / b * scale; }),
                wrt(b, saving(a, b), [scale](const Tensor& grad, const Tensor& a, const Tensor& b) {
                  return by_divisor(grad, a / b, b, scale);
                }));
}

PULLBACK_ELEMENTWISE(lerp, (const Tensor& end, const Scalar& weight), (end, weight)) {
  require_floating(self), require_floating(end);
  return record("LerpBackward0", into(kLerp, {self, end, weight}), wrt(self, times(1 - weight.toDouble())),
                wrt(end, times(weight)));
}
PULLBACK_ELEMENTWISE(lerp, (const Tensor& end, const Tensor& weight), (end, weight)) {
  require_floating(self), require_floating(end), require_floating(weight);
  return record("LerpBackward1", into(kLerp, {self, end, weight}),
                wrt(self, saving(weight), [](const Tensor& grad, const Tensor& w) { return grad * (1 - w); }),
                wrt(end, saving(weight), [](const Tensor& grad, const Tensor& w) { return grad * w; }),
                wrt(weight, saving(self, end),
                    [](const Tensor& grad, const Tensor& start, const Tensor& end) { return grad * (end - start); }));
}

PULLBACK_DEFINE_OPERATOR(+, add, add(b, a))
PULLBACK_DEFINE_OPERATOR(-, sub, rsub(b, a))
PULLBACK_DEFINE_OPERATOR(*, mul, mul(b, a))
PULLBACK_DEFINE_OPERATOR(/, div, number_over(a, b))
PULLBACK_DEFINE_OPERATOR(%, remainder, remainder(a, b))

Tensor Tensor::operator-() const { PULLBACK_FORWARD(pullback::neg(*this)); }
Tensor& Tensor::operator+=(const Tensor& other) const { PULLBACK_FORWARD(pullback::add_(*this, other)); }
Tensor& Tensor::operator+=(const Scalar& other) const { PULLBACK_FORWARD(pullback::add_(*this, other)); }
Tensor& Tensor::operator-=(const Tensor& other) const { PULLBACK_FORWARD(pullback::sub_(*this, other)); }
Tensor& Tensor::operator-=(const Scalar& other) const { PULLBACK_FORWARD(pullback::sub_(*this, other)); }
Tensor& Tensor::operator*=(const Tensor& other) const { PULLBACK_FORWARD(pullback::mul_(*this, other)); }
Tensor& Tensor::operator*=(const Scalar& other) const { PULLBACK_FORWARD(pullback::mul_(*this, other)); }
Tensor& Tensor::operator/=(const Tensor& other) const { PULLBACK_FORWARD(pullback::div_(*this, other)); }
Tensor& Tensor::operator/=(const Scalar& other) const { PULLBACK_FORWARD(pullback::div_(*this, other)); }

PULLBACK_OP_NOTES(("div", "divide", "true_divide", "addcdiv", "reciprocal"), .traits = kSingular,
                  .nan = "0/0 is NaN. Add a small number to the denominator, as in `a / (b + 1e-8)`.",
                  .nan_of_infinities = "Infinity divided by infinity is NaN.", .infinity = remedies::kDivisionByZero,
                  .slope = "The denominator is zero or nearly so. Add a small number to it, as in `a / (b + 1e-8)`.");
PULLBACK_OP_NOTES(("fmod", "remainder"), .traits = kSingular);
PULLBACK_OP_NOTES(
    ("mul", "multiply"),
    .nan_of_infinities = "Zero times infinity is NaN. To mask values, use masked_fill or where in place of a product.");
PULLBACK_OP_NOTES(("add", "sub", "rsub", "subtract"), .traits = kElementwise,
                  .nan_of_infinities = remedies::kOppositeInfinities);

}  // namespace pullback
