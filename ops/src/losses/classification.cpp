// Negative log-likelihood and cross-entropy.
#include <optional>

#include "autocast.h"
#include "losses/common.h"
#include "losses/inputs.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/check_indices.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/losses.h"

namespace pullback {
namespace {

using OptionalTensor = std::optional<Tensor>;

/// How scores are picked at labels: one for each, or their sum, or that over a count of labels.
struct Picking {
  int64_t ignored;
  bool sums = false;
};

/// `total / count`, rounded once to `dtype`. The count stays a tensor, so that the host need not read it.
Tensor divided(const Tensor& total, const Tensor& count, ScalarType dtype) {
  Tensor out = allocate_like(total, dtype);
  kernels::map(functors::kDiv, kDouble, raw(out), {{&raw(total), {}}, {&raw(count), {}}});
  return out;
}

Tensor negated_picks(const Tensor& scores, const Tensor& labels, Picking picking, const Tensor& count = {});

/// The transpose of `negated_picks`, so each is the other's gradient.
Tensor placed(const Tensor& grad, const Tensor& labels, IntArrayRef sizes, Picking picking, const Tensor& count = {}) {
  Tensor out = allocate(sizes, grad.scalar_type(), grad.device());
  const Tensor share = count.defined() ? divided(grad, count, grad.scalar_type()) : grad.contiguous();
  kernels::place_at_labels(raw(out), raw(share), raw(labels), picking.ignored);
  return record(
      "NllLossBackwardBackward0", std::move(out),
      wrt(grad, saving(labels, count), [picking](const Tensor& grad, const Tensor& labels, const Tensor& count) {
        return negated_picks(grad, labels, picking, count);
      }));
}

/// `scores` is `[N, C]` or `[N, C, M]`, and `labels` have been checked.
Tensor negated_picks(const Tensor& scores, const Tensor& labels, Picking picking, const Tensor& count) {
  const ScalarType dtype = scores.scalar_type();
  Tensor out = allocate(labels.sizes(), dtype, scores.device());
  kernels::pick_labels(raw(out), raw(scores), raw(labels), picking.ignored);
  if (picking.sums) out = ReducedDims(out).fold(kernels::ReduceOp::Sum, out, count.defined() ? kDouble : dtype);
  if (count.defined()) out = divided(out, count, dtype);
  const auto formula = [picking, input = raw(scores).geometry](const Tensor& grad, const Tensor& labels,
                                                               const Tensor& count) {
    return placed(grad, labels, input->sizes(), picking, count);
  };
  return record(scores.dim() == 2 ? "NllLossBackward0" : "NllLoss2DBackward0", std::move(out),
                wrt(scores, saving(labels, count), formula));
}

/// The differentiable twin of the backward kernel.
Tensor composite_gradient(const Tensor& grad, const Tensor& logits, const Tensor& labels, int64_t ignored) {
  const Tensor scales = grad.masked_fill(labels.eq(ignored), 0).unsqueeze(1);
  const Tensor wide = in_dtype(logits, grad.scalar_type());
  const Tensor unused = scales.eq(0).logical_and(wide.amax(1, true).isfinite().logical_not_());
  const Tensor expected = wide.masked_fill(unused, 0).softmax(1).mul(scales);
  return in_dtype(expected.add(placed(grad, labels, logits.sizes(), {ignored})), logits.scalar_type());
}

/// Each row's cross-entropy, in float32 or float64, with no tensor of the logits' size but their gradient.
Tensor fused_cross_entropy(const Tensor& given, const Tensor& labels, int64_t ignored) {
  const Tensor logits = in_dtype(given, kernels::stored_dtype(given.scalar_type(), given.device())).contiguous();
  const ScalarType dtype = compute_dtype(logits.scalar_type());
  Tensor out = allocate(labels.sizes(), dtype, logits.device());
  const Tensor statistics = allocate({2, labels.numel()}, dtype, logits.device());
  kernels::cross_entropy(raw(out), raw(statistics), raw(logits), raw(labels), ignored);
  const auto formula = [ignored](const Tensor& grad, const Tensor& logits, const Tensor& labels,
                                 const Tensor& statistics) {
    if (GradMode::is_enabled()) return composite_gradient(grad, logits, labels, ignored);
    const Tensor dense = logits.contiguous();
    Tensor result = allocate_like(dense);
    kernels::cross_entropy_backward(raw(result), raw(grad.contiguous()), raw(statistics), raw(dense), raw(labels),
                                    ignored);
    return result;
  };
  return record("NllLossBackward0", std::move(out), wrt(logits, saving(logits, labels, statistics), formula));
}

bool fuses(const Tensor& logits, double smoothing) {
  // Short rows are quicker side by side, as softmax takes them. Every device chooses alike, so sim has the CPU's bits.
  constexpr int64_t kMinClasses = 128;
  return logits.dim() == 2 && smoothing == 0 && logits.numel() > 0 && logits.size(1) >= kMinClasses;
}

int64_t class_dim(const Tensor& scores) {
  check_floating(scores);
  PULLBACK_CHECK(scores.dim() > 0, ShapeError, "the input {} has no classes. Pass [C], [N, C] or [N, C, ...].", scores);
  return scores.dim() == 1 ? 0 : 1;
}

/// A sequence model gives its classes last, and then the scores are what must change.
std::string remedy_for_labels(const Tensor& scores, const Tensor& target, IntArrayRef expected) {
  if (scores.dim() > 2 && scores.sizes().slice(0, scores.dim() - 1) == target.sizes())
    return "The classes must be dimension 1, and seem to be last. Pass `input.flatten(0, -2)` and `target.flatten()`, "
           "or `input.movedim(-1, 1)`.";
  if (scores.dim() > 2 && target.dim() == 1 && scores.numel() == target.numel() * scores.size(-1))
    return "The classes must be dimension 1, and seem to be last. Pass `input.flatten(0, -2)`.";
  if (scores.dim() == 2 && target.dim() == 1 && scores.size(1) == target.numel())
    return "The input seems to be [classes, samples]. Pass `input.t()`.";
  return message("Give one class number for each sample, in the shape {}.", expected);
}

/// Checks a target of class numbers against its scores.
Tensor labels_for(const Tensor& scores, const Tensor& target) {
  Dims expected = scores.sizes();
  expected.erase_at(class_dim(scores));
  const bool single = scores.dim() == 1 && target.dim() == 1 && target.numel() == 1;
  PULLBACK_CHECK(expected == target.sizes() || single, ShapeError, "the target {} does not fit the input {}. {}",
                 target, scores, remedy_for_labels(scores, target, expected));
  return as_labels(single ? target.view(IntArrayRef()) : target);
}

/// The scores as `[N, C]` or `[N, C, M]`.
Tensor as_batch(const Tensor& scores) {
  return scores.dim() == 1 ? scores.unsqueeze(0) : scores.dim() > 3 ? scores.flatten(2) : scores;
}

/// Class weights as a view that broadcasts against `batch`.
Tensor along_classes(const Tensor& weight, const Tensor& batch) {
  return batch.dim() == 3 ? weight.unsqueeze(1) : weight;
}

/// Labels that are known to be classes. An accelerator's host waits neither for the verdict nor for the count.
struct CheckedLabels {
  CheckedLabels(const Tensor& given, int64_t classes, int64_t ignored, int64_t reduction)
      : labels(allocate_like(given)) {
    check_reduction(reduction);
    if (classes == 0) check_classes(given, classes, ignored);
    const Tensor counted = allocate(IntArrayRef(), kLong, given.device());
    kernels::check_labels(raw(labels), raw(counted), raw(given), classes, ignored);
    if (reduction == Reduction::Mean) count = counted;
  }

