#include "pullback/train/optim/schedules.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <numbers>
#include <optional>

#include "optim/checks.h"
#include "optim/scheduled_rates.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/io/archive.h"

namespace pullback::optim {
namespace {

using Rate = std::function<double(unsigned, double)>;

double warmup_factor(unsigned step, unsigned warmup_steps) {
  return step < warmup_steps ? (step + 1.0) / warmup_steps : 1;
}

Rate scaled_rate(std::function<double(unsigned)> factor) {
  PULLBACK_CHECK(factor, ValueError, "the function that gives the factor is empty.");
  return [factor = std::move(factor)](unsigned step, double first) { return first * factor(step); };
}

Rate warmup_rate(unsigned warmup_steps) {
  check_length("warmup_steps", warmup_steps, 0);
  return [=](unsigned step, double first) { return first * warmup_factor(step, warmup_steps); };
}

Rate cosine_rate(unsigned total_steps, double eta_min, unsigned warmup_steps) {
  check_length("warmup_steps", warmup_steps, 0);
  check_length("total_steps", total_steps, 1);
  check_not_negative("eta_min", eta_min);
  PULLBACK_CHECK(warmup_steps < total_steps, ValueError, "warmup_steps, {}, must be below total_steps, {}.",
                 warmup_steps, total_steps);
  return [=](unsigned step, double first) {
    if (step < warmup_steps) return first * warmup_factor(step, warmup_steps);
    const double progress = std::min(1.0, static_cast<double>(step - warmup_steps) / (total_steps - warmup_steps));
    return eta_min + (first - eta_min) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  };
}

Rate exponential_rate(double gamma) {
  check_not_negative("gamma", gamma);
  return [=](unsigned step, double first) { return first * std::pow(gamma, step); };
}

Rate multi_step_rate(std::vector<int64_t> milestones, double gamma) {
  check_not_negative("gamma", gamma);
  std::ranges::sort(milestones);
  PULLBACK_CHECK(milestones.empty() || milestones[0] >= 0, ValueError, "a milestone must be zero or more, not {}.",
                 milestones[0]);
  return [=](unsigned step, double first) {
    return first * std::pow(gamma, std::ranges::upper_bound(milestones, int64_t{step}) - milestones.begin());
  };
}

Rate linear_rate(double start, double end, unsigned steps) {
  check_not_negative("start_factor", start);
  check_not_negative("end_factor", end);
  check_length("total_iters", steps, 1);
  return [=](unsigned step, double first) { return first * std::lerp(start, end, std::min(1.0, 1.0 * step / steps)); };
}

Rate restarting_rate(unsigned first_period, unsigned growth, double eta_min) {
  check_length("T_0", first_period, 1);
  check_length("T_mult", growth, 1);
  check_not_negative("eta_min", eta_min);
  return [=](uint64_t step, double first) {
    uint64_t period = first_period;
    if (growth == 1) step %= period;
    for (; step >= period; period *= growth) step -= period;
    if (step == 0) return first;
    return eta_min + (first - eta_min) *
                         (1 + std::cos(std::numbers::pi * static_cast<double>(step) / static_cast<double>(period))) / 2;
  };
}

double checked(double rate, unsigned steps) {
  PULLBACK_CHECK(std::isfinite(rate), ValueError, "the schedule gave a rate of {} after {} steps.", rate, steps);
  return rate;
}

// The user's function, with its results checked.
auto checked(const Rate& rate) {
  return [&rate](unsigned steps, double first) { return checked(rate(steps, first), steps); };
}

}  // namespace

LRScheduler::~LRScheduler() { capturing::note_end_of(this); }

void LRScheduler::step() {
  PULLBACK_OP("LRScheduler::step");
  PULLBACK_CHECK(!is_withdrawn_, ValueError, "this schedule is a stage of a SequentialLR. Step that instead.");
  std::optional<capturing::RepeatedStep> repeated;
  if (capturing::is_recording()) repeated.emplace(this, TensorList(), "", [this](TensorList) { step(); });
  set_lrs(get_lrs());
  ++step_count_;
}

std::vector<double> LRScheduler::get_current_lrs() const { return current_rates(optimizer_); }

void LRScheduler::set_lrs(const std::vector<double>& rates) {
  std::vector<OptimizerParamGroup>& groups = optimizer_.param_groups();
  PULLBACK_CHECK(rates.size() == groups.size(), ValueError, "the schedule gave {} rates for {} groups of parameters.",
                 rates.size(), groups.size());
  for (const double rate : rates) checked(rate, step_count_);
  for (size_t i = 0; i < rates.size(); ++i) groups[i].options().set_lr(rates[i]);
}

serialize::Fields LRScheduler::fields() { return {{"step_count", step_count_}}; }

Rate LRScheduler::closed_form() const { return {}; }
void LRScheduler::withdraw() const { is_withdrawn_ = true; }

void LRScheduler::save(serialize::OutputArchive& archive) const {
  Stateful::save(archive);
  ScheduledRates::of(optimizer_).save(optimizer_, archive);
}

void LRScheduler::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  const SavedRates saved(archive);
  Stateful::load(archive);
  ScheduledRates::of(optimizer_).resume(optimizer_, saved);
}

