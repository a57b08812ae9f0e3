#pragma once

#include <cstdint>
#include <vector>

#include "ops/table/row.h"
#include "pullback/engine/autograd.h"
#include "pullback/ops/complex.h"
#include "pullback/ops/factories.h"

/// A few numbers that stand for a row's result and gradients. This is built against libtorch too, to record them.
namespace table {

/// From numbers that depend on neither library's generator.
inline Tensor fixed_sample(torch::IntArrayRef sizes, uint64_t state, double low, double high) {
  const Tensor tensor = torch::empty(sizes, torch::kDouble);
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    tensor.data_ptr<double>()[i] = low + (high - low) * static_cast<double>(state >> 40) / (1 << 24);
  }
  return tensor;
}

inline Tensor pairs_if_complex(const Tensor& tensor) {
  return tensor.is_complex() ? torch::view_as_real(tensor.resolve_conj()) : tensor;
}

inline Tensors fixed_inputs(const Row& row, bool of_complex) {
  Tensors inputs;
  for (const auto& shape : row.shapes) {
    const Tensor real = fixed_sample(shape, inputs.size() + 1, row.low, row.high);
    inputs.push_back(of_complex ? torch::complex(real, fixed_sample(shape, inputs.size() + 11, -1, 1)) : real);
  }
  return inputs;
}

/// The result's rank, sizes, first and last elements and a weighted sum; then a weighted sum of each gradient. A
/// complex tensor counts as its pairs.
inline std::vector<double> summary_of(const Row& row, bool of_complex = false) {
  const auto weighted_sum = [](const Tensor& given) {
    const Tensor tensor = pairs_if_complex(given);
    return tensor.to(torch::kDouble).mul(fixed_sample(tensor.sizes(), 99, -1, 1)).sum();
  };
  const bool has_gradients = row.differentiable && row.likeness == Likeness::Whole;
  const Tensors inputs = fixed_inputs(row, of_complex);
  for (const Tensor& input : inputs) input.requires_grad_(has_gradients);
  const Tensor result = pairs_if_complex(row.function(inputs)), total = weighted_sum(result);

  std::vector<double> numbers{static_cast<double>(result.dim())};
  numbers.insert(numbers.end(), result.sizes().begin(), result.sizes().end());
  for (const Tensor& number : {result.flatten()[0], result.flatten()[-1], total})
    numbers.push_back(number.item<double>());
  if (!has_gradients) return numbers;
  for (const Tensor& gradient : torch::autograd::grad({total}, inputs, {}, false, false, /*allow_unused=*/true))
    numbers.push_back(gradient.defined() ? weighted_sum(gradient).item<double>() : 0);
  return numbers;
}

}  // namespace table
