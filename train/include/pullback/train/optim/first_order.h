#pragma once

/// \file
/// The optimizers that update all their parameters in one fused pass. State is made at a parameter's first step, but
/// Adagrad's at once. For a 16-bit parameter it is float32, and includes `master`: the parameter's values before they
/// were rounded.

#include <cstdint>
#include <memory>
#include <tuple>
#include <vector>

#include "pullback/train/optim/optimizer.h"
#include "pullback/train/options.h"

#define PULLBACK_OPTIONS_OVERRIDES     \
 public:                               \
  serialize::Fields fields() override; \
  void validate() const override;      \
                                       \
 private:                              \
  const OptimizerOptions* untouched() const override

#pragma GCC visibility push(default)
namespace pullback::optim {

struct SGDOptions : OptimizerCloneableOptions<SGDOptions> {
  SGDOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr);
  PULLBACK_OPTIMIZER_OPTION(double, momentum) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, dampening) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(bool, nesterov) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct SGDParamState : OptimizerCloneableParamState<SGDParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(Tensor, momentum_buffer);
  TORCH_ARG(Tensor, master);
};

/// Gradient descent, with optional momentum.
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<OptimizerParamGroup>& param_groups, const SGDOptions& defaults);
  explicit SGD(std::vector<Tensor> params, const SGDOptions& defaults);
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct AdamOptions : OptimizerCloneableOptions<AdamOptions> {
  using betas_t = std::tuple<double, double>;
  AdamOptions();
  AdamOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-3;
  PULLBACK_OPTIMIZER_OPTION(betas_t, betas){0.9, 0.999};
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(bool, amsgrad) = false;
  /// Decays the weights as AdamW does.
  PULLBACK_OPTIMIZER_OPTION(bool, decoupled_weight_decay) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct AdamParamState : OptimizerCloneableParamState<AdamParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(Tensor, exp_avg);
  TORCH_ARG(Tensor, exp_avg_sq);
  TORCH_ARG(Tensor, max_exp_avg_sq);
  TORCH_ARG(Tensor, master);
};

