#pragma once

/// \file
/// Losses. Each is differentiable in its floating targets and weights too.

#include <cstdint>
#include <optional>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

namespace Reduction {
/// What a loss does with its terms: returns them, averages them or adds them.
enum Reduction { None, Mean, Sum };
}  // namespace Reduction

/// The negated log-probability of each target class: `[C]` with a 0-dimensional target, or `[N, C, ...]` with targets
/// `[N, ...]`. Targets equal to `ignore_index` count for nothing, and the mean divides by the others' total weight.
Tensor nll_loss_nd(const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight = {},
                   int64_t reduction = Reduction::Mean, int64_t ignore_index = -100);
/// The same, for inputs of one or two dimensions and of four.
PULLBACK_WITH_OUT(nll_loss, const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight = {},
                  int64_t reduction = Reduction::Mean, int64_t ignore_index = -100);
PULLBACK_WITH_OUT(nll_loss2d, const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight = {},
                  int64_t reduction = Reduction::Mean, int64_t ignore_index = -100);

/// `nll_loss_nd` of `log_softmax(self)`. A target of the input's own shape holds class probabilities.
Tensor cross_entropy_loss(const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight = {},
                          int64_t reduction = Reduction::Mean, int64_t ignore_index = -100,
                          double label_smoothing = 0.0);

/// Losses of `self - target`. They warn if the two shapes differ, which is nearly always a mistake.
PULLBACK_WITH_OUT(mse_loss, const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean);
Tensor l1_loss(const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean);
PULLBACK_WITH_OUT(smooth_l1_loss, const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean,
                  double beta = 1.0);
PULLBACK_WITH_OUT(huber_loss, const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean,
                  double delta = 1.0);

/// Of probabilities in [0, 1]. Each logarithm stops at -100.
PULLBACK_WITH_OUT(binary_cross_entropy, const Tensor& self, const Tensor& target,
                  const std::optional<Tensor>& weight = {}, int64_t reduction = Reduction::Mean);
/// Of logits. `pos_weight` multiplies the term of the positive class.
PULLBACK_WITH_OUT(binary_cross_entropy_with_logits, const Tensor& self, const Tensor& target,
                  const std::optional<Tensor>& weight = {}, const std::optional<Tensor>& pos_weight = {},
                  int64_t reduction = Reduction::Mean);

/// `target * (log(target) - self)`, where `self` holds log-probabilities, as `target` does if `log_target`.
Tensor kl_div(const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean, bool log_target = false);

/// Of Poisson rates, or their logarithms. `full` adds Stirling's approximation of `log(target!)`.
Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full, double eps,
                        int64_t reduction);

/// Margin losses whose targets are 1 or -1.
Tensor hinge_embedding_loss(const Tensor& self, const Tensor& target, double margin = 1.0,
                            int64_t reduction = Reduction::Mean);
Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin = 0.0,
                           int64_t reduction = Reduction::Mean);
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin = 0.0,
                             int64_t reduction = Reduction::Mean);
PULLBACK_WITH_OUT(soft_margin_loss, const Tensor& self, const Tensor& target, int64_t reduction = Reduction::Mean);

/// By how much `positive` fails to be `margin` nearer to `anchor` than `negative` is.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin = 1.0,
                           double p = 2, double eps = 1e-6, bool swap = false, int64_t reduction = Reduction::Mean);

/// Hinge losses of scores `[N, C]` or `[C]`: against one class each, or against lists of classes that end at a -1.
PULLBACK_WITH_OUT(multi_margin_loss, const Tensor& self, const Tensor& target, const Scalar& p = 1,
                  const Scalar& margin = 1, const std::optional<Tensor>& weight = {},
                  int64_t reduction = Reduction::Mean);
PULLBACK_WITH_OUT(multilabel_margin_loss, const Tensor& self, const Tensor& target,
                  int64_t reduction = Reduction::Mean);

/// Connectionist temporal classification of `[T, N, C]` or `[T, C]`. Targets are padded, `[N, S]`, or joined end to
/// end.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, IntArrayRef input_lengths, IntArrayRef target_lengths,
                int64_t blank = 0, int64_t reduction = Reduction::Mean, bool zero_infinity = false);
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank = 0, int64_t reduction = Reduction::Mean,
                bool zero_infinity = false);

}  // namespace pullback
#pragma GCC visibility pop
