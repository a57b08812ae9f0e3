// Losses that rank pairs, triplets and classes.
#include <cmath>

#include "losses/common.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/sorting.h"
#include "pullback/ops/spatial.h"

namespace pullback {
namespace {

void check_same_rank(const Tensor& a, const Tensor& b, const Tensor& c) {
  PULLBACK_CHECK(
      a.dim() == b.dim() && a.dim() == c.dim(), ShapeError,
      "the operands {}, {} and {} must have the same number of dimensions. Squeeze or unsqueeze the odd one.", a, b, c);
}

/// The scores as `[N, C]`.
Tensor class_scores(const Tensor& self) {
  check_floating(self);
  PULLBACK_CHECK(self.dim() <= 2 && (self.dim() == 0 || self.size(-1) > 0), ShapeError,
                 "the input {} must be [C] or [N, C], with at least one class. Flatten its other dimensions.", self);
  return autocast_up(self.dim() == 2 ? self : self.reshape({1, -1}));
}

}  // namespace

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
                           int64_t reduction) {
  PULLBACK_OP("margin_ranking_loss", input1, input2, target);
  check_same_rank(input1, input2, target);
  const Tensor lead = autocast_up(input1).sub(autocast_up(input2)).mul(target);
  return reduce_terms((margin - lead).clamp_min(0), reduction);
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
                             int64_t reduction) {
  PULLBACK_OP("cosine_embedding_loss", input1, input2, target);
  PULLBACK_CHECK(target.dim() <= 1 && input1.dim() == target.dim() + 1 && input2.dim() == input1.dim(), ShapeError,
                 "the inputs {} and {} do not fit the target {}. Pass [N, D] with [N], or [D] with a single number.",
                 input1, input2, target);
  const Tensor a = autocast_up(input1), b = autocast_up(input2);
  // The squares of 16-bit inputs, and the product of two squared norms, leave the range long before the cosine does.
  const ScalarType dtype =
      a.is_floating_point() || b.is_floating_point() ? result_type(a, b) : get_default_dtype_as_scalartype();
  const Tensor x = in_dtype(a, compute_dtype(dtype)), y = in_dtype(b, compute_dtype(dtype));
  const auto length = [](const Tensor& rows) { return rows.square().sum(-1).add(1e-12).sqrt(); };
  const Tensor cosine = x.mul(y).sum(-1).div(length(x).mul(length(y)));
  const Tensor apart = cosine.sub(margin).clamp_min(0).where(target.eq(-1), 0);
  return in_dtype(reduce_terms((1 - cosine).where(target.eq(1), apart), reduction), dtype);
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin,
                           double p, double eps, bool swap, int64_t reduction) {
  PULLBACK_OP("triplet_margin_loss", anchor, positive, negative);
  check_same_rank(anchor, positive, negative);
  Tensor away = pairwise_distance(anchor, negative, p, eps);
  if (swap) away = away.minimum(pairwise_distance(positive, negative, p, eps));
  return reduce_terms(pairwise_distance(anchor, positive, p, eps).sub(away).add(margin).clamp_min(0), reduction);
}

Tensor multi_margin_loss(const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin,
                         const std::optional<Tensor>& weight, int64_t reduction) {
  PULLBACK_OP("multi_margin_loss", self, target, weight);
  PULLBACK_CHECK(p.equal(1) || p.equal(2), ValueError, "p is {}. Pass 1 or 2.", p);
  const Tensor scores = class_scores(self), weights = widened(weight);
  const int64_t samples = scores.size(0), classes = scores.size(1);
  PULLBACK_CHECK(target.dim() <= 1 && target.numel() == samples, ShapeError,
                 "the target {} does not fit the input {}. Give one class number for each sample.", target, self);
  check_class_weights(weights, scores, classes);
  const Tensor labels = as_labels(target).view({samples, 1});
  check_classes(labels, classes, std::nullopt);

  const Tensor excess = scores.sub(scores.gather(1, labels)).add(margin).relu().scatter(1, labels, 0);
  Tensor terms = (p.equal(2) ? excess.square() : excess).mean(1);
  if (weights.defined()) terms = terms.mul(weights.index_select(0, labels.view(samples)));
  return reduce_terms(terms.view(target.sizes()), reduction);
}

Tensor multilabel_margin_loss(const Tensor& self, const Tensor& target, int64_t reduction) {
  PULLBACK_OP("multilabel_margin_loss", self, target);
  const Tensor scores = class_scores(self);
  const int64_t classes = scores.size(1);
  PULLBACK_CHECK(target.is_same_size(self), ShapeError,
                 "the target {} must have the shape of the input {}. Pad each list of classes with -1.", target, self);
  const Tensor lists = as_labels(target).view(scores.sizes());
  check_classes(lists, classes, -1);

  const Tensor listed = lists.lt(0).cumsum(1).eq(0), labels = lists.clamp_min(0);
  const Tensor is_label = zeros_like(lists).scatter_add(1, labels, listed.to(kLong)).gt(0);
  const int64_t longest = func::across_examples(listed.any(0).sum()).max().item<int64_t>();
  // A class that is not listed pays its lead over each threshold below it. Sorted, those are a prefix, so no pairs are
  // formed. The difference of the two sums needs float64.
  const Tensor x = scores.to(kDouble), picked = x.gather(1, labels.narrow(1, 0, longest));
  const Tensor thresholds = std::get<0>(picked.sub(1).where(listed.narrow(1, 0, longest), INFINITY).sort(1));
  const Tensor counts = searchsorted(thresholds, x).masked_fill_(is_label, 0);
  const Tensor leads = x.mul(counts).sub(constant_pad_nd(thresholds.cumsum(1), {1, 0}).gather(1, counts));
  const Tensor totals = leads.where(counts.gt(0), 0).sum(1).masked_fill(thresholds.isnan().any(1), NAN);
  const Tensor terms = totals.div(classes).to(scores.scalar_type());
  return reduce_terms(self.dim() == 2 ? terms : terms.view(IntArrayRef()), reduction);
}

}  // namespace pullback
