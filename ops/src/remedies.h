#pragma once

/// What anomaly mode advises for hazards that ops of several families share.
namespace pullback::remedies {

inline constexpr char kRootAtZero[] =
    "The slope of a square root is infinite at zero. Write `sqrt(x + 1e-12)`, and for a length `sqrt((x * x).sum() + "
    "1e-12)`.";
inline constexpr char kDivisionByZero[] =
    "This is a division by zero. Add a small number to the denominator, as in `a / (b + 1e-8)`.";
inline constexpr char kOverflow[] =
    "The exponential overflowed. Subtract the maximum first, or use softmax, logsumexp or softplus, which do.";
inline constexpr char kOutsideDomain[] = "The operand is outside the function's domain. Clamp it to just inside.";
inline constexpr char kEndsOfDomain[] = "The slope is infinite at the ends of the domain. Clamp to just inside them.";
inline constexpr char kOppositeInfinities[] = "Infinity minus infinity is NaN.";
inline constexpr char kTooFewElements[] =
    "A mean of no elements is NaN, and so is a variance of one. Check for an empty selection or a batch of one.";
inline constexpr char kClosedRow[] =
    "The softmax of a row that is all -inf, or that holds +inf, is NaN. Leave each row of a mask one open position, or "
    "mask with a large finite number such as -1e4, which float16 holds too.";
inline constexpr char kStepFunction[] =
    "Its slope is zero everywhere. To pass the gradient straight through, write `x + (f(x) - x).detach()`.";
inline constexpr char kSaturated[] =
    "It is saturated: its operand is far from zero, where it is flat. Scale or normalise the operand; before a loss, "
    "pass the logits to one that takes them.";
inline constexpr char kClamped[] =
    "Every element is outside its bounds, where it is flat. Widen them, or use a smooth bound such as tanh or "
    "softplus.";

}  // namespace pullback::remedies
