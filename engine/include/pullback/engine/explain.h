#pragma once

#include <iosfwd>
#include <string>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
/// Answers to "why is this NaN?" and "why is there no gradient?". They know most about what ran in anomaly mode.
namespace pullback {

/// Where the NaNs in `tensor`, or else its infinities, were first made, with the operands' values there and a remedy.
std::string explain_nan(const Tensor& tensor);

/// Why a tensor has no gradient, or one of zeros.
struct GradExplanation {
  enum class Cause {
    None,                     ///< It has one.
    NotALeaf,                 ///< An op made it, and `retain_grad` was not called.
    RequiresGradOff,          ///< It does not require grad.
    Detached,                 ///< `detach` cut the history.
    Data,                     ///< `data` cut the history.
    NoGrad,                   ///< An op ran under `NoGradGuard` or `InferenceMode`.
    IntegerResult,            ///< An op on the way gave integers or bools.
    NoCreateGraph,            ///< The way leads through a gradient that was computed without `create_graph`.
    Unused,                   ///< The loss does not depend on it.
    FunctionReturnedNothing,  ///< A backward formula on the way returned an undefined gradient.
    BackwardNotRun,           ///< No backward has reached it yet.
    Cleared,                  ///< It had one, and `zero_grad` or an assignment took it away.
    Vanished,                 ///< It has one, which is zero, or which one op shrank more than a millionfold.
  };

  Cause cause = Cause::None;
  CallSite site;     ///< The op and the line that caused it, where they are known.
  std::string text;  ///< The cause, its line and a remedy, as one paragraph.
};

/// Why `loss.backward()` has left, or would leave, `tensor.grad()` undefined or zero.
GradExplanation explain_grad(const Tensor& loss, const Tensor& tensor);
/// Why `tensor.grad()` is undefined or zero, as far as the tensor alone can tell.
GradExplanation explain_grad(const Tensor& tensor);

std::ostream& operator<<(std::ostream& stream, const GradExplanation& explanation);

}  // namespace pullback
#pragma GCC visibility pop
