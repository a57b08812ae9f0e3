#pragma once

#include <cstdint>
#include <vector>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// A recurrent layer's walk along its sequences, in float32 or float64.
namespace pullback::kernels {

enum class Cell { Tanh, Relu, Gru, Lstm };

constexpr int64_t gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

/// A row of the trace is this many runs of H: the output of the step before, the gates, and what else backward needs.
constexpr int64_t trace_runs(Cell cell) { return cell == Cell::Lstm ? 7 : cell == Cell::Gru ? 5 : 2; }

/// One layer in one direction, with H units and G gates. Sequences are packed: step t has the next `batch_sizes[t]`
/// of the R rows, and those sizes start at B and never rise. Every view is contiguous, and none is empty.
struct Recurrence {
  Cell cell;
  bool backwards;
  std::vector<int64_t> batch_sizes;
  View weight;  ///< `[G H, H]`.
};

inline bool same_setting(const Recurrence& a, const Recurrence& b) {
  return a.cell == b.cell && a.backwards == b.backwards && a.batch_sizes == b.batch_sizes;
}

template <>
struct Parameter<const Recurrence&> {
  using Type = const Recurrence&;
  static void for_each_operand(Type layer, auto&& visit) { visit(layer.weight, Role::Read); }
};

/// `projected`, `[R, G H]`, is the input's share of the gates, and `bias` is absent or joins the state's share.
/// `output_state` and an LSTM's `cell_state`, `[B, H]`, are taken from the first state to the last. `trace` has R rows,
/// or is absent if there will be no backward.
extern Kernel<void(Out out, InOut output_state, InOut cell_state, Out trace, In projected, In bias,
                   const Recurrence& layer)>
    recur;

/// Writes the gradients of the input's and the state's shares of the gates; the two are one view except for a GRU.
/// `output_grad` and `cell_grad` are taken from the last state's gradient to the first's. `grad` may be absent.
extern Kernel<void(Out projected_grad, Out hidden_grad, InOut output_grad, InOut cell_grad, In grad, In trace,
                   const Recurrence& layer)>
    recur_backward;

}  // namespace pullback::kernels
#pragma GCC visibility pop
