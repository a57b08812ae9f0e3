#pragma once

#include <cstdint>
#include <utility>

#include "pullback/engine/tensor.h"
#include "pullback/kernels/internal/recurrence.h"

/// The arithmetic of recurrent layers, apart from the modules that hold their weights.
namespace pullback::nn::recurrence {

using Kind = kernels::Cell;
using kernels::gate_count;

/// Of one layer in one direction. The biases and the projection may be undefined.
struct Weights {
  Tensor input, hidden, input_bias, hidden_bias, projection;
};

/// `[batch, features]` each. Only an LSTM has a cell.
struct State {
  Tensor output, cell;

  /// The state of `change` of each part.
  template <class Change>
  State map(Change change) const {
    return {change(output), cell.defined() ? change(cell) : Tensor()};
  }
};

/// The input's share of the gates. It includes the hidden bias, except in a GRU, which needs that kept apart.
Tensor project_input(Kind kind, const Weights& weights, const Tensor& input);

/// One step on `[batch, features]`.
State step(Kind kind, const Weights& weights, const Tensor& input, const State& state);

/// Runs over packed rows, of which each step has `batch_sizes`. Returns the outputs, packed alike, and the state after
/// each sequence's last step.
std::pair<Tensor, State> composite_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                         const State& initial, bool backwards);
/// The same as one op, where `fuses` allows it.
std::pair<Tensor, State> fused_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                     const State& initial, bool backwards);
bool fuses(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes, const State& initial);

/// Joins states along dimension 0.
State join(ArrayRef<State> states);

}  // namespace pullback::nn::recurrence
