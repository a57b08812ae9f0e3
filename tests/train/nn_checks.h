#pragma once

#include <vector>

#include "pullback/ops/gradcheck.h"
#include "pullback/train/nn/module.h"
#include "support/testing.h"

namespace testing {

/// The module in float64, with parameters that depend on nothing but their order. None of them is 0 or 1.
template <class Holder>
Holder with_sample_weights(Holder module) {
  module->to(pullback::kDouble);
  uint64_t seed = 100;
  for (const Tensor& parameter : module->parameters()) parameter.detach().copy_(sample(parameter.sizes(), ++seed));
  return module;
}

/// Checks the first and second derivatives of `function`, in `inputs` and in the module's parameters.
inline void check_derivatives(const pullback::nn::Module& module, std::vector<Tensor> inputs,
                              const pullback::autograd::TensorFunction& function) {
  for (const Tensor& input : inputs) input.requires_grad_();
  for (const Tensor& parameter : module.parameters()) inputs.push_back(parameter);
  const auto options = pullback::autograd::GradcheckOptions().order(2).fast_mode(true).check_subsets(false);
  const pullback::autograd::GradcheckReport report = check_gradients(function, inputs, options);
  INFO(report.message);
  CHECK(static_cast<bool>(report));
}

}  // namespace testing
