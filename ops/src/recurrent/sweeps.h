#pragma once

#include "pullback/ops/internal/recurrence.h"

namespace pullback::recurrence {

/// The input's share of the gates. It includes the hidden bias, except in a GRU, which needs that kept apart.
Tensor project_input(Kind kind, const Weights& weights, const Tensor& input);

/// `run_packed` for one layer in one direction, as separate ops.
std::pair<Tensor, State> composite_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                         const State& initial, bool backwards);
/// The same as one op, where `fuses` allows it.
std::pair<Tensor, State> fused_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                     const State& initial, bool backwards);
bool fuses(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes, const State& initial);

}  // namespace pullback::recurrence
