#pragma once

#include <torch/torch.h>

#include <functional>
#include <vector>

#include "support/testing.h"

namespace testing {

using Tensors = std::vector<Tensor>;

/// The result of `function` and its gradients for a fixed seed, computed on `device` and brought to the CPU.
inline Tensors result_and_gradients(const std::function<Tensor(const Tensors&)>& function, Tensors inputs,
                                    torch::Device device) {
  for (Tensor& input : inputs) input = input.detach().to(device).requires_grad_(input.is_floating_point());
  const Tensor result = function(inputs);
  Tensors all{result.detach().cpu()};
  if (!result.requires_grad()) return all;
  result.backward(sample(result.sizes(), 99).to(result));
  for (const Tensor& input : inputs)
    if (input.grad().defined()) all.push_back(input.grad().cpu());
  return all;
}

inline bool agrees_with_cpu(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                            double tolerance = 1e-10, torch::Device device = torch::kCUDA) {
  const Tensors here = result_and_gradients(function, inputs, torch::kCPU);
  const Tensors there = result_and_gradients(function, inputs, device);
  return std::equal(there.begin(), there.end(), here.begin(), here.end(),
                    [&](const Tensor& a, const Tensor& b) { return close(a, b, tolerance); });
}

/// Puts all the switches back when it ends.
class Switches {
 public:
  ~Switches() { torch::globalContext() = outer_; }
  torch::Context* operator->() const { return &torch::globalContext(); }

 private:
  torch::Context outer_ = torch::globalContext();
};

}  // namespace testing
