#pragma once

/// \file
/// Loss scaling, for training in float16.

#include <cstdint>
#include <memory>
#include <vector>

#include "pullback/train/optim/optimizer.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::optim {

struct GradScalerOptions {
  TORCH_ARG(double, init_scale) = 65536;
  TORCH_ARG(double, growth_factor) = 2;
  TORCH_ARG(double, backoff_factor) = 0.5;
  /// How many steps without an overflow make the scale grow.
  TORCH_ARG(int64_t, growth_interval) = 2000;
  /// When false, the scaler passes everything through.
  TORCH_ARG(bool, enabled) = true;
};

/// Keeps float16 gradients from vanishing, by scaling the loss as far as they stay finite.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler : public serialize::Stateful {
 public:
  explicit GradScaler(const GradScalerOptions& options = {});

  /// The loss times the current scale. A 16-bit loss becomes float32.
  Tensor scale(const Tensor& loss) const;
  /// Gives the gradients their true size, for clipping before `step`. At most once between updates. A gradient that
  /// several optimizers share is unscaled by the first.
  void unscale_(Optimizer& optimizer);
  /// Unscales if need be, and steps unless a gradient has overflowed. Says whether it stepped.
  bool step(Optimizer& optimizer);
  /// Adapts the scale, once all the optimizers have stepped.
  void update();
  double get_scale() const { return options_.enabled() ? scale_ : 1; }

 private:
  struct Unscaled {
    const Optimizer* optimizer;
    bool finite;
    bool stepped;
  };
  struct Gradients;

  serialize::Fields fields() override;
  Unscaled* find(const Optimizer& optimizer);
  /// Returns the gradients that it changed.
  std::vector<Tensor> unscale(Optimizer& optimizer);
  void scale_back(const std::vector<Tensor>& gradients);

  GradScalerOptions options_;
  double scale_;
  int64_t good_steps_ = 0;
  std::vector<Unscaled> unscaled_;
  std::shared_ptr<Gradients> gradients_;
};

}  // namespace pullback::optim
#pragma GCC visibility pop