StepLR::StepLR(Optimizer& optimizer, unsigned step_size, double gamma)
    : LRScheduler(optimizer), step_size_(step_size), gamma_(gamma) {
  PULLBACK_OP("StepLR");
  check_length("step_size", step_size, 1);
  check_not_negative("gamma", gamma);
}

std::vector<double> StepLR::get_lrs() {
  std::vector<double> rates = get_current_lrs();
  if (step_count_ == 0 || step_count_ % step_size_ != 0) return rates;
  ScheduledRates::of(optimizer_).scale_those_at_zero(rates, gamma_);
  for (double& rate : rates) rate *= gamma_;
  return rates;
}

Rate StepLR::closed_form() const {
  return [size = step_size_, gamma = gamma_](unsigned step, double first) {
    return first * std::pow(gamma, step == 0 ? 0 : (step - 1) / size);
  };
}

ClosedFormLR::ClosedFormLR(Optimizer& optimizer, Rate rate) : LRScheduler(optimizer), rate_(std::move(rate)) {
  PULLBACK_OP("ClosedFormLR");
  PULLBACK_CHECK(rate_, ValueError, "the function that gives the rate is empty.");
  std::vector<double> rates = get_current_lrs();
  curve_ = ScheduledRates::of(optimizer).add_curve(rates, checked(rate_));
  set_lrs(rates);
}

ClosedFormLR::ClosedFormLR(const ClosedFormLR&) = default;
ClosedFormLR::~ClosedFormLR() = default;

std::vector<double> ClosedFormLR::get_lrs() {
  std::vector<double> rates = get_current_lrs();
  ScheduledRates::of(optimizer_).advance(rates, *curve_, checked(rate_), step_count_ + 1);
  return rates;
}

serialize::Fields ClosedFormLR::fields() { return {{"step_count", step_count_}, {"base_lrs", curve_->first}}; }

Rate ClosedFormLR::closed_form() const { return rate_; }

void ClosedFormLR::withdraw() const {
  LRScheduler::withdraw();
  ScheduledRates::of(optimizer_).remove_curve(optimizer_, *curve_);
}

void ClosedFormLR::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  const SavedRates saved(archive);
  unsigned steps = 0;
  Curve loaded;
  archive.read({{"step_count", steps}, {"base_lrs", loaded.first}});
  for (const double first : loaded.first) loaded.now.push_back(checked(rate_)(steps, first));
  Stateful::load(archive);
  curve_->now = std::move(loaded.now);
  curve_->is_fresh = false;
  ScheduledRates::of(optimizer_).resume(optimizer_, saved, curve_.get());
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(unsigned)> factor)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("LambdaLR"), scaled_rate(std::move(factor)))) {}

WarmupLR::WarmupLR(Optimizer& optimizer, unsigned warmup_steps)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("WarmupLR"), warmup_rate(warmup_steps))) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, unsigned total_steps, double eta_min, unsigned warmup_steps)
    : ClosedFormLR(optimizer,
                   (PULLBACK_CONSTRUCTING("CosineAnnealingLR"), cosine_rate(total_steps, eta_min, warmup_steps))) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("ExponentialLR"), exponential_rate(gamma))) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, double gamma)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("MultiStepLR"), multi_step_rate(std::move(milestones), gamma))) {}

LinearLR::LinearLR(Optimizer& optimizer, double start_factor, double end_factor, unsigned total_iters)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("LinearLR"), linear_rate(start_factor, end_factor, total_iters))) {
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, unsigned T_0, unsigned T_mult,
                                                         double eta_min)
    : ClosedFormLR(optimizer,
                   (PULLBACK_CONSTRUCTING("CosineAnnealingWarmRestarts"), restarting_rate(T_0, T_mult, eta_min))) {}

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<Stage>& schedulers, std::vector<int64_t> milestones)
    : ClosedFormLR(optimizer,
                   (PULLBACK_CONSTRUCTING("SequentialLR"), take_over(optimizer, schedulers, std::move(milestones)))) {}

