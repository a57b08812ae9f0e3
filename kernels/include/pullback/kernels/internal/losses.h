#pragma once

#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// A loss with one term for each element `x` and its target `t`.
struct PointwiseLoss {
  enum Kind {
    Huber,     ///< Half of `(x - t)^2` within `delta` of the target, and a straight line beyond.
    Logistic,  ///< Cross-entropy of a logit.
    Binary,    ///< Cross-entropy of a probability, with logarithms that stop at -100.
  };
  Kind kind;
  double delta = 0;

  bool operator==(const PointwiseLoss&) const = default;
};

/// `scale` times each term. The operands are float32 or float64, and dense with the same strides. `positive_weight` may
/// be absent, and is for `Logistic` alone.
extern Kernel<void(PointwiseLoss loss, Out out, In x, In t, In positive_weight, double scale)> loss_terms;

/// `scale * grad` times each term's derivative in `x`. `grad` may instead have a single element.
extern Kernel<void(PointwiseLoss loss, Out out, In grad, In x, In t, In positive_weight, double scale)> loss_slopes;

// In the next three, `scores` is `[N, C]` or `[N, C, M]`, and `labels` is contiguous int64, `[N]` or `[N, M]`.

/// How many labels are not `ignored`. Waits for the device, and throws if one of them is no class.
extern Kernel<int64_t(In labels, int64_t classes, std::optional<int64_t> ignored)> count_labels;

/// `out = -scores[label]`, and zero for an ignored label. `out` is contiguous.
extern Kernel<void(Out out, In scores, In labels, int64_t ignored)> pick_labels;

/// The transpose of `pick_labels`. `scores` and `grad` are contiguous, and `grad` may instead
/// have a single element.
extern Kernel<void(Out scores, In grad, In labels, int64_t ignored)> place_at_labels;

// Cross-entropy without a tensor of log-probabilities. `logits` is `[N, C]`, not empty, and has a `stored_dtype`, as
// has its gradient. The rest have the dtype in which that computes, and all are contiguous.

/// Each row's loss, which is zero for an ignored label. `statistics`, `[2, N]`, receives each row's highest logit, and
/// the logarithm of the sum of its exponentials below that.
extern Kernel<void(Out losses, Out statistics, In logits, In labels, int64_t ignored)> cross_entropy;

/// A row whose label is ignored, or whose `grad` is zero, gets zeros even if it holds NaN.
extern Kernel<void(Out out, In grad, In statistics, In logits, In labels, int64_t ignored)> cross_entropy_backward;

/// The negated log-likelihood `[N]` of the `labels` `[N, S]` given `log_probs` `[T, N, C]`, and, if `slopes` is
/// present, its derivative. `lengths` is `[2, N]`: the inputs', then the labels'. All are contiguous.
extern Kernel<void(Out losses, Out slopes, In log_probs, In labels, In lengths, int64_t blank)> ctc;

}  // namespace pullback::kernels
#pragma GCC visibility pop
