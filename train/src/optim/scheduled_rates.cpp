#include "optim/scheduled_rates.h"

#include <algorithm>

#include "pullback/train/io/archive.h"

namespace pullback::optim {
namespace {

// Zeros are left to `is_held_at_zero`. A curve alone gives exactly its own value, and a finished warm-up exactly the
// others'.
double follow(double rate, double first, double now) {
  if (now == 0 || now == first) return rate;
  if (rate == first) return now;
  return first == 0 ? rate : rate * (now / first);
}

}  // namespace

SavedRates::SavedRates(serialize::InputArchive& archive) {
  using serialize::Field;
  archive.read({Field::optional("last_lrs", rates), Field::optional("unscheduled_lrs", unscheduled)});
}

std::vector<double> current_rates(const Optimizer& optimizer) {
  std::vector<double> rates;
  for (const OptimizerParamGroup& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  return rates;
}

ScheduledRates& ScheduledRates::of(Optimizer& optimizer) {
  if (!optimizer.rates_) optimizer.rates_ = std::make_unique<ScheduledRates>();
  return *optimizer.rates_;
}

void ScheduledRates::for_each_curve(size_t group, FunctionRef<void(const Curve&)> visit) const {
  for (const std::weak_ptr<Curve>& each : curves_)
    if (const auto curve = each.lock(); curve && group < curve->now.size()) visit(*curve);
}

bool ScheduledRates::is_held_at_zero(size_t group) const {
  bool any = false;
  for_each_curve(group, [&](const Curve& curve) { any |= curve.now[group] == 0; });
  return any;
}

double ScheduledRates::scheduled(size_t group, double rate, bool with_fresh_curves) const {
  for_each_curve(group, [&](const Curve& curve) {
    if (with_fresh_curves || !curve.is_fresh) rate = follow(rate, curve.first[group], curve.now[group]);
  });
  return rate;
}

double ScheduledRates::unscheduled(size_t group, double rate) const {
  double factor = 1;
  bool any_curve = false;
  for_each_curve(group, [&](const Curve& curve) {
    any_curve = true;
    if (curve.first[group] != 0 && curve.now[group] != 0) factor *= curve.now[group] / curve.first[group];
  });
  if (!any_curve || group >= unscheduled_.size()) return rate / factor;
  // An optimizer that is loaded without its schedules leaves them on their own course: they are at another step than
  // the one that gave its rate.
  const bool loaded_alone =
      !has_loaded_schedule_ && group < loaded_options_.size() && loaded_options_[group]->get_lr() == rate;
  const double known = unscheduled_[group];
  return loaded_alone || scheduled(group, known) == rate || (rate == 0 && is_held_at_zero(group)) ? known
                                                                                                  : rate / factor;
}

std::vector<double> ScheduledRates::unscheduled(const std::vector<double>& rates) const {
  std::vector<double> all(rates.size());
  for (size_t group = 0; group < rates.size(); ++group) all[group] = unscheduled(group, rates[group]);
  return all;
}

std::shared_ptr<Curve> ScheduledRates::add_curve(std::vector<double>& rates, Rate rate) {
  std::erase_if(curves_, [](const std::weak_ptr<Curve>& curve) { return curve.expired(); });
  std::vector<double> bases = unscheduled(rates);
  // Schedules that are made together start from the same rate, and one that is made later from the present one.
  const auto curve = std::make_shared<Curve>();
  for (size_t group = 0; group < rates.size(); ++group) {
    curve->first.push_back(scheduled(group, bases[group], /*with_fresh_curves=*/false));
    curve->now.push_back(rate(0, curve->first[group]));
  }
  curves_.push_back(curve);
  unscheduled_ = std::move(bases);
  for (size_t group = 0; group < rates.size(); ++group) {
    if (curve->now[group] == curve->first[group]) continue;
    const bool is_zero = curve->now[group] == 0 || (rates[group] == 0 && is_held_at_zero(group));
    rates[group] = is_zero ? 0 : scheduled(group, unscheduled_[group]);
  }
  return curve;
}

void ScheduledRates::advance(std::vector<double>& rates, Curve& curve, Rate rate, unsigned steps) {
  Curve from = curve;
  from.first.resize(rates.size()), from.now.resize(rates.size());
  std::vector<double> next(rates.size());
  for (size_t group = 0; group < rates.size(); ++group) {
    if (group >= curve.first.size()) {
      // A group that is added later joins the schedule where it is.
      from.first[group] = from.now[group] = unscheduled(group, rates[group]);
    } else if (from.first[group] == 0 && from.now[group] != rates[group] && rates[group] != 0) {
      // So does one that had no rate, once it is given one.
      from.first[group] = rates[group];
      from.now[group] = rate(steps - 1, rates[group]);
    }
    next[group] = rate(steps, from.first[group]);
  }
  curve = from;
  unscheduled_ = unscheduled(rates);
  curve.now = next;
  curve.is_fresh = false;
  if (next == from.now) return;
  for (size_t group = 0; group < rates.size(); ++group) {
    if (next[group] == from.now[group]) continue;
    // A rate that is set by hand overrules a curve that has ended at zero.
    const bool is_zero = next[group] == 0 || (rates[group] == 0 && is_held_at_zero(group));
    rates[group] = is_zero ? 0 : scheduled(group, unscheduled_[group]);
  }
  loaded_options_.clear();
  has_loaded_schedule_ = false;
}

void ScheduledRates::remove_curve(Optimizer& optimizer, const Curve& curve) {
  unscheduled_ = unscheduled(current_rates(optimizer));
  std::erase_if(curves_, [&](const std::weak_ptr<Curve>& each) { return each.lock().get() == &curve; });
  for (size_t group = 0; group < unscheduled_.size(); ++group)
    optimizer.param_groups()[group].options().set_lr(is_held_at_zero(group) ? 0
                                                                            : scheduled(group, unscheduled_[group]));
}

void ScheduledRates::scale_those_at_zero(const std::vector<double>& rates, double factor) {
  for (size_t group = 0; group < std::min(rates.size(), unscheduled_.size()); ++group)
    if (rates[group] == 0) unscheduled_[group] *= factor;
}

void ScheduledRates::save(const Optimizer& optimizer, serialize::OutputArchive& archive) const {
  std::vector<double> rates = current_rates(optimizer), bases = unscheduled(rates);
  archive.write({{"last_lrs", rates}, {"unscheduled_lrs", bases}});
}

// A rate from a file lacks the factors that this run's schedules applied as they were made.
void ScheduledRates::withdraw_fresh_curves() noexcept {
  for (const std::weak_ptr<Curve>& each : curves_)
    if (const auto curve = each.lock(); curve && curve->is_fresh) std::ranges::copy(curve->first, curve->now.begin());
}

void ScheduledRates::resume(Optimizer& optimizer, const SavedRates& saved, const Curve* curve) {
  std::vector<double> rates = saved.rates;
  if (!rates.empty())
    unscheduled_ = saved.unscheduled;
  else if (curve)
    unscheduled_ = curve->first;
  // A file without the rates leaves them to the optimizer's file or, failing that, to the curve.
  if (rates.empty())
    for (const auto& options : loaded_options_) rates.push_back(options->get_lr());
  if (rates.empty() && curve) rates = curve->now;
  has_loaded_schedule_ = true;
  if (rates.empty()) return;
  withdraw_fresh_curves();
  std::vector<OptimizerParamGroup>& groups = optimizer.param_groups();
  for (size_t group = 0; group < std::min(groups.size(), rates.size()); ++group)
    groups[group].options().set_lr(rates[group]);
}

void ScheduledRates::note_load(std::vector<std::unique_ptr<OptimizerOptions>> options) noexcept {
  loaded_options_ = std::move(options);
  withdraw_fresh_curves();
}

}  // namespace pullback::optim
