#include <string>

#include "debug/op_kinds.h"
#include "debug/origin.h"

#include "pullback/core/internal/check.h"

namespace pullback::debug {
namespace {

bool is_logarithm(OpName op) { return op.is_among({"log", "log2", "log10", "log1p"}); }
bool is_division(OpName op) { return op.is_among({"div", "divide", "true_divide", "addcdiv", "reciprocal"}); }
bool is_inverse_trigonometric(OpName op) { return op.is_among({"acos", "asin", "atanh", "acosh", "logit"}); }

constexpr const char* kSafeLogarithm =
    "Write `log(x.clamp_min(1e-12))`; for probabilities, use log_softmax, log_sigmoid or a loss that takes logits.";

std::string for_nan_in_forward(OpName op, bool of_infinities) {
  if (is_logarithm(op) && !of_infinities)
    return message("The logarithm of a negative number is NaN. {}", kSafeLogarithm);
  if (op.is_among({"sqrt", "rsqrt"}) && !of_infinities)
    return "The root of a negative number is NaN, and rounding can make a variance or a squared distance negative. "
           "Write `sqrt(x.clamp_min(1e-12))`.";
  if (op.is_among({"pow"}) && !of_infinities)
    return "A negative number has no fractional power. Clamp the base, or write `x.sign() * x.abs().pow(p)`.";
  if (is_inverse_trigonometric(op)) return "The operand is outside the function's domain. Clamp it to just inside.";
  if (is_division(op))
    return of_infinities ? "Infinity divided by infinity is NaN."
                         : "0/0 is NaN. Add a small number to the denominator, as in `a / (b + 1e-8)`.";
  if (op.is_among({"softmax", "log_softmax", "softmin", "scaled_dot_product_attention"}) && of_infinities)
    return "The softmax of a row that is all -inf, or that holds +inf, is NaN. Leave each row of a mask one open "
           "position, or mask with a large finite number such as -1e9.";
  if (op.is_among({"mul", "multiply"}) && of_infinities)
    return "Zero times infinity is NaN. To mask values, use masked_fill or where in place of a product.";
  if (op.is_among({"add", "sub", "rsub", "subtract", "sum"}) && of_infinities) return "Infinity minus infinity is NaN.";
  if (op.is_among({"mean", "var", "std"}) && !of_infinities)
    return "A mean of no elements is NaN, and so is a variance of one. Check for an empty selection or a batch of one.";
  return "";
}

std::string for_infinity_in_forward(OpName op, ScalarType dtype) {
  if (op.is_among({"exp", "exp2", "expm1", "sinh", "cosh"}))
    return "The exponential overflowed. Subtract the maximum first, or use softmax, logsumexp or softplus, which do.";
  if (is_logarithm(op)) return message("The logarithm of zero is -inf. {}", kSafeLogarithm);
  if (is_division(op) || op.is_among({"rsqrt"}))
    return "This is a division by zero. Add a small number to the denominator, as in `a / (b + 1e-8)`.";
  if (dtype == kHalf && !op.is_among({"masked_fill", "where"}))
    return "float16 ends at 65504. Use bfloat16 or float32 for this value.";
  return "";
}

std::string for_backward(OpName op) {
  if (op.is_among({"sqrt", "rsqrt", "norm", "linalg_norm", "linalg_vector_norm", "std", "hypot", "cdist"}))
    return "The slope of a square root is infinite at zero. Write `sqrt(x + 1e-12)`, and for a length "
           "`sqrt((x * x).sum() + 1e-12)`.";
  if (op.is_among({"pow"}))
    return "A fractional or negative power has derivatives that are infinite at zero. Write `pow(x + 1e-12, p)`.";
  if (is_logarithm(op)) return message("The slope of the logarithm is infinite at zero. {}", kSafeLogarithm);
  if (is_division(op)) return "The denominator is zero or nearly so. Add a small number to it, as in `a / (b + 1e-8)`.";
  if (is_inverse_trigonometric(op))
    return "The slope is infinite at the ends of the domain. Clamp to just inside them.";
  return "";
}

}  // namespace

const char* const kMaskedTooLate =
    "The gradient that arrived there is zero, as it is behind `where` or a mask, but zero times an infinite or NaN "
    "slope is NaN. If so, mask the operand too: `where(ok, f(where(ok, x, 1)), y)`.";

std::string remedy_for(const Origin& origin) {
  const OpName op(origin.site.op);
  switch (origin.kind) {
    case OriginKind::Uninitialised:
      return "Anomaly mode fills such memory with NaN. Write every element, or use zeros.";
    case OriginKind::Data:
      return origin.is_nan ? "Check the data with isnan, or clean it with nan_to_num." : "";
    case OriginKind::Backward:
      return origin.causes.empty() ? for_backward(op) : "";
    case OriginKind::Forward:
      break;
  }
  if (op.is_optimizer_step())
    return "The optimizer's step spoiled these weights. Lower the learning rate or clip the gradients; the option "
           "stop_on_infinity finds where a gradient overflows.";
  return origin.is_nan ? for_nan_in_forward(op, !origin.causes.empty())
                       : for_infinity_in_forward(op, origin.geometry->dtype());
}

}  // namespace pullback::debug
