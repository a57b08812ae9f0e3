#include "pullback/train/nn/recurrent.h"

#include "nn/layer.h"
#include "nn/packing.h"
#include "pullback/core/internal/log.h"
#include "pullback/ops/internal/recurrence.h"

namespace pullback::nn {
namespace {

using recurrence::Kind;
using recurrence::State;
using utils::rnn::PackedSequence;
using Parameters = OrderedDict<std::string, Tensor>;

/// The options of any recurrent module or cell.
struct RecurrentSettings {
  template <class Derived, class Options>
  RecurrentSettings(const Cloneable<Derived>& module, const Options& options)
      : input_size(options.input_size()), hidden_size(options.hidden_size()), bias(options.bias()) {
    if constexpr (requires { options.nonlinearity(); })
      kind = options.nonlinearity() == kTanh ? Kind::Tanh : Kind::Relu;
    else
      kind = std::is_same_v<Derived, GRUImpl> || std::is_same_v<Derived, GRUCellImpl> ? Kind::Gru : Kind::Lstm;
    if constexpr (requires { options.proj_size(); }) proj_size = options.proj_size();
    if constexpr (requires { options.num_layers(); }) {
      layers = options.num_layers();
      directions = options.bidirectional() ? 2 : 1;
      batch_first = options.batch_first();
      dropout = options.dropout();
      training = module.is_training();
      name = kind == Kind::Lstm ? "LSTM" : kind == Kind::Gru ? "GRU" : "RNN";
    } else {
      name = kind == Kind::Lstm ? "LSTMCell" : kind == Kind::Gru ? "GRUCell" : "RNNCell";
    }
  }

  int64_t output_size() const { return proj_size > 0 ? proj_size : hidden_size; }
  int64_t gate_rows() const { return checked_numel({recurrence::gate_count(kind), hidden_size}); }

