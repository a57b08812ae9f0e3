// Ops that choose each element from among their operands.

#include <limits>

#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/ops/comparison.h"
#include "remedies.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

constexpr double kNoBound = std::numeric_limits<double>::quiet_NaN();

// The part of `grad` that a functor gives to one operand, which is linear in `grad` and flat in the operands.
template <class... Tensors>
Tensor share(const kernels::Functor& functor, int which, const Tensor& grad, const Tensors&... operands) {
  return record("WhereBackward0", fresh(functor, {grad, operands..., which}),
                wrt(grad, saving(operands...), [&functor, which](const Tensor& outer, const Tensors&... operands) {
                  return share(functor, which, outer, operands...);
                }));
}

constexpr auto if_larger = [](const Tensor& grad, const Tensor& a, const Tensor& b) {
  return share(kLargerShare, 0, grad, a, b);
};

Tensor record_larger(const char* node, Tensor result, const Tensor& a, const Tensor& b) {
  return record(node, std::move(result), wrt(a, saving(a, b), if_larger), wrt(b, saving(b, a), if_larger));
}
Tensor record_smaller(const char* node, Tensor result, const Tensor& a, const Tensor& b) {
  return record(node, std::move(result), wrt(a, saving(b, a), if_larger), wrt(b, saving(a, b), if_larger));
}

void check_some_bound(bool given) {
  PULLBACK_CHECK(given, ValueError, "both bounds are absent. Give min, max or both.");
}

Tensor clamp_to_numbers(const char* node, Into into, const Tensor& self, const std::optional<Scalar>& min,
                        const std::optional<Scalar>& max) {
  check_some_bound(min || max);
  const ScalarType dtype = promoted_dtype({self, min.value_or(false), max.value_or(false)});
  for (const auto& bound : {min, max})
    if (bound) bound->check_fits(dtype);
  Tensor result = !max   ? into(kMaximum, {self, *min})
                  : !min ? into(kMinimum, {self, *max})
                         : into(kClamp, {self, *min, *max});
  return record_slope(node, std::move(result), self, kBetween,
                      {min ? min->toDouble() : kNoBound, max ? max->toDouble() : kNoBound});
}

void check_mask(const Tensor& mask) {
  PULLBACK_CHECK(mask.scalar_type() == kBool, TypeError, "the mask must be a bool tensor, not {}. Use `mask != 0`.",
                 mask);
}

constexpr auto where_true = [](const Tensor& grad, const Tensor& mask) { return where(mask, grad, 0); };
constexpr auto where_false = [](const Tensor& grad, const Tensor& mask) { return where(mask, 0, grad); };

Tensor choose(Into into, const Tensor& condition, Argument yes, Argument no) {
  const Tensor mask = condition.scalar_type() == kByte ? condition.to(kBool) : condition;
  check_mask(mask);
  if (any_complex(yes, no)) return ComplexForms::where(mask, yes, no);
  return record("WhereBackward0", into(kWhere, {mask, yes, no}), wrt(tensor_of(yes), saving(mask), where_true),
                wrt(tensor_of(no), saving(mask), where_false));
}

Tensor fill_masked(const char* node, Into into, const Tensor& self, const Tensor& mask, Argument value) {
  check_mask(mask);
  Tensor result = into(kWhere, {mask, value, self});
  return record(node, into.is_new() ? result.contiguous() : result, wrt(self, saving(mask), where_false),
                wrt(tensor_of(value), saving(mask), where_true));
}

double largest_of(ScalarType dtype) {
  if (isReducedFloatingType(dtype)) return dtype == kHalf ? 65504 : 0x1.fep127;
  return dtype == kFloat ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

}  // namespace

PULLBACK_ELEMENTWISE_OUT_OF_PLACE(maximum, (const Tensor& other), (other)) {
  return record_larger("MaximumBackward0", into(kMaximum, {self, other}), self, other);
}
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(minimum, (const Tensor& other), (other)) {
  return record_smaller("MinimumBackward0", into(kMinimum, {self, other}), self, other);
}
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(max, (const Tensor& other), (other)) { return maximum_into(into, self, other); }
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(min, (const Tensor& other), (other)) { return minimum_into(into, self, other); }
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(fmax, (const Tensor& other), (other)) {
  return record_larger("FmaxBackward0", into(kFmax, {self, other}), self, other);
}
PULLBACK_ELEMENTWISE_OUT_OF_PLACE(fmin, (const Tensor& other), (other)) {
  return record_smaller("FminBackward0", into(kFmin, {self, other}), self, other);
}

