// Losses with one term for each element and its target.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "losses/common.h"
#include "losses/inputs.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "value_checks.h"

namespace pullback {
namespace {

using kernels::PointwiseLoss;
using kernels::ReduceOp;
using OptionalTensor = std::optional<Tensor>;

/// An input and its target, in one shape and in the dtype that the loss computes in.
struct Compared {
  Compared(const Tensor& input, const Tensor& target) : x(autocast_up(input)), t(autocast_up(target)) {
    dtype = x.scalar_type() == t.scalar_type() ? x.scalar_type() : result_type(x, t);
    PULLBACK_CHECK(isFloatingType(dtype), TypeError,
                   "neither the input {} nor the target {} is floating. Convert the input with .to(kFloat).", x, t);
    x = in_dtype(x, compute_dtype(dtype)), t = in_dtype(t, compute_dtype(dtype));
    if (x.is_same_size(t)) return;
    const Dims sizes = broadcast_sizes(x.sizes(), t.sizes());
    if (t.numel() != 1 && checked_numel(sizes) != std::min(x.numel(), t.numel()))
      logging::warn_once(
          "the input {} and the target {} broadcast to {}, so elements are compared with several others. Give "
          "both the same shape.",
          input, target, sizes);
    x = x.expand(sizes), t = t.expand(sizes);
  }

  Tensor finish(const Tensor& terms, int64_t reduction) const {
    return in_dtype(reduce_terms(terms, reduction), dtype);
  }

