#include "autocast.h"
#include "pullback/ops/internal/recurrence.h"
#include "pullback/ops/recurrent.h"

namespace pullback {
namespace {

recurrence::State step_cell(recurrence::Kind kind, const Tensor& input, const Tensor& hidden, const Tensor& cell,
                            const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih, const Tensor& b_hh) {
  PULLBACK_AUTOCAST(Lower, step_cell, kind, input, hidden, cell, w_ih, w_hh, b_ih, b_hh);
  PULLBACK_CHECK(input.dim() == 2, ShapeError, "the input must be [batch, features], but is {}.", input);
  PULLBACK_CHECK(hidden.dim() == 2 && hidden.size(0) == input.size(0), ShapeError,
                 "the state must be [{}, features] for the input {}, but is {}.", input.size(0), input, hidden);
  PULLBACK_CHECK(!cell.defined() || cell.is_same_size(hidden), ShapeError, "the states {} and {} differ in shape.",
                 hidden, cell);
  const int64_t rows = recurrence::gate_count(kind) * hidden.size(1);
  const auto check_shape = [&](const char* name, const Tensor& given, IntArrayRef sizes) {
    PULLBACK_CHECK(!given.defined() || given.sizes() == sizes, ShapeError,
                   "{} must be {} for the input {} and the state {}, but is {}.", name, sizes, input, hidden, given);
  };
  check_shape("w_ih", w_ih, {rows, input.size(1)});
  check_shape("w_hh", w_hh, {rows, hidden.size(1)});
  check_shape("b_ih", b_ih, rows);
  check_shape("b_hh", b_hh, rows);
  // A step takes both biases or neither.
  const auto or_zeros = [](const Tensor& bias, const Tensor& other) {
    return bias.defined() || !other.defined() ? bias : other.new_zeros(other.sizes());
  };
  return recurrence::step(kind, {w_ih, w_hh, or_zeros(b_ih, b_hh), or_zeros(b_hh, b_ih), {}}, input, {hidden, cell});
}

}  // namespace

std::tuple<Tensor, Tensor> lstm_cell(const Tensor& input, TensorList hx, const Tensor& w_ih, const Tensor& w_hh,
                                     const std::optional<Tensor>& b_ih, const std::optional<Tensor>& b_hh) {
  PULLBACK_OP("lstm_cell", input, hx, w_ih, w_hh, b_ih, b_hh);
  PULLBACK_CHECK(hx.size() == 2, ValueError, "hx must be the output state and the cell state, not {} tensors.",
                 hx.size());
  const auto [output, cell] =
      step_cell(recurrence::Kind::Lstm, input, hx[0], hx[1], w_ih, w_hh, or_undefined(b_ih), or_undefined(b_hh));
  return {output, cell};
}

#define DEFINE_CELL(name, kind)                                                                                 \
  Tensor name(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,                    \
              const std::optional<Tensor>& b_ih, const std::optional<Tensor>& b_hh) {                           \
    PULLBACK_OP(#name, input, hx, w_ih, w_hh, b_ih, b_hh);                                                      \
    return step_cell(recurrence::Kind::kind, input, hx, {}, w_ih, w_hh, or_undefined(b_ih), or_undefined(b_hh)) \
        .output;                                                                                                \
  }

DEFINE_CELL(gru_cell, Gru)
DEFINE_CELL(rnn_tanh_cell, Tanh)
DEFINE_CELL(rnn_relu_cell, Relu)

}  // namespace pullback
