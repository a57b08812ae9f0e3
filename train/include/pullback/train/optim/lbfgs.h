#pragma once

/// \file
/// The L-BFGS optimizer.

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pullback/train/optim/optimizer.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::optim {

struct LBFGSOptions : OptimizerCloneableOptions<LBFGSOptions> {
  LBFGSOptions();
  LBFGSOptions(double lr);
  serialize::Fields fields() override;
  void validate() const override;
  PULLBACK_OPTIMIZER_OPTION(double, lr) = 1;
  PULLBACK_OPTIMIZER_OPTION(int64_t, max_iter) = 20;
  /// The most calls of the closure in one step; five quarters of `max_iter` unless set.
  PULLBACK_OPTIMIZER_OPTION(std::optional<int64_t>, max_eval);
  PULLBACK_OPTIMIZER_OPTION(double, tolerance_grad) = 1e-7;
  PULLBACK_OPTIMIZER_OPTION(double, tolerance_change) = 1e-9;
  PULLBACK_OPTIMIZER_OPTION(int64_t, history_size) = 100;
  /// "strong_wolfe", or none for steps of length `lr`.
  PULLBACK_OPTIMIZER_OPTION(std::optional<std::string>, line_search_fn);

  const OptimizerOptions* untouched() const override;
};

/// The state of all the parameters as one flat vector, kept under the first one. The names are libtorch's.
struct LBFGSParamState : OptimizerCloneableParamState<LBFGSParamState> {
  LBFGSParamState();
  LBFGSParamState(const LBFGSParamState&);
  LBFGSParamState& operator=(const LBFGSParamState&);
  ~LBFGSParamState() override;
  serialize::Fields fields() override;
  TORCH_ARG(int64_t, func_evals) = 0;
  TORCH_ARG(int64_t, n_iter) = 0;
  TORCH_ARG(double, t) = 0;  ///< The last step's length, along `d`.
  TORCH_ARG(double, prev_loss) = 0;
  TORCH_ARG(Tensor, d);
  TORCH_ARG(Tensor, H_diag);  ///< The scale of the first guess at the inverse Hessian.
  TORCH_ARG(Tensor, prev_flat_grad);
  TORCH_ARG(std::deque<Tensor>, old_dirs);  ///< Changes of the gradient.
  TORCH_ARG(std::deque<Tensor>, old_stps);  ///< Changes of the parameters.
  TORCH_ARG(std::deque<Tensor>, ro);        ///< The reciprocals of their products.
  TORCH_ARG(Tensor, master);                ///< If any parameter has 16 bits, the values before they were rounded.
};

/// Limited-memory BFGS, for one group of parameters on one device.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const std::vector<OptimizerParamGroup>& param_groups, const LBFGSOptions& defaults = {});
  explicit LBFGS(std::vector<Tensor> params, const LBFGSOptions& defaults = {});
  /// Takes up to `max_iter` iterations, and returns the loss from before them. `closure` clears the gradients, computes
  /// the loss, calls `backward` and returns the loss. If it throws, the whole step is taken back.
  Tensor step(LossClosure closure) override;

 private:
  std::unique_ptr<OptimizerParamState> make_state() const override;
  std::string misfit(OptimizerParamState& state, const Tensor& parameter) const override;
};

}  // namespace pullback::optim
#pragma GCC visibility pop