/// Adam, whose weight decay is by default a term of the gradient.
class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<OptimizerParamGroup>& param_groups, const AdamOptions& defaults = {});
  explicit Adam(std::vector<Tensor> params, const AdamOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct AdamWOptions : OptimizerCloneableOptions<AdamWOptions> {
  using betas_t = std::tuple<double, double>;
  AdamWOptions();
  AdamWOptions(double lr);
  void serialize(serialize::InputArchive& archive) override;
  void serialize(serialize::OutputArchive& archive) const override;
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-3;
  PULLBACK_OPTIMIZER_OPTION(betas_t, betas){0.9, 0.999};
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 1e-2;
  PULLBACK_OPTIMIZER_OPTION(bool, amsgrad) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};
using AdamWParamState = AdamParamState;

/// Adam, with weight decay applied straight to the parameters.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<OptimizerParamGroup>& param_groups, const AdamWOptions& defaults = {});
  explicit AdamW(std::vector<Tensor> params, const AdamWOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct SparseAdamOptions : OptimizerCloneableOptions<SparseAdamOptions> {
  using betas_t = std::tuple<double, double>;
  SparseAdamOptions();
  SparseAdamOptions(double lr);
  using OptimizerOptions::serialize;
  void serialize(serialize::InputArchive& archive) override;
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-3;
  PULLBACK_OPTIMIZER_OPTION(betas_t, betas){0.9, 0.999};
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIONS_OVERRIDES;
};
using SparseAdamParamState = AdamParamState;

/// Adam for embeddings. It moves only the rows that a sparse gradient lists, or that are not zero in a dense one, and
/// only their moments decay.
class SparseAdam : public Optimizer {
 public:
  explicit SparseAdam(const std::vector<OptimizerParamGroup>& param_groups, const SparseAdamOptions& defaults = {});
  explicit SparseAdam(std::vector<Tensor> params, const SparseAdamOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct RMSpropOptions : OptimizerCloneableOptions<RMSpropOptions> {
  RMSpropOptions();
  RMSpropOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-2;
  PULLBACK_OPTIMIZER_OPTION(double, alpha) = 0.99;
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, momentum) = 0;
  PULLBACK_OPTIMIZER_OPTION(bool, centered) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct RMSpropParamState : OptimizerCloneableParamState<RMSpropParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(Tensor, square_avg);
  TORCH_ARG(Tensor, momentum_buffer);
  TORCH_ARG(Tensor, grad_avg);
  TORCH_ARG(Tensor, master);
};

/// Divides each gradient by the root of its recent mean square.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const std::vector<OptimizerParamGroup>& param_groups, const RMSpropOptions& defaults = {});
  explicit RMSprop(std::vector<Tensor> params, const RMSpropOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct AdagradOptions : OptimizerCloneableOptions<AdagradOptions> {
  AdagradOptions();
  AdagradOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-2;
  PULLBACK_OPTIMIZER_OPTION(double, lr_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, initial_accumulator_value) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-10;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct AdagradParamState : OptimizerCloneableParamState<AdagradParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(Tensor, sum);
  TORCH_ARG(Tensor, master);
};

/// Divides each gradient by the root of the sum of all its squares so far.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const std::vector<OptimizerParamGroup>& param_groups, const AdagradOptions& defaults = {});
  explicit Adagrad(std::vector<Tensor> params, const AdagradOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct RAdamOptions : OptimizerCloneableOptions<RAdamOptions> {
  using betas_t = std::tuple<double, double>;
  RAdamOptions();
  RAdamOptions(double lr);
  using OptimizerOptions::serialize;
  void serialize(serialize::InputArchive& archive) override;
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1e-3;
  PULLBACK_OPTIMIZER_OPTION(betas_t, betas){0.9, 0.999};
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(bool, decoupled_weight_decay) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};
using RAdamParamState = AdamParamState;

/// Adam that needs no warm-up: it uses the squares only as far as their estimate can be trusted.
class RAdam : public Optimizer {
 public:
  explicit RAdam(const std::vector<OptimizerParamGroup>& param_groups, const RAdamOptions& defaults = {});
  explicit RAdam(std::vector<Tensor> params, const RAdamOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct NAdamOptions : OptimizerCloneableOptions<NAdamOptions> {
  using betas_t = std::tuple<double, double>;
  NAdamOptions();
  NAdamOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 2e-3;
  PULLBACK_OPTIMIZER_OPTION(betas_t, betas){0.9, 0.999};
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-8;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIMIZER_OPTION(double, momentum_decay) = 4e-3;
  PULLBACK_OPTIMIZER_OPTION(bool, decoupled_weight_decay) = false;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct NAdamParamState : OptimizerCloneableParamState<NAdamParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(double, mu_product) = 1;
  TORCH_ARG(Tensor, exp_avg);
  TORCH_ARG(Tensor, exp_avg_sq);
  TORCH_ARG(Tensor, master);
};

/// Adam with Nesterov's momentum.
class NAdam : public Optimizer {
 public:
  explicit NAdam(const std::vector<OptimizerParamGroup>& param_groups, const NAdamOptions& defaults = {});
  explicit NAdam(std::vector<Tensor> params, const NAdamOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

struct AdadeltaOptions : OptimizerCloneableOptions<AdadeltaOptions> {
  AdadeltaOptions();
  AdadeltaOptions(double lr);
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1;
  PULLBACK_OPTIMIZER_OPTION(double, rho) = 0.9;
  PULLBACK_OPTIMIZER_OPTION(double, eps) = 1e-6;
  PULLBACK_OPTIMIZER_OPTION(double, weight_decay) = 0;
  PULLBACK_OPTIONS_OVERRIDES;
};

struct AdadeltaParamState : OptimizerCloneableParamState<AdadeltaParamState> {
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(Tensor, square_avg);
  TORCH_ARG(Tensor, acc_delta);
  TORCH_ARG(Tensor, master);
};

/// Scales each gradient by the ratio of the recent steps' size to the recent gradients'.
class Adadelta : public Optimizer {
 public:
  explicit Adadelta(const std::vector<OptimizerParamGroup>& param_groups, const AdadeltaOptions& defaults = {});
  explicit Adadelta(std::vector<Tensor> params, const AdadeltaOptions& defaults = {});
  Tensor step(LossClosure closure = nullptr) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
};

}  // namespace pullback::optim
#pragma GCC visibility pop

#undef PULLBACK_OPTIONS_OVERRIDES