PULLBACK_ELEMENTWISE(clamp, (const std::optional<Scalar>& min, const std::optional<Scalar>& max), (min, max)) {
  return clamp_to_numbers("ClampBackward1", into, self, min, max);
}
PULLBACK_ELEMENTWISE(clamp, (const std::optional<Tensor>& min, const std::optional<Tensor>& max), (min, max)) {
  const Tensor &low = or_undefined(min), &high = or_undefined(max);
  check_some_bound(low.defined() || high.defined());
  if (!high.defined()) return record_larger("ClampBackward0", into(kMaximum, {self, low}), self, low);
  if (!low.defined()) return record_smaller("ClampBackward0", into(kMinimum, {self, high}), self, high);
  const auto term = [&](const Tensor& operand, int which) {
    return wrt(operand, saving(self, low, high), [which](const Tensor& grad, const auto&... operands) {
      return share(kClampShare, which, grad, operands...);
    });
  };
  return record("ClampBackward0", into(kClamp, {self, low, high}), term(self, 0), term(low, -1), term(high, 1));
}
PULLBACK_ALIAS(clip, clamp, (const std::optional<Scalar>& min, const std::optional<Scalar>& max), (min, max))
PULLBACK_ALIAS(clip, clamp, (const std::optional<Tensor>& min, const std::optional<Tensor>& max), (min, max))

PULLBACK_ELEMENTWISE_BINARY(clamp_min) {
  if (!other.tensor) return clamp_to_numbers("ClampMinBackward0", into, self, other.number, std::nullopt);
  return record_larger("ClampMinBackward1", into(kMaximum, {self, other}), self, *other.tensor);
}
PULLBACK_ELEMENTWISE_BINARY(clamp_max) {
  if (!other.tensor) return clamp_to_numbers("ClampMaxBackward0", into, self, std::nullopt, other.number);
  return record_smaller("ClampMaxBackward1", into(kMinimum, {self, other}), self, *other.tensor);
}

PULLBACK_ELEMENTWISE(heaviside, (const Tensor& values), (values)) {
  return record("HeavisideBackward0", into(kHeaviside, {self, values}), wrt(self, flat),
                wrt(values, saving(self), [](const Tensor& grad, const Tensor& x) { return where(x == 0, grad, 0); }));
}

PULLBACK_ELEMENTWISE(nan_to_num, (std::optional<double> nan, std::optional<double> high, std::optional<double> low),
                     (nan, high, low)) {
  if (!self.is_floating_point()) return into(kMul, {self, true});
  const double largest = largest_of(self.scalar_type());
  return record(
      "NanToNumBackward0", into(kNanToNum, {self, nan.value_or(0), high.value_or(largest), low.value_or(-largest)}),
      wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return where(isfinite(x), grad, 0); }));
}

Tensor where(const Tensor& condition, const Tensor& self, const Tensor& other) {
  PULLBACK_OP("where", or_cpu_scalar(condition), or_cpu_scalar(self), or_cpu_scalar(other));
  return choose(fresh, condition, self, other);
}
Tensor where(const Tensor& condition, const Tensor& self, const Scalar& other) {
  PULLBACK_OP("where", or_cpu_scalar(condition), or_cpu_scalar(self));
  return choose(fresh, condition, self, other);
}
Tensor where(const Tensor& condition, const Scalar& self, const Tensor& other) {
  PULLBACK_OP("where", or_cpu_scalar(condition), or_cpu_scalar(other));
  return choose(fresh, condition, self, other);
}
Tensor where(const Tensor& condition, const Scalar& self, const Scalar& other) {
  PULLBACK_OP("where", condition);
  return choose(fresh, condition, self, other);
}
Tensor& where_out(const Tensor& out, const Tensor& condition, const Tensor& self, const Tensor& other) {
  PULLBACK_FORWARD(to_out("where_out", choose, out, condition, self, other));
}
Tensor Tensor::where(const Tensor& condition, const Tensor& other) const {
  PULLBACK_FORWARD(pullback::where(condition, *this, other));
}
Tensor Tensor::where(const Tensor& condition, const Scalar& other) const {
  PULLBACK_FORWARD(pullback::where(condition, *this, other));
}

PULLBACK_ELEMENTWISE(masked_fill, (const Tensor& mask, const Scalar& value), (mask, value)) {
  return fill_masked("MaskedFillBackward0", into, self, mask, as_element_of(self, value));
}
PULLBACK_ELEMENTWISE(masked_fill, (const Tensor& mask, const Tensor& value), (mask, value)) {
  PULLBACK_CHECK(value.dim() == 0, ShapeError, "the value must have no dimensions, but it is {}. Use `where` for more.",
                 value);
  return fill_masked("MaskedFillBackward1", into, self, mask, value.to(self.scalar_type()));
}

PULLBACK_OP_NOTES(("where", "masked_fill"), .traits = kElementwise | kMasks,
                  .vanishing = "The mask bars every element that matters. Check whether it is the wrong way round.");
PULLBACK_OP_NOTES(("clamp", "clamp_min", "clamp_max", "clip"), .vanishing = remedies::kClamped);

}  // namespace pullback
