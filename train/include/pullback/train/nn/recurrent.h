#pragma once

/// \file
/// Recurrent layers. A sequence is `[steps, batch, features]`, or `[batch, steps, features]` with `batch_first`, or
/// `[steps, features]`. A state is `[layers * directions, batch, hidden_size]`, and zero unless given.

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "pullback/train/nn/layer.h"
#include "pullback/train/nn/packed_sequence.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

#define PULLBACK_CELL_ARGS(Options)                                                                        \
  Options(int64_t input_size, int64_t hidden_size) : input_size_(input_size), hidden_size_(hidden_size) {} \
  TORCH_ARG(int64_t, input_size);                                                                          \
  TORCH_ARG(int64_t, hidden_size);                                                                         \
  TORCH_ARG(bool, bias) = true
/// `dropout` acts between layers.
#define PULLBACK_RECURRENT_ARGS(Options) \
  PULLBACK_CELL_ARGS(Options);           \
  TORCH_ARG(int64_t, num_layers) = 1;    \
  TORCH_ARG(bool, batch_first) = false;  \
  TORCH_ARG(double, dropout) = 0;        \
  TORCH_ARG(bool, bidirectional) = false

struct RNNOptions {
  using nonlinearity_t = enumtype::OneOf<enumtype::kTanh, enumtype::kReLU>;
  PULLBACK_RECURRENT_ARGS(RNNOptions);
  TORCH_ARG(nonlinearity_t, nonlinearity) = kTanh;
};

struct LSTMOptions {
  PULLBACK_RECURRENT_ARGS(LSTMOptions);
  /// If not zero, each step's output is projected down to this size.
  TORCH_ARG(int64_t, proj_size) = 0;
};

struct GRUOptions {
  PULLBACK_RECURRENT_ARGS(GRUOptions);
};

struct RNNCellOptions {
  using nonlinearity_t = RNNOptions::nonlinearity_t;
  PULLBACK_CELL_ARGS(RNNCellOptions);
  TORCH_ARG(nonlinearity_t, nonlinearity) = kTanh;
};

struct LSTMCellOptions {
  PULLBACK_CELL_ARGS(LSTMCellOptions);
};
using GRUCellOptions = LSTMCellOptions;

namespace detail {

/// What `options_base` holds: the options of any of these modules, or of any cell, as `reset` found them.
struct RNNOptionsBase {
  using rnn_options_base_mode_t =
      enumtype::OneOf<enumtype::kLSTM, enumtype::kGRU, enumtype::kRNN_TANH, enumtype::kRNN_RELU>;
  PULLBACK_RECURRENT_ARGS(RNNOptionsBase);
  TORCH_ARG(rnn_options_base_mode_t, mode) = kLSTM;
  TORCH_ARG(int64_t, proj_size) = 0;
};
struct RNNCellOptionsBase {
  PULLBACK_CELL_ARGS(RNNCellOptionsBase);
  TORCH_ARG(int64_t, num_chunks) = 1;
};

#undef PULLBACK_RECURRENT_ARGS
#undef PULLBACK_CELL_ARGS

/// What RNN, GRU and LSTM share.
template <class Derived, class Options>
class RecurrentBase : public Cloneable<Derived> {
 public:
  [[gnu::always_inline]] explicit RecurrentBase(const Options& given) : options(given) { RecurrentBase::reset(); }
  [[gnu::always_inline]] RecurrentBase(int64_t input_size, int64_t hidden_size) : options(input_size, hidden_size) {
    RecurrentBase::reset();
  }
  void reset() override;
  void reset_parameters();
  void pretty_print(std::ostream& stream) const override;
  /// `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, `weight_hr_l0`, then their `_reverse`, layer by layer.
  std::vector<Tensor> all_weights() const;
  /// Does nothing: the weights are read where they lie.
  void flatten_parameters() {}

  Options options;
  RNNOptionsBase options_base{0, 0};
};

/// What their cells share.
template <class Derived, class Options>
class CellBase : public Cloneable<Derived> {
 public:
  [[gnu::always_inline]] explicit CellBase(const Options& given) : options(given) { CellBase::reset(); }
  [[gnu::always_inline]] CellBase(int64_t input_size, int64_t hidden_size) : options(input_size, hidden_size) {
    CellBase::reset();
  }
  void reset() override;
  void reset_parameters();
  void pretty_print(std::ostream& stream) const override;

  Options options;
  RNNCellOptionsBase options_base{0, 0};
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;

 protected:
  void visit_fields(Module::FieldVisitor visit) override;
};

}  // namespace detail

/// Layers of a plain recurrence. `forward` returns the last layer's output at every step, and every layer's final
/// state.
class RNNImpl : public detail::RecurrentBase<RNNImpl, RNNOptions> {
 public:
  using RecurrentBase::RecurrentBase;
  std::tuple<Tensor, Tensor> forward(Tensor input, Tensor hx = {});
  std::tuple<utils::rnn::PackedSequence, Tensor> forward_with_packed_input(const utils::rnn::PackedSequence& input,
                                                                           Tensor hx = {});
};
using RNN = ModuleHolder<RNNImpl>;

/// Layers of gated recurrent units. `forward` returns what RNN's does.
class GRUImpl : public detail::RecurrentBase<GRUImpl, GRUOptions> {
 public:
  using RecurrentBase::RecurrentBase;
  std::tuple<Tensor, Tensor> forward(Tensor input, Tensor hx = {});
  std::tuple<utils::rnn::PackedSequence, Tensor> forward_with_packed_input(const utils::rnn::PackedSequence& input,
                                                                           Tensor hx = {});
};
using GRU = ModuleHolder<GRUImpl>;

/// Layers of long short-term memory. `forward` returns what RNN's does, with the pair of the output and the cell as the
/// state.
class LSTMImpl : public detail::RecurrentBase<LSTMImpl, LSTMOptions> {
 public:
  using RecurrentBase::RecurrentBase;
  std::tuple<Tensor, Tensor::Pair> forward(Tensor input, std::optional<Tensor::Pair> hx = {});
  std::tuple<utils::rnn::PackedSequence, Tensor::Pair> forward_with_packed_input(
      const utils::rnn::PackedSequence& input, std::optional<Tensor::Pair> hx = {});
};
using LSTM = ModuleHolder<LSTMImpl>;

/// One step of an RNN, on `[batch, features]` or `[features]`.
class RNNCellImpl : public detail::CellBase<RNNCellImpl, RNNCellOptions> {
 public:
  using CellBase::CellBase;
  Tensor forward(Tensor input, Tensor hx = {});
};
using RNNCell = ModuleHolder<RNNCellImpl>;

/// One step of a GRU, on `[batch, features]` or `[features]`.
class GRUCellImpl : public detail::CellBase<GRUCellImpl, GRUCellOptions> {
 public:
  using CellBase::CellBase;
  Tensor forward(Tensor input, Tensor hx = {});
};
using GRUCell = ModuleHolder<GRUCellImpl>;

/// One step of an LSTM, on `[batch, features]` or `[features]`.
class LSTMCellImpl : public detail::CellBase<LSTMCellImpl, LSTMCellOptions> {
 public:
  using CellBase::CellBase;
  Tensor::Pair forward(Tensor input, std::optional<Tensor::Pair> hx = {});
};
using LSTMCell = ModuleHolder<LSTMCellImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