  const char* name;
  Kind kind;
  int64_t input_size, hidden_size;
  bool bias;
  int64_t proj_size = 0, layers = 1, directions = 1;
  bool batch_first = false, training = false;
  double dropout = 0;
};

void check(const RecurrentSettings& settings) {
  check_at_least("input_size", settings.input_size, 0);
  check_at_least("hidden_size", settings.hidden_size, 1);
  check_at_least("num_layers", settings.layers, 1);
  check_probability("dropout", settings.dropout);
  PULLBACK_CHECK(settings.proj_size >= 0 && settings.proj_size < settings.hidden_size, ValueError,
                 "proj_size must be below hidden_size, {}, or 0 for none, but is {}.", settings.hidden_size,
                 settings.proj_size);
  if (settings.dropout > 0 && settings.layers == 1)
    logging::warn_once("dropout acts between layers, so with num_layers = 1 it does nothing.");
}

detail::RNNOptionsBase::rnn_options_base_mode_t mode_of(Kind kind) {
  if (kind == Kind::Lstm) return kLSTM;
  if (kind == Kind::Gru) return kGRU;
  if (kind == Kind::Tanh) return kRNN_TANH;
  return kRNN_RELU;
}

std::string suffix_of(int64_t layer, int64_t direction) {
  return "_l" + std::to_string(layer) + (direction ? "_reverse" : "");
}

void add_layers(Module& module, const RecurrentSettings& settings) {
  const int64_t rows = settings.gate_rows(), outputs = settings.output_size();
  for (int64_t layer = 0; layer < settings.layers; ++layer)
    for (int64_t direction = 0; direction < settings.directions; ++direction) {
      const std::string suffix = suffix_of(layer, direction);
      add_parameter(module, "weight_ih" + suffix, {rows, layer ? outputs * settings.directions : settings.input_size});
      add_parameter(module, "weight_hh" + suffix, {rows, outputs});
      if (settings.bias) add_parameter(module, "bias_ih" + suffix, rows);
      if (settings.bias) add_parameter(module, "bias_hh" + suffix, rows);
      if (settings.proj_size > 0) add_parameter(module, "weight_hr" + suffix, {outputs, settings.hidden_size});
    }
}

recurrence::Weights weights_of(const Parameters& parameters, int64_t layer, int64_t direction) {
  const std::string suffix = suffix_of(layer, direction);
  const auto optional = [&](const char* name) {
    const Tensor* found = parameters.find(name + suffix);
    return found ? *found : Tensor();
  };
  return {parameters["weight_ih" + suffix], parameters["weight_hh" + suffix], optional("bias_ih"), optional("bias_hh"),
          optional("weight_hr")};
}

void check_input(const RecurrentSettings& settings, const Tensor& input, int64_t least_rank, int64_t most_rank,
                 const char* layout) {
  PULLBACK_CHECK(input.dim() >= least_rank && input.dim() <= most_rank && input.size(-1) == settings.input_size,
                 ShapeError, "the input must be {} with input_size = {} features, but is {}.", layout,
                 settings.input_size, input);
}

/// The given state, or zeros. `sizes` lacks the features.
State starting_state(const RecurrentSettings& settings, const Tensor& input, const State& given, IntArrayRef sizes) {
  const auto part = [&](const char* what, const Tensor& tensor, int64_t features) {
    Dims expected = sizes;
    expected.push_back(features);
    if (!given.output.defined() && !given.cell.defined()) return input.new_zeros(expected);
    PULLBACK_CHECK(tensor.defined() && expected == tensor.sizes(), ShapeError,
                   "the {} must be {} for the input {}, but is {}.", what, expected, input, tensor);
    PULLBACK_CHECK(tensor.scalar_type() == input.scalar_type() || AutocastGuard::is_enabled(), TypeError,
                   "the {}, {}, must have the dtype of the input, {}.", what, tensor, input);
    return tensor;
  };
  return {part("hidden state", given.output, settings.output_size()),
          settings.kind == Kind::Lstm ? part("cell state", given.cell, settings.hidden_size) : Tensor()};
}

recurrence::Stack stack_of(const RecurrentSettings& settings, const Parameters& parameters) {
  recurrence::Stack stack{settings.kind, {}, settings.directions, settings.dropout, settings.training};
  for (int64_t layer = 0; layer < settings.layers; ++layer)
    for (int64_t direction = 0; direction < settings.directions; ++direction)
      stack.weights.push_back(weights_of(parameters, layer, direction));
  return stack;
}

std::pair<Tensor, State> run(const RecurrentSettings& settings, const Parameters& parameters, const Tensor& input,
                             const State& given) {
  PULLBACK_OP(settings.name, input, maybe(given.output), maybe(given.cell));
  check_input(settings, input, 2, 3, settings.batch_first ? "[batch, steps, features]" : "[steps, batch, features]");
  const recurrence::Stack stack = stack_of(settings, parameters);
  const int64_t states = std::ssize(stack.weights);
  if (input.dim() == 3)
    return run_batch(stack, input, settings.batch_first,
                     starting_state(settings, input, given, {states, input.size(settings.batch_first ? 0 : 1)}));
  PULLBACK_CHECK(input.size(0) > 0, ShapeError, "the input {} has no steps.", input);
  const State initial =
      starting_state(settings, input, given, states).map([](const Tensor& part) { return part.unsqueeze(1); });
  const auto [output, last] = run_batch(stack, input.unsqueeze(1), false, initial);
  return {output.squeeze(1), last.map([](const Tensor& part) { return part.squeeze(1); })};
}

State reordered(const State& state, const Tensor& order) {
  return order.defined() ? state.map([&](const Tensor& part) { return part.index_select(1, order); }) : state;
}

/// `rows` stands for `input.data()`.
std::pair<Tensor, State> run_packed(const RecurrentSettings& settings, const Parameters& parameters,
                                    const PackedSequence& input, const Tensor& rows, const State& given) {
  PULLBACK_OP(settings.name, rows, maybe(given.output), maybe(given.cell));
  check_input(settings, rows, 2, 2, "packed [rows, features]");
  const std::vector<int64_t> batch_sizes = utils::rnn::rows_per_step(input);
  const State initial = starting_state(settings, rows, given, {settings.layers * settings.directions, batch_sizes[0]});
  const auto [output, last] = recurrence::run_packed(stack_of(settings, parameters), rows, batch_sizes,
                                                     reordered(initial, input.sorted_indices()));
  return {output, reordered(last, input.unsorted_indices())};
}

PackedSequence packed_like(const PackedSequence& input, const Tensor& rows) {
  return PackedSequence(rows, input.batch_sizes(), input.sorted_indices(), input.unsorted_indices());
}

State run_cell(const RecurrentSettings& settings, const recurrence::Weights& weights, const Tensor& input,
               const State& given) {
  PULLBACK_OP(settings.name, input, maybe(given.output), maybe(given.cell));
  check_input(settings, input, 1, 2, "[batch, features]");
  const State state = starting_state(settings, input, given, input.sizes().slice(0, input.dim() - 1));
  if (input.dim() == 2) return recurrence::step(settings.kind, weights, input, state);
  return recurrence::step(settings.kind, weights, input.unsqueeze(0),
                          state.map([](const Tensor& part) { return part.unsqueeze(0); }))
      .map([](const Tensor& part) { return part.squeeze(0); });
}

State state_of(const std::optional<Tensor::Pair>& pair) {
  return pair ? State{std::get<0>(*pair), std::get<1>(*pair)} : State();
}

}  // namespace

template <class Derived, class Options>
void detail::RecurrentBase<Derived, Options>::reset() {
  const RecurrentSettings settings(*this, options);
  PULLBACK_OP(settings.name);
  check(settings);
  options_base = RNNOptionsBase(settings.input_size, settings.hidden_size)
                     .num_layers(settings.layers)
                     .bias(settings.bias)
                     .batch_first(settings.batch_first)
                     .dropout(settings.dropout)
                     .bidirectional(settings.directions == 2)
                     .proj_size(settings.proj_size)
                     .mode(mode_of(settings.kind));
  add_layers(*this, settings);
  reset_parameters();
}

template <class Derived, class Options>
void detail::RecurrentBase<Derived, Options>::reset_parameters() {
  PULLBACK_FORWARD(fill_by_fan(all_weights(), options.hidden_size()));
}

template <class Derived, class Options>
std::vector<Tensor> detail::RecurrentBase<Derived, Options>::all_weights() const {
  return this->parameters_.values();
}

template <class Derived, class Options>
void detail::RecurrentBase<Derived, Options>::pretty_print(std::ostream& stream) const {
  const RecurrentSettings settings(*this, options);
  PrintedLine(stream, settings.name)
      .field("input_size", options.input_size())
      .field("hidden_size", options.hidden_size())
      .field("num_layers", options.num_layers())
      .field("bias", options.bias())
      .field("batch_first", options.batch_first())
      .field("dropout", options.dropout())
      .field("bidirectional", options.bidirectional())
      .field_if(settings.proj_size > 0, "proj_size", settings.proj_size);
}

template <class Derived, class Options>
void detail::CellBase<Derived, Options>::reset() {
  const RecurrentSettings settings(*this, options);
  PULLBACK_OP(settings.name);
  check(settings);
  options_base = RNNCellOptionsBase(settings.input_size, settings.hidden_size)
                     .bias(settings.bias)
                     .num_chunks(recurrence::gate_count(settings.kind));
  weight_ih = add_parameter(*this, "weight_ih", {settings.gate_rows(), settings.input_size});
  weight_hh = add_parameter(*this, "weight_hh", {settings.gate_rows(), settings.hidden_size});
  bias_ih = add_parameter(*this, "bias_ih", settings.gate_rows(), settings.bias);
  bias_hh = add_parameter(*this, "bias_hh", settings.gate_rows(), settings.bias);
  reset_parameters();
}

template <class Derived, class Options>
void detail::CellBase<Derived, Options>::visit_fields(Module::FieldVisitor visit) {
  visit("weight_ih", weight_ih);
  visit("weight_hh", weight_hh);
  visit("bias_ih", bias_ih);
  visit("bias_hh", bias_hh);
}

template <class Derived, class Options>
void detail::CellBase<Derived, Options>::reset_parameters() {
  PULLBACK_FORWARD(fill_by_fan({weight_ih, weight_hh, bias_ih, bias_hh}, options.hidden_size()));
}

template <class Derived, class Options>
void detail::CellBase<Derived, Options>::pretty_print(std::ostream& stream) const {
  const RecurrentSettings settings(*this, options);
  PrintedLine(stream, settings.name)
      .value(settings.input_size)
      .value(settings.hidden_size)
      .field_if(!settings.bias, "bias", false)
      .field_if(settings.kind == Kind::Relu, "nonlinearity", "kReLU");
}

template class detail::RecurrentBase<RNNImpl, RNNOptions>;
template class detail::RecurrentBase<GRUImpl, GRUOptions>;
template class detail::RecurrentBase<LSTMImpl, LSTMOptions>;
template class detail::CellBase<RNNCellImpl, RNNCellOptions>;
template class detail::CellBase<GRUCellImpl, GRUCellOptions>;
template class detail::CellBase<LSTMCellImpl, LSTMCellOptions>;

// The modules whose state is one tensor.
#define DEFINE_FORWARDS(Name)                                                                                        \
  std::tuple<Tensor, Tensor> Name##Impl::forward(Tensor input, Tensor hx) {                                          \
    PULLBACK_CALL(input, hx);                                                                                        \
    const auto [output, last] = run({*this, options}, parameters_, input, {hx, {}});                                 \
    return call.finish(std::tuple(output, last.output));                                                             \
  }                                                                                                                  \
  std::tuple<PackedSequence, Tensor> Name##Impl::forward_with_packed_input(const PackedSequence& input, Tensor hx) { \
    Tensor rows = input.data();                                                                                      \
    PULLBACK_CALL(rows, hx);                                                                                         \
    const auto [output, last] = run_packed({*this, options}, parameters_, input, rows, {hx, {}});                    \
    const auto [data, state] = call.finish(std::tuple(output, last.output));                                         \
    return {packed_like(input, data), state};                                                                        \
  }                                                                                                                  \
  Tensor Name##CellImpl::forward(Tensor input, Tensor hx) {                                                          \
    PULLBACK_CALL(input, hx);                                                                                        \
    return call.finish(                                                                                              \
        run_cell({*this, options}, {weight_ih, weight_hh, bias_ih, bias_hh, {}}, input, {hx, {}}).output);           \
  }