Rate SequentialLR::take_over(Optimizer& optimizer, const std::vector<Stage>& stages, std::vector<int64_t> milestones) {
  PULLBACK_CHECK(milestones.size() + 1 == stages.size(), ValueError,
                 "there must be one milestone between each two schedules, but there are {} for {}.", milestones.size(),
                 stages.size());
  PULLBACK_CHECK(milestones.empty() || (milestones[0] >= 0 && std::ranges::is_sorted(milestones)), ValueError,
                 "the milestones must be zero or more, and in order, but are {}.", IntArrayRef(milestones));
  std::vector<Rate> rates;
  for (const auto& [schedule] : stages) {
    PULLBACK_CHECK(&schedule->optimizer_ == &optimizer, ValueError, "schedule {} is of another optimizer.",
                   rates.size());
    PULLBACK_CHECK(schedule->step_count_ == 0, ValueError, "schedule {} has been stepped. Give it a new one.",
                   rates.size());
    PULLBACK_CHECK(schedule->closed_form(), ValueError,
                   "schedule {} is no function of the step and the first rate alone. Write it as a LambdaLR.",
                   rates.size());
    rates.push_back(schedule->closed_form());
  }
  for (const auto& [schedule] : stages) schedule->withdraw();
  return [=](unsigned step, double first) {
    const size_t stage = std::ranges::upper_bound(milestones, int64_t{step}) - milestones.begin();
    return rates[stage](step - static_cast<unsigned>(stage == 0 ? 0 : milestones[stage - 1]), first);
  };
}

ReduceLROnPlateauScheduler::ReduceLROnPlateauScheduler(Optimizer& optimizer, SchedulerMode mode, float factor,
                                                       int patience, double threshold, ThresholdMode threshold_mode,
                                                       int cooldown, const std::vector<float>& min_lr, double eps,
                                                       bool verbose)
    : optimizer_(optimizer),
      mode_(mode),
      factor_(factor),
      patience_(patience),
      threshold_(threshold),
      threshold_mode_(threshold_mode),
      cooldown_(cooldown),
      min_lr_(min_lr),
      eps_(eps),
      verbose_(verbose),
      best_(mode == min ? std::numeric_limits<float>::max() : std::numeric_limits<float>::lowest()) {
  PULLBACK_OP("ReduceLROnPlateauScheduler");
  PULLBACK_CHECK(factor >= 0 && factor < 1, ValueError, "factor must be at least 0 and below 1, not {}.", factor);
  check_not_negative("patience", patience);
  PULLBACK_CHECK(min_lr.size() <= 1 || min_lr.size() == optimizer.param_groups().size(), ValueError,
                 "min_lr has {} rates for {} groups of parameters.", min_lr.size(), optimizer.param_groups().size());
}

bool ReduceLROnPlateauScheduler::improves(float metric) const {
  const double margin = threshold_mode_ == rel ? threshold_ * std::abs(best_) : threshold_;
  return mode_ == min ? metric < best_ - margin : metric > best_ + margin;
}

void ReduceLROnPlateauScheduler::step(float metric) {
  PULLBACK_OP("ReduceLROnPlateauScheduler::step");
  note_effect("steps a schedule that follows a metric");
  ++steps_;
  if (improves(metric))
    best_ = metric, bad_steps_ = 0;
  else
    ++bad_steps_;
  if (cooldown_left_ > 0) --cooldown_left_, bad_steps_ = 0;
  if (bad_steps_ <= patience_) return;
  reduce();
  cooldown_left_ = cooldown_;
  bad_steps_ = 0;
}

void ReduceLROnPlateauScheduler::reduce() {
  for (size_t i = 0; i < optimizer_.param_groups().size(); ++i) {
    OptimizerOptions& options = optimizer_.param_groups()[i].options();
    const double floor = min_lr_.empty() ? 0 : min_lr_[std::min(i, min_lr_.size() - 1)];
    const double reduced = std::max(options.get_lr() * factor_, floor);
    if (options.get_lr() - reduced <= eps_) continue;
    options.set_lr(reduced);
    if (verbose_) std::printf("After step %d, group %zu has the learning rate %.4g.\n", steps_, i, reduced);
  }
}

void ReduceLROnPlateauScheduler::save(serialize::OutputArchive& archive) const {
  Stateful::save(archive);
  ScheduledRates::of(optimizer_).save(optimizer_, archive);
}

void ReduceLROnPlateauScheduler::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  const SavedRates saved(archive);
  Stateful::load(archive);
  ScheduledRates::of(optimizer_).resume(optimizer_, saved);
}

serialize::Fields ReduceLROnPlateauScheduler::fields() {
  return {{"best", best_}, {"step_count", steps_}, {"bad_steps", bad_steps_}, {"cooldown_left", cooldown_left_}};
}

}  // namespace pullback::optim
