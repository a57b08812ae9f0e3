#pragma once

#include <cstdint>
#include <optional>

#include "pullback/kernels/internal/view.h"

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
};

/// `scale` times each term. The operands are float32 or float64, and dense with the same strides. `positive_weight` may
/// be absent, and is for `Logistic` alone.
void loss_terms(PointwiseLoss loss, const View& out, const View& x, const View& t, const View& positive_weight,
                double scale);

/// `scale * grad` times each term's derivative in `x`. `grad` may instead have a single element.
void loss_slopes(PointwiseLoss loss, const View& out, const View& grad, const View& x, const View& t,
                 const View& positive_weight, double scale);

// In the next three, `scores` is `[N, C]` or `[N, C, M]`, and `labels` is contiguous int64, `[N]` or `[N, M]`.

/// How many labels are not `ignored`. Waits for the device, and throws if one of them is no class.
int64_t count_labels(const View& labels, int64_t classes, std::optional<int64_t> ignored);

/// `out = -scores[label]`, and zero for an ignored label. `out` is contiguous.
void pick_labels(const View& out, const View& scores, const View& labels, int64_t ignored);

/// The transpose of `pick_labels`, divided by `divisor`. `scores` and `grad` are contiguous, and `grad` may instead
/// have a single element.
void place_at_labels(const View& scores, const View& grad, const View& labels, int64_t ignored, double divisor);

/// The negated log-likelihood `[N]` of the `labels` `[N, S]` given `log_probs` `[T, N, C]`, and, if `slopes` is
/// present, its derivative. `lengths` is `[2, N]`: the inputs', then the labels'. All are contiguous.
void ctc(const View& losses, const View& slopes, const View& log_probs, const View& labels, const View& lengths,
         int64_t blank);

}  // namespace pullback::kernels
