#include "pullback/ops/recurrent.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>

#include "autocast.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/internal/recurrence.h"

namespace pullback {
namespace {

using recurrence::Kind;
using recurrence::State;

struct Options {
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train, bidirectional, batch_first;
  std::vector<int64_t> batch_sizes = {};  // Empty unless the input is packed.
};

std::vector<int64_t> checked_batch_sizes(const Tensor& batch_sizes, const Tensor& rows) {
  PULLBACK_CHECK(
      batch_sizes.is_cpu() && batch_sizes.scalar_type() == kLong && batch_sizes.dim() == 1 && batch_sizes.numel() > 0,
      TypeError, "batch_sizes must be an int64 vector on the CPU that is not empty, but is {}.", batch_sizes);
  PULLBACK_CHECK(rows.dim() == 2, ShapeError, "the packed input must be [rows, features], but is {}.", rows);
  const Tensor packed = batch_sizes.contiguous();
  const IntArrayRef sizes(packed.const_data_ptr<int64_t>(), packed.numel());
  PULLBACK_CHECK(
      std::is_sorted(sizes.begin(), sizes.end(), std::greater()) && sizes.back() > 0 && sizes.front() <= rows.size(0) &&
          std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == rows.size(0),
      ShapeError, "batch_sizes must be positive, never increase and add up to the rows of the input, {}, but is {}.",
      rows, sizes);
  return sizes.vec();
}

std::tuple<Tensor, Tensor, Tensor> run(Kind kind, const Tensor& input, const State& initial, TensorList params,
                                       const Options& options) {
  if (AutocastGuard::is_enabled()) {
    std::vector<Tensor> lowered;
    std::ranges::transform(params, std::back_inserter(lowered), autocast_down);
    const auto [rows, state] = std::pair(autocast_down(input), initial.map(autocast_down));
    const autocast::Off off;
    return run(kind, rows, state, lowered, options);
  }
  const bool is_packed = !options.batch_sizes.empty();
  PULLBACK_CHECK(is_packed || input.dim() == 3, ShapeError, "the input must be {}, but is {}.",
                 options.batch_first ? "[batch, steps, features]" : "[steps, batch, features]", input);
  PULLBACK_CHECK(options.layers > 0, ValueError, "num_layers must be at least 1, but is {}.", options.layers);
  const int64_t directions = options.bidirectional ? 2 : 1,
                batch = is_packed ? options.batch_sizes[0] : input.size(options.batch_first ? 0 : 1);
  const int64_t states = checked_numel({options.layers, directions});
  for (const Tensor& state : {initial.output, initial.cell})
    PULLBACK_CHECK(!state.defined() || (state.dim() == 3 && state.size(0) == states && state.size(1) == batch),
                   ShapeError, "a state must be [{}, {}, features] for the input {}, but is {}.", states, batch, input,
                   state);
  const bool projects = initial.cell.defined() && initial.cell.size(2) != initial.output.size(2);
  const int64_t each = (options.has_biases ? 4 : 2) + projects;
  PULLBACK_CHECK(std::ssize(params) == states * each, ValueError,
                 "there are {} parameters, but {} layers in {} directions take {}.", params.size(), options.layers,
                 directions, states * each);

  recurrence::Stack stack{kind, {}, directions, options.dropout, options.train};
  const int64_t gate_rows = gate_count(kind) * (projects ? initial.cell : initial.output).size(2);
  for (const Tensor* own = params.begin(); own != params.end(); own += each) {
    for (const Tensor& weight : {own[0], own[1]})
      PULLBACK_CHECK(weight.dim() == 2 && weight.size(0) == gate_rows, ShapeError,
                     "a weight must have {} rows for these states, but is {}.", gate_rows, weight);
    stack.weights.push_back({own[0], own[1], {}, {}, projects ? own[each - 1] : Tensor()});
    if (options.has_biases) stack.weights.back().input_bias = own[2], stack.weights.back().hidden_bias = own[3];
  }
  const auto [output, last] = is_packed ? run_packed(stack, input, options.batch_sizes, initial)
                                        : run_batch(stack, input, options.batch_first, initial);
  return {output, last.output, last.cell};
}

State lstm_state(TensorList hx) {
  PULLBACK_CHECK(hx.size() == 2, ValueError, "hx must be the output state and the cell state, not {} tensors.",
                 hx.size());
  return {hx[0], hx[1]};
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, TensorList hx, TensorList params, bool has_biases,
                                        int64_t num_layers, double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  PULLBACK_OP("lstm", input, hx, params);
  return run(Kind::Lstm, input, lstm_state(hx), params,
             {has_biases, num_layers, dropout, train, bidirectional, batch_first});
}

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& rows, const Tensor& batch_sizes, TensorList hx, TensorList params,
                                        bool has_biases, int64_t num_layers, double dropout, bool train,
                                        bool bidirectional) {
  PULLBACK_OP("lstm", rows, or_cpu(batch_sizes), hx, params);
  return run(Kind::Lstm, rows, lstm_state(hx), params,
             {has_biases, num_layers, dropout, train, bidirectional, false, checked_batch_sizes(batch_sizes, rows)});
}

#define DEFINE_WITH_ONE_STATE(name, kind)                                                                             \
  std::tuple<Tensor, Tensor> name(const Tensor& input, const Tensor& hx, TensorList params, bool has_biases,          \
                                  int64_t num_layers, double dropout, bool train, bool bidirectional,                 \
                                  bool batch_first) {                                                                 \
    PULLBACK_OP(#name, input, hx, params);                                                                            \
    const auto [output, last, no_cell] =                                                                              \
        run(kind, input, {hx, {}}, params, {has_biases, num_layers, dropout, train, bidirectional, batch_first});     \
    return {output, last};                                                                                            \
  }                                                                                                                   \
  std::tuple<Tensor, Tensor> name(const Tensor& rows, const Tensor& batch_sizes, const Tensor& hx, TensorList params, \
                                  bool has_biases, int64_t num_layers, double dropout, bool train,                    \
                                  bool bidirectional) {                                                               \
    PULLBACK_OP(#name, rows, or_cpu(batch_sizes), hx, params);                                                        \
    const auto [output, last, no_cell] =                                                                              \
        run(kind, rows, {hx, {}}, params,                                                                             \
            {has_biases, num_layers, dropout, train, bidirectional, false, checked_batch_sizes(batch_sizes, rows)});  \
    return {output, last};                                                                                            \
  }

DEFINE_WITH_ONE_STATE(gru, Kind::Gru)
DEFINE_WITH_ONE_STATE(rnn_tanh, Kind::Tanh)
DEFINE_WITH_ONE_STATE(rnn_relu, Kind::Relu)

}  // namespace pullback
