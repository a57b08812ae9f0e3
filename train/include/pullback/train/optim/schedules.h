#pragma once

/// \file
/// Schedules of learning rates. They compose: each multiplies the rate that the others, and the user, have made. Each
/// saves the rates too, so a run resumes in whichever order its optimizer and its schedules are made and loaded.

#include <functional>
#include <memory>
#include <vector>

#include "pullback/train/optim/optimizer.h"

#pragma GCC visibility push(default)
namespace pullback::optim {

struct Curve;

/// Changes an optimizer's learning rates over time. The optimizer must outlive it. One of your own overrides `get_lrs`,
/// and `fields` if it has more to save than the count of steps.
class LRScheduler : public serialize::Stateful {
 public:
  LRScheduler(Optimizer& optimizer) : optimizer_(optimizer) {}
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
  friend class StepLR;
  Optimizer& optimizer_;
};

/// Multiplies the rates by `gamma` every `step_size` steps. As in libtorch, the first cut is at call `step_size + 1`.
class StepLR : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, unsigned step_size, double gamma = 0.1);

 private:
  std::vector<double> get_lrs() override;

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

 private:
  std::vector<double> get_lrs() override;
  serialize::Fields fields() override;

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
