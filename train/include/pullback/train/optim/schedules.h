#pragma once

/// \file
/// Schedules of learning rates. They compose: each multiplies the rate that the others, and the user, have made. Each
/// saves the rates too, so a run resumes in whichever order its optimizer and its schedules are made and loaded.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "pullback/train/optim/optimizer.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::optim {

struct Curve;

/// Changes an optimizer's learning rates over time. The optimizer must outlive it. One of your own overrides `get_lrs`,
/// and `fields` if it has more to save than the count of steps.
class LRScheduler : public serialize::Stateful {
 public:
  LRScheduler(Optimizer& optimizer) : optimizer_(optimizer) {}
  LRScheduler(const LRScheduler&) = default;
  ~LRScheduler() override;
  /// Call it after the optimizer's step, or after each epoch: a schedule's lengths count these calls.
  void step();
  /// The rate that each group has now.
  std::vector<double> get_current_lrs() const;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;

 protected:
  /// Each group's next rate. `step_count_` is the number of earlier calls.
  virtual std::vector<double> get_lrs() = 0;
  serialize::Fields fields() override;
  void set_lrs(const std::vector<double>& rates);

  unsigned step_count_ = 0;

 private:
  friend class ClosedFormLR;
  friend class OneCycleLR;
  friend class SequentialLR;
  friend class StepLR;

  /// The rate after so many steps from a first rate. Empty for a schedule that cannot be a stage of a `SequentialLR`.
  virtual std::function<double(unsigned, double)> closed_form() const;
  /// Takes back what the schedule has done to the rates, once a `SequentialLR` runs it instead.
  virtual void withdraw() const;

  Optimizer& optimizer_;
  mutable bool is_withdrawn_ = false;
};

/// Multiplies the rates by `gamma` every `step_size` steps. As in libtorch, the first cut is at call `step_size + 1`.
class StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, unsigned step_size, double gamma = 0.1);

 private:
  std::vector<double> get_lrs() override;
  std::function<double(unsigned, double)> closed_form() const override;

  unsigned step_size_;
  double gamma_;
};

/// After `n` steps, each group has `rate(n, its first rate)`, times whatever else has changed its rate. The rate for 0
/// is set at once.
class ClosedFormLR : public LRScheduler {
 public:
  ClosedFormLR(Optimizer& optimizer, std::function<double(unsigned, double)> rate);
  ClosedFormLR(const ClosedFormLR&);
  ~ClosedFormLR() override;
  void load(serialize::InputArchive& archive) override;

 protected:
  std::vector<double> get_lrs() override;

 private:
  serialize::Fields fields() override;
  std::function<double(unsigned, double)> closed_form() const override;
  void withdraw() const override;

  std::function<double(unsigned, double)> rate_;
  std::shared_ptr<Curve> curve_;
};

/// After `n` steps, the first rates times `factor(n)`.
struct LambdaLR : ClosedFormLR {
  LambdaLR(Optimizer& optimizer, std::function<double(unsigned)> factor);
};

/// Rises in equal steps from `1 / warmup_steps` of the first rates to the whole, and stays there.
struct WarmupLR : ClosedFormLR {
  WarmupLR(Optimizer& optimizer, unsigned warmup_steps);
};

/// Falls along half a cosine to `eta_min` after `total_steps`, and stays there. The first `warmup_steps` of them rise
/// as in `WarmupLR`.
struct CosineAnnealingLR : ClosedFormLR {
  CosineAnnealingLR(Optimizer& optimizer, unsigned total_steps, double eta_min = 0, unsigned warmup_steps = 0);
};

/// Multiplies the rates by `gamma` at every step.
struct ExponentialLR : ClosedFormLR {
  ExponentialLR(Optimizer& optimizer, double gamma);
};

/// Multiplies the rates by `gamma` at each of the milestones, which count steps.
struct MultiStepLR : ClosedFormLR {
  MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, double gamma = 0.1);
};

/// A factor that goes in equal steps from `start_factor` to `end_factor` after `total_iters`, and stays there.
struct LinearLR : ClosedFormLR {
  explicit LinearLR(Optimizer& optimizer, double start_factor = 1.0 / 3, double end_factor = 1,
                    unsigned total_iters = 5);
};

