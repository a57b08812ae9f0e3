#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "pullback/engine/tensor.h"
#include "pullback/kernels/internal/recurrence.h"

/// The arithmetic of recurrent layers, apart from the modules that hold their weights.
namespace pullback::recurrence {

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

/// One step on `[batch, features]`.
State step(Kind kind, const Weights& weights, const Tensor& input, const State& state);

/// Layers on top of one another.
struct Stack {
  Kind kind;
  std::vector<Weights> weights;  ///< For each layer, for each direction.
  int64_t directions;
  double dropout;  ///< Between the layers.
  bool training;
};

/// Runs over packed rows, of which each step has `batch_sizes`, from states `[layers * directions, batch, features]`.
/// Returns the outputs, packed alike, and the states after each sequence's last step.
std::pair<Tensor, State> run_packed(const Stack& stack, Tensor rows, IntArrayRef batch_sizes, const State& initial);
/// The same over `[steps, batch, features]`, or `[batch, steps, features]`.
std::pair<Tensor, State> run_batch(const Stack& stack, const Tensor& input, bool batch_first, const State& initial);

}  // namespace pullback::recurrence
