#include "pullback/train/optim/grad_scaler.h"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "gradient_lists.h"
#include "optim/checks.h"
#include "pullback/engine/internal/mistakes.h"

namespace pullback::optim {
namespace {

double largest_of(ScalarType dtype) { return dtype == kDouble ? DBL_MAX : dtype == kFloat ? FLT_MAX : 0x1.fep127; }

// The search for the first scale skips steps too, but ends before the scale falls below one.
void check_skips(int64_t in_a_row, double scale) {
  constexpr int64_t kMaxSkips = 24, kMaxSkipsAtAnyScale = 200;
  if (in_a_row < (scale < 1 ? kMaxSkips : kMaxSkipsAtAnyScale)) return;
  mistakes::warn(mistakes::Mistake::SkippedSteps,
                 message("the last {} steps were all skipped, and the scale has fallen to {:.3g}, so the gradients are "
                         "infinite or NaN for some other reason than the scale. Check that zero_grad() is called; "
                         "PULLBACK_ANOMALY=1 finds where they are made.",
                         in_a_row, scale));
}

}  // namespace

// The gradients that have been unscaled since the last update. One is scaled again only if a scaled loss has since gone
// backward and the gradient has been written.
struct GradScaler::Gradients {
  struct Record {
    Tensor gradient;
    int64_t version = -1, backwards = -1;
  };

  std::unordered_map<const void*, Record> unscaled;
  std::atomic<int64_t> backwards = 0;
  int64_t skips_in_a_row = 0;
};

GradScaler::GradScaler(const GradScalerOptions& options)
    : options_(options), scale_(options.init_scale()), gradients_(std::make_shared<Gradients>()) {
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
  Tensor scaled = (isReducedFloatingType(loss.scalar_type()) ? loss.to(kFloat) : loss).mul(scale_);
  mistakes::note_scaled(scaled, scale_);
  if (scaled.requires_grad())
    scaled.register_hook([weak = std::weak_ptr(gradients_)](const Tensor&) {
      if (const auto gradients = weak.lock()) ++gradients->backwards;
    });
  return scaled;
}

GradScaler::Unscaled* GradScaler::find(const Optimizer& optimizer) {
  for (Unscaled& each : unscaled_)
    if (each.optimizer == &optimizer) return &each;
  return nullptr;
}

std::vector<Tensor> GradScaler::unscale(Optimizer& optimizer) {
  const std::vector<Trained> trained = trained_by(optimizer);
  for (const Trained& each : trained)
    PULLBACK_CHECK(
        each.parameter.scalar_type() != kHalf, TypeError,
        "the gradient of {} would vanish once unscaled. Keep the parameters in float32, and compute under an "
        "AutocastGuard.",
        each.parameter);
  const int64_t backwards = gradients_->backwards;
  std::vector<Tensor> all, changed;
  std::vector<Gradients::Record*> records;
  std::unordered_set<const void*> seen;
  for (const Trained& each : trained) {
    if (each.gradient.numel() == 0 || !seen.insert(each.gradient.unsafeGetTensorImpl()).second) continue;
    all.push_back(each.gradient);
    Gradients::Record& record = gradients_->unscaled[each.gradient.unsafeGetTensorImpl()];
    if (record.version == each.gradient._version() || record.backwards == backwards) continue;
    changed.push_back(each.gradient), records.push_back(&record);
  }
  // Measured first, so that a fault which the wait throws leaves them as they were. A scale below one makes them
  // larger.
  const std::vector<double> largest = norm_of_each(all, INFINITY);
  bool finite = true;
  for (size_t i = 0; i < all.size(); ++i)
    finite = finite && largest[i] / std::min(scale_, 1.0) <= largest_of(all[i].scalar_type());
  unscaled_.reserve(unscaled_.size() + 1);
  scale_each(changed, 1 / scale_);
  for (size_t i = 0; i < changed.size(); ++i) *records[i] = {changed[i], changed[i]._version(), backwards};
  unscaled_.push_back({&optimizer, finite, false});
  return changed;
}

void GradScaler::scale_back(const std::vector<Tensor>& gradients) {
  scale_each(gradients, scale_);
  for (const Tensor& gradient : gradients) gradients_->unscaled.erase(gradient.unsafeGetTensorImpl());
}

void GradScaler::unscale_(Optimizer& optimizer) {
  PULLBACK_OP("GradScaler::unscale_");
  if (!options_.enabled()) return;
  PULLBACK_CHECK(!find(optimizer), ValueError,
                 "this optimizer's gradients are already unscaled. Call update() at the end of each iteration.");
  unscale(optimizer);
}

bool GradScaler::step(Optimizer& optimizer) {
  PULLBACK_OP("GradScaler::step");
  if (!options_.enabled()) return optimizer.step(), true;
  const bool unscales = !find(optimizer);
  const std::vector<Tensor> changed = unscales ? unscale(optimizer) : std::vector<Tensor>();
  Unscaled& unscaled = *find(optimizer);
  PULLBACK_CHECK(!unscaled.stepped, ValueError,
                 "this optimizer has already stepped. Call update() at the end of each iteration.");
  try {
    if (unscaled.finite) optimizer.step();
  } catch (...) {
    if (unscales) unscaled_.pop_back();
    scale_back(changed);
    throw;
  }
  unscaled.stepped = true;
  return unscaled.finite;
}

void GradScaler::update() {
  PULLBACK_OP("GradScaler::update");
  if (!options_.enabled()) return;
  PULLBACK_CHECK(!unscaled_.empty(), ValueError,
                 "no gradient has been checked. Call the scaler's step(optimizer) first.");
  const bool skipped =
      !std::all_of(unscaled_.begin(), unscaled_.end(), [](const Unscaled& each) { return each.finite; });
  if (skipped) {
    scale_ = std::max<double>(scale_ * options_.backoff_factor(), FLT_MIN);
    good_steps_ = 0;
  } else if (++good_steps_ >= options_.growth_interval()) {
    if (scale_ * options_.growth_factor() <= FLT_MAX) scale_ *= options_.growth_factor();
    good_steps_ = 0;
  }
  unscaled_.clear();
  gradients_->unscaled.clear();
  gradients_->skips_in_a_row = skipped ? gradients_->skips_in_a_row + 1 : 0;
  check_skips(gradients_->skips_in_a_row, scale_);
}

serialize::Fields GradScaler::fields() { return {{"scale", scale_}, {"good_steps", good_steps_}}; }

}  // namespace pullback::optim