DEFINE_FORWARDS(RNN)
DEFINE_FORWARDS(GRU)

std::tuple<Tensor, Tensor::Pair> LSTMImpl::forward(Tensor input, std::optional<Tensor::Pair> hx) {
  State given = state_of(hx);
  PULLBACK_CALL(input, given.output, given.cell);
  const auto [output, last] = run({*this, options}, parameters_, input, given);
  return call.finish(std::tuple(output, std::tuple(last.output, last.cell)));
}

std::tuple<PackedSequence, Tensor::Pair> LSTMImpl::forward_with_packed_input(const PackedSequence& input,
                                                                             std::optional<Tensor::Pair> hx) {
  Tensor rows = input.data();
  State given = state_of(hx);
  PULLBACK_CALL(rows, given.output, given.cell);
  const auto [output, last] = run_packed({*this, options}, parameters_, input, rows, given);
  const auto [data, state] = call.finish(std::tuple(output, std::tuple(last.output, last.cell)));
  return {packed_like(input, data), state};
}

Tensor::Pair LSTMCellImpl::forward(Tensor input, std::optional<Tensor::Pair> hx) {
  State given = state_of(hx);
  PULLBACK_CALL(input, given.output, given.cell);
  const State next = run_cell({*this, options}, {weight_ih, weight_hh, bias_ih, bias_hh, {}}, input, given);
  return call.finish(std::tuple(next.output, next.cell));
}

}  // namespace pullback::nn