  Tensor labels;
  Tensor count;  ///< Of those that are not ignored, if their terms are averaged.
};

/// Reduces one term for each label, which has been multiplied by its class's weight in `shares` if there are those.
Tensor reduce_label_terms(const Tensor& terms, const Tensor& shares, const CheckedLabels& checked, int64_t reduction) {
  if (reduction == Reduction::None) return terms;
  // The sum of 16-bit terms may overflow where their mean does not.
  const ScalarType wide = compute_dtype(terms.scalar_type());
  const Tensor total = terms.sum(wide);
  const Tensor share = shares.defined() && reduction == Reduction::Mean ? shares.sum(wide) : checked.count;
  return in_dtype(share.defined() ? total.div(share) : total, terms.scalar_type());
}

/// The weight of each label's class, and zero for an ignored one.
Tensor shares_of(const Tensor& weight, const Tensor& scores, const Tensor& labels, int64_t ignored) {
  if (!weight.defined()) return weight;
  return negated_picks(along_classes(weight, scores).expand(scores.sizes()), labels, {ignored}).neg();
}

Tensor logit_loss(const Tensor& logits, const Tensor& labels, const Tensor& weight, int64_t reduction,
                  int64_t ignored) {
  const ScalarType dtype = autocast::or_float32(std::nullopt, logits).value_or(logits.scalar_type());
  check_class_weights(weight, logits, logits.size(1), dtype);
  const CheckedLabels checked(labels, logits.size(1), ignored, reduction);
  const Tensor terms = fused_cross_entropy(logits, checked.labels, ignored);
  const Tensor shares = shares_of(weight, logits, checked.labels, ignored);
  return in_dtype(reduce_label_terms(shares.defined() ? terms.mul(shares) : terms, shares, checked, reduction), dtype);
}

Tensor label_loss(const Tensor& log_probs, const Tensor& given_labels, const Tensor& weight, int64_t reduction,
                  int64_t ignored, double smoothing) {
  const Tensor scores = as_batch(log_probs);
  const int64_t classes = scores.size(1);
  check_class_weights(weight, log_probs, classes);
  const CheckedLabels checked(given_labels, classes, ignored, reduction);
  const Tensor& labels = checked.labels;
  if (!weight.defined() && smoothing == 0)
    return negated_picks(scores, labels, {ignored, reduction != Reduction::None}, checked.count);

  const Tensor shares = shares_of(weight, scores, labels, ignored);
  Tensor terms = negated_picks(scores, labels, {ignored});
  if (shares.defined()) terms = terms.mul(shares);
  if (smoothing > 0) {
    const Tensor totals = (weight.defined() ? scores.mul(along_classes(weight, scores)) : scores).sum(1);
    terms = terms.mul(1 - smoothing)
                .sub(totals.reshape(labels.sizes()).masked_fill(labels.eq(ignored), 0),
                     smoothing / static_cast<double>(classes));
  }
  return reduce_label_terms(terms, shares, checked, reduction);
}

Tensor probability_loss(const Tensor& log_probs, const Tensor& target, const Tensor& weight, int64_t reduction,
                        double smoothing) {
  const int64_t dim = class_dim(log_probs), classes = log_probs.size(dim);
  check_class_weights(weight, log_probs, classes);
  Tensor shares = smoothing > 0 ? target.mul(1 - smoothing).add(smoothing / static_cast<double>(classes)) : target;
  if (weight.defined()) {
    Dims sizes(log_probs.dim() - dim, 1);
    sizes[0] = classes;
    shares = shares.mul(weight.view(sizes));
  }
  return reduce_terms(where_weighted(log_probs, shares).mul(shares).sum(dim).neg(), reduction);
}

}  // namespace

Tensor nll_loss_nd(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction,
                   int64_t ignore_index) {
  PULLBACK_OP("nll_loss", self, target, weight);
  const Tensor labels = labels_for(self, target);
  loss_input::expect_log_probabilities(self);
  return label_loss(autocast_up(self), labels, widened(weight), reduction, ignore_index, 0);
}

Tensor nll_loss(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction,
                int64_t ignore_index) {
  PULLBACK_OP("nll_loss", self, target, weight);
  PULLBACK_CHECK(self.dim() <= 2, ShapeError,
                 "the input {} must be [C] or [N, C]. Use nll_loss_nd for more dimensions.", self);
  return nll_loss_nd(self, target, weight, reduction, ignore_index);
}

Tensor nll_loss2d(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction,
                  int64_t ignore_index) {
  PULLBACK_OP("nll_loss2d", self, target, weight);
  PULLBACK_CHECK(self.dim() == 4, ShapeError, "the input {} must be [N, C, H, W]. Use nll_loss_nd for other shapes.",
                 self);
  return nll_loss_nd(self, target, weight, reduction, ignore_index);
}

Tensor cross_entropy_loss(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction,
                          int64_t ignore_index, double label_smoothing) {
  PULLBACK_OP("cross_entropy", self, target, weight);
  PULLBACK_CHECK(label_smoothing >= 0 && label_smoothing <= 1, ValueError,
                 "label_smoothing is {}. Pass a fraction from 0 to 1.", label_smoothing);
  const int64_t dim = class_dim(self);
  loss_input::expect_logits(self, dim);
  if (!target.is_floating_point() || !target.is_same_size(self)) {
    const Tensor labels = labels_for(self, target);
    if (fuses(self, label_smoothing)) return logit_loss(self, labels, widened(weight), reduction, ignore_index);
    return label_loss(self.log_softmax(dim), labels, widened(weight), reduction, ignore_index, label_smoothing);
  }
  PULLBACK_CHECK(
      ignore_index < 0, ValueError,
      "ignore_index is {}, but the target {} holds probabilities. Pass class numbers, or leave ignore_index out.",
      ignore_index, target);
  return probability_loss(self.log_softmax(dim), autocast_up(target), widened(weight), reduction, label_smoothing);
}

}  // namespace pullback
