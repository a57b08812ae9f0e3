#pragma once

#include <memory>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/train/optim/optimizer.h"

namespace pullback::optim {

/// Where a closed-form schedule is. It multiplies each group's rate by `now / first`.
struct Curve {
  std::vector<double> first, now;
  bool is_fresh = true;  ///< It has neither stepped nor been loaded.
};

/// What every schedule's file says of the rates. Both are empty for a file that does not have them.
struct SavedRates {
  explicit SavedRates(serialize::InputArchive& archive);
  std::vector<double> rates, unscheduled;
};

std::vector<double> current_rates(const Optimizer& optimizer);

/// What the schedules of one optimizer share.
///
/// A group's rate is its unscheduled rate times the factor of every live curve. Whoever sets another rate, be it the
/// user or a plateau's cut, has thereby changed the unscheduled one, which is solved for when a curve next moves. The
/// factors are kept apart, and not folded into the rate, because one may be zero and because rounding would add up.
class ScheduledRates {
 public:
  using Rate = FunctionRef<double(unsigned steps, double first)>;

  static ScheduledRates& of(Optimizer& optimizer);

  /// These take the groups' rates and give their next ones. They change nothing if `rate` throws.
  std::shared_ptr<Curve> add_curve(std::vector<double>& rates, Rate rate);
  void advance(std::vector<double>& rates, Curve& curve, Rate rate, unsigned steps);
  /// Takes the curve's factor out of the optimizer's rates.
  void remove_curve(Optimizer& optimizer, const Curve& curve);
  /// For a cut that a rate of zero would not show.
  void scale_those_at_zero(const std::vector<double>& rates, double factor);

  void save(const Optimizer& optimizer, serialize::OutputArchive& archive) const;
  /// Sets the rates once a schedule has loaded. `curve` is that schedule's, if it has one.
  void resume(Optimizer& optimizer, const SavedRates& saved, const Curve* curve = nullptr);
  /// Takes copies of the options that the optimizer has loaded.
  void note_load(std::vector<std::unique_ptr<OptimizerOptions>> options) noexcept;

 private:
  void for_each_curve(size_t group, FunctionRef<void(const Curve& curve)> visit) const;
  bool is_held_at_zero(size_t group) const;
  double scheduled(size_t group, double rate, bool with_fresh_curves = true) const;
  double unscheduled(size_t group, double rate) const;
  std::vector<double> unscheduled(const std::vector<double>& rates) const;
  void withdraw_fresh_curves() noexcept;

  std::vector<double> unscheduled_;
  std::vector<std::weak_ptr<Curve>> curves_;
  // Of the loads since a curve last set a rate.
  std::vector<std::unique_ptr<OptimizerOptions>> loaded_options_;
  bool has_loaded_schedule_ = false;
};

}  // namespace pullback::optim
