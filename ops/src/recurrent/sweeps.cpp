#include "recurrent/sweeps.h"

#include <algorithm>
#include <vector>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/products.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"

namespace pullback::recurrence {
namespace {

State advance_gru(const Weights& weights, const Tensor& projected, const State& state) {
  const int64_t size = state.output.size(1);
  const std::vector<Tensor> from_input = projected.split_with_sizes({2 * size, size}, 1);
  const std::vector<Tensor> from_state =
      linear(state.output, weights.hidden, weights.hidden_bias).split_with_sizes({2 * size, size}, 1);
  const std::vector<Tensor> gates = (from_input[0] + from_state[0]).sigmoid().chunk(2, 1);
  const Tensor &reset = gates[0], &update = gates[1];
  const Tensor candidate = from_input[1].addcmul(reset, from_state[1]).tanh();
  return {candidate.addcmul(update, state.output - candidate), {}};
}

State advance(Kind kind, const Weights& weights, const Tensor& projected, const State& state) {
  if (kind == Kind::Gru) return advance_gru(weights, projected, state);
  const Tensor sums = projected + linear(state.output, weights.hidden);
  if (kind != Kind::Lstm) return {kind == Kind::Tanh ? sums.tanh() : sums.relu(), {}};
  const std::vector<Tensor> gates = sums.chunk(4, 1);
  const Tensor &enter = gates[0], &forget = gates[1], &candidate = gates[2], &emit = gates[3];
  const Tensor cell = (forget.sigmoid() * state.cell).addcmul(enter.sigmoid(), candidate.tanh());
  const Tensor output = emit.sigmoid() * cell.tanh();
  return {weights.projection.defined() ? linear(output, weights.projection) : output, cell};
}

State rows_of(const State& state, int64_t first, int64_t last) {
  if (last - first == state.output.size(0)) return state;
  return state.map([&](const Tensor& part) { return part.slice(0, first, last); });
}

State join(ArrayRef<State> states) {
  if (states.size() == 1) return states[0];
  std::vector<Tensor> outputs, cells;
  for (const State& state : states) {
    outputs.push_back(state.output);
    cells.push_back(state.cell);
  }
  return {cat(outputs), cells[0].defined() ? cat(cells) : Tensor()};
}

}  // namespace

Tensor project_input(Kind kind, const Weights& weights, const Tensor& input) {
  const bool merges = kind != Kind::Gru && weights.input_bias.defined() && weights.hidden_bias.defined();
  return linear(input, weights.input, merges ? weights.input_bias + weights.hidden_bias : weights.input_bias);
}

State step(Kind kind, const Weights& weights, const Tensor& input, const State& state) {
  return advance(kind, weights, project_input(kind, weights, input), state);
}

std::pair<Tensor, State> composite_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                         const State& initial, bool backwards) {
  // One product for all steps, of which each then replaces its own share with its output.
  std::vector<Tensor> steps = project_input(kind, weights, rows).split_with_sizes(batch_sizes);
  std::vector<State> finished;
  State state = rows_of(initial, 0, backwards ? batch_sizes.back() : batch_sizes.front());
  for (size_t i = 0; i < steps.size(); ++i) {
    const size_t time = backwards ? steps.size() - 1 - i : i;
    const int64_t running = state.output.size(0), wanted = batch_sizes[time];
    if (wanted > running) state = join({state, rows_of(initial, running, wanted)});
    if (wanted < running) {
      finished.push_back(rows_of(state, wanted, running));
      state = rows_of(state, 0, wanted);
    }
    state = advance(kind, weights, steps[time], state);
    steps[time] = state.output;
  }
  finished.push_back(state);
  std::reverse(finished.begin(), finished.end());
  return {cat(steps), join(finished)};
}

std::pair<Tensor, State> run_packed(const Stack& stack, Tensor rows, IntArrayRef batch_sizes, const State& initial) {
  std::vector<State> finals;
  while (finals.size() < stack.weights.size()) {
    if (!finals.empty()) rows = dropout(rows, stack.dropout, stack.training);
    std::vector<Tensor> outputs;
    for (int64_t direction = 0; direction < stack.directions; ++direction) {
      const State start = initial.map([&](const Tensor& part) { return part.select(0, std::ssize(finals)); });
      const Weights& weights = stack.weights[finals.size()];
      const auto sweep = fuses(stack.kind, weights, rows, batch_sizes, start) ? fused_sweep : composite_sweep;
      const auto [output, last] = sweep(stack.kind, weights, rows, batch_sizes, start, direction);
      outputs.push_back(output);
      finals.push_back(last.map([](const Tensor& part) { return part.unsqueeze(0); }));
    }
    rows = outputs.size() == 1 ? outputs[0] : cat(outputs, 1);
  }
  // A copy, so that writing to the state cannot spoil what backward needs.
  return {rows, finals.size() > 1 ? join(finals) : finals[0].map([](const Tensor& part) { return part.clone(); })};
}

std::pair<Tensor, State> run_batch(const Stack& stack, const Tensor& input, bool batch_first, const State& initial) {
  const Tensor sequence = batch_first ? input.transpose(0, 1) : input;
  const int64_t steps = sequence.size(0), batch = sequence.size(1);
  PULLBACK_CHECK(steps > 0, ShapeError, "the input {} has no steps.", input);
  const auto [rows, last] = run_packed(stack, sequence.flatten(0, 1), std::vector(steps, batch), initial);
  const Tensor output = rows.unflatten(0, {steps, batch});
  return {batch_first ? output.transpose(0, 1) : output, last};
}

}  // namespace pullback::recurrence