  Tensor x, t;
  ScalarType dtype;
};

/// The values of `operand`, which broadcasts to the dense tensor `like`, with its strides.
Tensor laid_out_like(const Tensor& operand, const Tensor& like) {
  if (!operand.defined() || operand.geometry().same_strides(like.geometry())) return operand;
  const NoGradGuard no_grad;
  return allocate_like(like).copy_(operand);
}

/// Runs the kernel: for the terms, or for their slopes if `grad` is defined.
Tensor evaluate(PointwiseLoss loss, double scale, const Tensor& grad, const Tensor& x, const Tensor& t,
                const Tensor& positive_weight) {
  Tensor out = allocate_like(x);
  const Tensor input = laid_out_like(x, out), target = laid_out_like(t, out),
               weight = laid_out_like(positive_weight, out);
  if (grad.defined())
    kernels::loss_slopes(loss, raw(out), raw(grad.numel() == 1 ? grad : laid_out_like(grad, out)), raw(input),
                         raw(target), raw(weight), scale);
  else
    kernels::loss_terms(loss, raw(out), raw(input), raw(target), raw(weight), scale);
  return out;
}

/// The differentiable twin of the kernel's slopes.
Tensor slope_in_input(PointwiseLoss loss, const Tensor& x, const Tensor& t, const Tensor& positive_weight) {
  if (loss.kind == PointwiseLoss::Huber) return x.sub(t).clamp(-loss.delta, loss.delta);
  if (loss.kind == PointwiseLoss::Binary) return x.sub(t).div(x.mul(1 - x).clamp_min(1e-12));
  return x.sigmoid().mul(1 - t).sub(x.neg().sigmoid().mul(positive_weight.defined() ? t.mul(positive_weight) : t));
}

Tensor slope_in_target(PointwiseLoss loss, const Tensor& x, const Tensor& t, const Tensor& positive_weight) {
  if (loss.kind == PointwiseLoss::Huber) return slope_in_input(loss, t, x, {});
  if (loss.kind == PointwiseLoss::Binary) return x.logit().clamp(-100, 100).neg();
  if (!positive_weight.defined()) return x.neg();
  return log_sigmoid(x.neg()).sub(log_sigmoid(x).mul(positive_weight));
}

/// `scale` times a fused loss.
Tensor fused_loss(const char* name, PointwiseLoss loss, double scale, const Compared& pair, int64_t reduction,
                  const Tensor& positive_weight = {}) {
  const double divisor = divisor_of(reduction, pair.x.numel()), factor = scale / divisor;
  Tensor out = evaluate(loss, scale, {}, pair.x, pair.t, positive_weight);
  if (reduction != Reduction::None) out = ReducedDims(out).fold(ReduceOp::Sum, out, out.scalar_type(), {divisor});
  const auto operands = saving(pair.x, pair.t, positive_weight);
  return record(name, std::move(out),
                wrt(pair.x, operands,
                    [=](const Tensor& grad, const Tensor& x, const Tensor& t, const Tensor& weight) {
                      if (!GradMode::is_enabled()) return evaluate(loss, factor, grad, x, t, weight);
                      return slope_in_input(loss, x, t, weight).mul(grad.mul(factor));
                    }),
                wrt(pair.t, operands,
                    [=](const Tensor& grad, const Tensor& x, const Tensor& t, const Tensor& weight) {
                      if (!GradMode::is_enabled() && loss.kind == PointwiseLoss::Huber)
                        return evaluate(loss, factor, grad, t, x, weight);
                      return slope_in_target(loss, x, t, weight).mul(grad.mul(factor));
                    }),
                wrt(positive_weight, saving(pair.x, pair.t), [=](const Tensor& grad, const Tensor& x, const Tensor& t) {
                  return log_sigmoid(x).mul(t).mul(grad.mul(-factor));
                }));
}

/// The mean or the sum of the errors' squares or magnitudes.
Tensor error_loss(const char* name, ReduceOp fold, const Compared& pair, int64_t reduction) {
  const Tensor error = pair.x.sub(pair.t);
  const bool squared = fold == ReduceOp::SquareSum;
  if (reduction == Reduction::None) return in_dtype(squared ? error.square() : error.abs(), pair.dtype);
  const double divisor = divisor_of(reduction, error.numel());
  const auto formula = [squared, divisor](const Tensor& grad, const Tensor& error) {
    return squared ? error.mul(grad.div(divisor / 2)) : error.sign().mul(grad.div(divisor));
  };
  Tensor out = ReducedDims(error).fold(fold, error, error.scalar_type(), {divisor});
  return in_dtype(record(name, std::move(out), wrt(error, saving(error), formula)), pair.dtype);
}

Compared same_shaped(const Tensor& input, const Tensor& target) {
  check_floating(input);
  PULLBACK_CHECK(
      input.is_same_size(target), ShapeError,
      "the target {} must have the shape of the input {}. Use .view_as(input) if only a dimension of size 1 differs.",
      target, input);
  return {input, target};
}

/// The target in the input's shape, if it fits that once the dimensions of size 1 are left out of both.
Tensor ignoring_unit_dims(const Tensor& input, const Tensor& target) {
  if (input.is_same_size(target)) return target;
  const Tensor x = input.detach().squeeze(), t = target.squeeze();
  return broadcasts_to(t.sizes(), x.sizes()) ? t.expand(x.sizes()).reshape(input.sizes()) : target;
}

/// A factor of each term, in the dtype that the loss computes in.
Tensor term_weight(const OptionalTensor& weight, const Compared& pair, const char* role) {
  const Tensor& given = or_undefined(weight);
  PULLBACK_CHECK(!given.defined() || broadcasts_to(given.sizes(), pair.x.sizes()), ShapeError,
                 "the {} {} does not broadcast to the input {}. Give it the input's last dimensions.", role, given,
                 pair.x);
  return in_dtype(given, pair.x.scalar_type());
}

Tensor binary_loss(const char* name, PointwiseLoss::Kind kind, const Compared& pair, const OptionalTensor& weight,
                   const OptionalTensor& pos_weight, int64_t reduction) {
  const Tensor factor = term_weight(weight, pair, "weight"), positive = term_weight(pos_weight, pair, "pos_weight");
  if (!factor.defined()) return in_dtype(fused_loss(name, {kind}, 1, pair, reduction, positive), pair.dtype);
  return pair.finish(fused_loss(name, {kind}, 1, pair, Reduction::None, positive).mul(factor), reduction);
}

void check_probabilities(const Tensor& values, const char* role, const char* remedy) {
  if (values.numel() == 0) return;
  const ReducedDims all(values);
  for (const ReduceOp extreme : {ReduceOp::Min, ReduceOp::Max})
    check_within(all.fold(extreme, values, kDouble), 0, 1, [=](double bad) {
      fail<ValueError>("the {} holds {}, which is not a probability. {}", role, bad, remedy);
    });
}

}  // namespace

Tensor mse_loss(const Tensor& self, const Tensor& target, int64_t reduction) {
  PULLBACK_OP("mse_loss", self, target);
  return error_loss("MseLossBackward0", ReduceOp::SquareSum, {self, target}, reduction);
}

Tensor l1_loss(const Tensor& self, const Tensor& target, int64_t reduction) {
  PULLBACK_OP("l1_loss", self, target);
  return error_loss(reduction == Reduction::Sum ? "SumBackward0" : "MeanBackward0", ReduceOp::AbsSum, {self, target},
                    reduction);
}

Tensor smooth_l1_loss(const Tensor& self, const Tensor& target, int64_t reduction, double beta) {
  PULLBACK_OP("smooth_l1_loss", self, target);
  PULLBACK_CHECK(beta >= 0, ValueError, "beta is {}. Pass zero or more.", beta);
  if (beta == 0) return l1_loss(self, target, reduction);
  const Compared pair(self, target);
  return in_dtype(fused_loss("SmoothL1LossBackward0", {PointwiseLoss::Huber, beta}, 1 / beta, pair, reduction),
                  pair.dtype);
}

Tensor huber_loss(const Tensor& self, const Tensor& target, int64_t reduction, double delta) {
  PULLBACK_OP("huber_loss", self, target);
  PULLBACK_CHECK(delta > 0, ValueError, "delta is {}. Pass a positive number.", delta);
  const Compared pair(self, target);
  return in_dtype(fused_loss("HuberLossBackward0", {PointwiseLoss::Huber, delta}, 1, pair, reduction), pair.dtype);
}

Tensor binary_cross_entropy(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction) {
  PULLBACK_OP("binary_cross_entropy", self, target, weight);
  const Compared pair = same_shaped(self, ignoring_unit_dims(self, target));
  check_probabilities(pair.x, "input", "For logits, use binary_cross_entropy_with_logits.");
  check_probabilities(pair.t, "target", "Pass targets from 0 to 1.");
  return binary_loss("BinaryCrossEntropyBackward0", PointwiseLoss::Binary, pair, weight, {}, reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                                        const OptionalTensor& pos_weight, int64_t reduction) {
  PULLBACK_OP("binary_cross_entropy_with_logits", self, target, weight, pos_weight);
  loss_input::expect_logits(self, std::nullopt);
  return binary_loss("BinaryCrossEntropyWithLogitsBackward0", PointwiseLoss::Logistic, same_shaped(self, target),
                     weight, pos_weight, reduction);
}

Tensor kl_div(const Tensor& self, const Tensor& target, int64_t reduction, bool log_target) {
  PULLBACK_OP("kl_div", self, target);
  loss_input::expect_log_probabilities(self);
  const Compared pair(self, target);
  const Tensor &x = pair.x, &t = pair.t;
  if (!log_target) return pair.finish(t.xlogy(t).sub(t.mul(where_weighted(x, t))), reduction);
  const Tensor weights = t.exp();
  return pair.finish(weights.mul(where_weighted(t, weights).sub(where_weighted(x, weights))), reduction);
}

Tensor poisson_nll_loss(const Tensor& input, const Tensor& target, bool log_input, bool full, double eps,
                        int64_t reduction) {
  PULLBACK_OP("poisson_nll_loss", input, target);
  const Compared pair(input, target);
  const Tensor &x = pair.x, &t = pair.t;
  const Tensor terms = log_input ? x.exp().sub(t.mul(x)) : x.sub(t.mul(x.add(eps).log()));
  if (!full) return pair.finish(terms, reduction);
  const Tensor small = t.le(1), count = t.masked_fill(small, 1);
  const Tensor stirling = count.add(0.5).mul(count.log()).sub(count).add(std::log(2 * std::numbers::pi) / 2);
  return pair.finish(terms.add(stirling.masked_fill(small, 0)), reduction);
}

Tensor soft_margin_loss(const Tensor& self, const Tensor& target, int64_t reduction) {
  PULLBACK_OP("soft_margin_loss", self, target);
  const Compared pair(self, target);
  return pair.finish(log_sigmoid(pair.x.mul(pair.t)).neg(), reduction);
}

Tensor hinge_embedding_loss(const Tensor& self, const Tensor& target, double margin, int64_t reduction) {
  PULLBACK_OP("hinge_embedding_loss", self, target);
  const Compared pair(self, target);
  const Tensor &x = pair.x, &t = pair.t;
  return pair.finish(x.masked_fill(t.eq(-1), 0).add((margin - x).clamp_min(0).masked_fill(t.eq(1), 0)), reduction);
}

}  // namespace pullback