/// Falls along half a cosine towards `eta_min`, and starts again after `T_0` steps. Each period is `T_mult` times as
/// long as the one before.
struct CosineAnnealingWarmRestarts : ClosedFormLR {
  CosineAnnealingWarmRestarts(Optimizer& optimizer, unsigned T_0, unsigned T_mult = 1, double eta_min = 0);
};

struct OneCycleLROptions {
  /// `max_lr` is one rate for all groups, or one for each.
  OneCycleLROptions(ArrayRef<double> max_lr, unsigned total_steps) : max_lr_(max_lr.vec()), total_steps_(total_steps) {}
  TORCH_ARG(std::vector<double>, max_lr);
  TORCH_ARG(unsigned, total_steps);
  /// The share of the steps in which the rate rises.
  TORCH_ARG(double, pct_start) = 0.3;
  /// "cos" or "linear".
  TORCH_ARG(std::string, anneal_strategy) = "cos";
  /// Moves the momentum, or the first of the betas, against the rate.
  TORCH_ARG(bool, cycle_momentum) = true;
  TORCH_ARG(double, base_momentum) = 0.85;
  TORCH_ARG(double, max_momentum) = 0.95;
  /// The first rate is `max_lr / div_factor`, and the last is that over `final_div_factor`.
  TORCH_ARG(double, div_factor) = 25;
  TORCH_ARG(double, final_div_factor) = 1e4;
  /// Falls to the first rate as fast as it rose, and then to the last.
  TORCH_ARG(bool, three_phase) = false;
};

/// Replaces the rates by ones that rise to `max_lr` and then fall. A step beyond `total_steps` throws.
class OneCycleLR : public ClosedFormLR {
 public:
  OneCycleLR(Optimizer& optimizer, const OneCycleLROptions& options);
  [[gnu::always_inline]] OneCycleLR(Optimizer& optimizer, ArrayRef<double> max_lr, unsigned total_steps)
      : OneCycleLR(optimizer, OneCycleLROptions(max_lr, total_steps)) {}
  void load(serialize::InputArchive& archive) override;

 private:
  std::vector<double> get_lrs() override;
  std::function<double(unsigned, double)> closed_form() const override;
  void set_momentum(unsigned steps);

  OneCycleLROptions options_;
};

/// Runs the schedules in turn, and changes to the next at each milestone. Each starts from the first rates. They are
/// copied, and must not be stepped themselves, before or after.
class SequentialLR : public ClosedFormLR {
 public:
  /// Refers to a schedule, which may be a temporary.
  struct Stage {
    Stage(const LRScheduler& schedule) : schedule(&schedule) {}
    const LRScheduler* schedule;
  };

  SequentialLR(Optimizer& optimizer, const std::vector<Stage>& schedulers, std::vector<int64_t> milestones);

 private:
  static std::function<double(unsigned, double)> take_over(Optimizer& optimizer, const std::vector<Stage>& stages,
                                                           std::vector<int64_t> milestones);
};

/// Multiplies the rates by `factor` once a metric has not improved for more than `patience` steps.
class ReduceLROnPlateauScheduler : public serialize::Stateful {
 public:
  enum SchedulerMode { min, max };
  enum ThresholdMode { rel, abs };

  /// `min_lr` is empty, one floor for all groups, or one for each. Changes below `eps` are not made.
  ReduceLROnPlateauScheduler(Optimizer& optimizer, SchedulerMode mode = min, float factor = 0.1F, int patience = 10,
                             double threshold = 1e-4, ThresholdMode threshold_mode = rel, int cooldown = 0,
                             const std::vector<float>& min_lr = {}, double eps = 1e-8, bool verbose = false);
  void step(float metric);
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;

 private:
  serialize::Fields fields() override;
  bool improves(float metric) const;
  void reduce();

  Optimizer& optimizer_;
  SchedulerMode mode_;
  float factor_;
  int patience_;
  double threshold_;
  ThresholdMode threshold_mode_;
  int cooldown_;
  std::vector<float> min_lr_;
  double eps_;
  bool verbose_;
  float best_;
  int steps_ = 0, bad_steps_ = 0, cooldown_left_ = 0;
};

}  // namespace pullback::optim
#pragma GCC visibility pop
