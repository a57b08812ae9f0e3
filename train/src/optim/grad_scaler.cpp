#include "pullback/train/optim/grad_scaler.h"

#include <algorithm>
#include <cfloat>
#include <unordered_set>

#include "pullback/engine/internal/op.h"

namespace pullback::optim {

GradScaler::GradScaler(const GradScalerOptions& options) : options_(options), scale_(options.init_scale()) {
  PULLBACK_OP("GradScaler");
  PULLBACK_CHECK(scale_ >= FLT_MIN && scale_ <= FLT_MAX, ValueError, "init_scale must be a positive float32, not {}.",
                 scale_);
  PULLBACK_CHECK(options.growth_factor() >= 1, ValueError, "growth_factor must be at least 1, not {}.",
                 options.growth_factor());
  PULLBACK_CHECK(options.backoff_factor() > 0 && options.backoff_factor() < 1, ValueError,
                 "backoff_factor must be between 0 and 1, not {}.", options.backoff_factor());
  PULLBACK_CHECK(options.growth_interval() > 0, ValueError, "growth_interval must be at least 1, not {}.",
                 options.growth_interval());
}

Tensor GradScaler::scale(const Tensor& loss) const {
  PULLBACK_OP("GradScaler::scale", loss);
  if (!options_.enabled()) return loss;
  return (isReducedFloatingType(loss.scalar_type()) ? loss.to(kFloat) : loss).mul(scale_);
}

GradScaler::Unscaled* GradScaler::find(const Optimizer& optimizer) {
  for (Unscaled& each : unscaled_)
    if (each.optimizer == &optimizer) return &each;
  return nullptr;
}

void GradScaler::unscale_(Optimizer& optimizer) {
  PULLBACK_OP("GradScaler::unscale_");
  if (!options_.enabled()) return;
  PULLBACK_CHECK(!find(optimizer), ValueError,
                 "this optimizer's gradients are already unscaled. Call update() at the end of each iteration.");
  std::vector<Tensor> gradients;
  std::unordered_set<const void*> seen;
  for (const OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const Tensor& parameter : group.params()) {
      if (!parameter.grad().defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
      PULLBACK_CHECK(
          parameter.scalar_type() != kHalf, TypeError,
          "the gradient of {} would vanish once unscaled. Keep the parameters in float32, and compute under an "
          "AutocastGuard.",
          parameter);
      gradients.push_back(parameter.grad());
    }
  }
  // All the work is queued before the host waits for any of it.
  const NoGradGuard no_grad;
  for (Tensor& gradient : gradients) gradient = gradient.mul_(1 / scale_).isfinite().all();
  const bool finite = std::all_of(gradients.begin(), gradients.end(), [](const Tensor& is) { return is.item<bool>(); });
  unscaled_.push_back({&optimizer, finite, false});
}

bool GradScaler::step(Optimizer& optimizer) {
  PULLBACK_OP("GradScaler::step");
  if (options_.enabled()) {
    if (!find(optimizer)) unscale_(optimizer);
    Unscaled& unscaled = *find(optimizer);
    PULLBACK_CHECK(!std::exchange(unscaled.stepped, true), ValueError,
                   "this optimizer has already stepped. Call update() at the end of each iteration.");
    if (!unscaled.finite) return false;
  }
  optimizer.step();
  return true;
}

void GradScaler::update() {
  PULLBACK_OP("GradScaler::update");
  if (!options_.enabled()) return;
  PULLBACK_CHECK(!unscaled_.empty(), ValueError,
                 "no gradient has been checked. Call the scaler's step(optimizer) first.");
  if (!std::all_of(unscaled_.begin(), unscaled_.end(), [](const Unscaled& each) { return each.finite; })) {
    scale_ = std::max<double>(scale_ * options_.backoff_factor(), FLT_MIN);
    good_steps_ = 0;
  } else if (++good_steps_ >= options_.growth_interval()) {
    if (scale_ * options_.growth_factor() <= FLT_MAX) scale_ *= options_.growth_factor();
    good_steps_ = 0;
  }
  unscaled_.clear();
}

serialize::Fields GradScaler::fields() { return {{"scale", scale_}, {"good_steps", good_steps_}}; }

}  // namespace pullback::optim
