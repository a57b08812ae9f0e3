#include <cmath>

#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "train/nn_checks.h"

using namespace pullback;
using namespace testing;
using Tensors = std::vector<Tensor>;
namespace rnn = nn::utils::rnn;

namespace {

/// Gives a cell the weights of one direction of one layer.
template <class Cell>
Cell cell_of(Cell cell, const nn::Module& layers, const std::string& suffix) {
  cell->to(kDouble);
  for (const auto& item : cell->named_parameters())
    item->detach().copy_(layers.named_parameters()[item.key() + suffix].detach());
  return cell;
}

template <class Cell>
Tensor unrolled(Cell cell, const Tensor& steps, Tensor state) {
  Tensors outputs;
  for (const Tensor& step : steps.unbind()) outputs.push_back(state = cell(step, state));
  return stack(outputs);
}

/// One head at a time, for one sample.
Tensor plain_attention(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads, const Tensor& bias) {
  Tensors parts;
  const int64_t size = q.size(1) / heads;
  for (int64_t head = 0; head < heads; ++head) {
    const auto part = [&](const Tensor& t) { return t.narrow(1, head * size, size); };
    parts.push_back((part(q).mm(part(k).t()) / std::sqrt(size) + bias).softmax(1).mm(part(v)));
  }
  return cat(parts, 1);
}

}  // namespace

TEST_CASE("Cells follow their formulas") {
  const Tensor x = sample({2, 3}, 1), h = sample({2, 4}, 2), c = sample({2, 4}, 3);
  const auto from_input = [&](auto& cell) { return linear(x, cell->weight_ih, cell->bias_ih); };
  const auto from_state = [&](auto& cell) { return linear(h, cell->weight_hh, cell->bias_hh); };

  auto plain = with_sample_weights(nn::RNNCell(nn::RNNCellOptions(3, 4).nonlinearity(kReLU)));
  CHECK(close(plain(x, h), (from_input(plain) + from_state(plain)).relu()));

  auto gru = with_sample_weights(nn::GRUCell(3, 4));
  const Tensors a = from_input(gru).chunk(3, 1), b = from_state(gru).chunk(3, 1);
  const Tensor update = (a[1] + b[1]).sigmoid();
  CHECK(close(gru(x, h), (1 - update) * (a[2] + (a[0] + b[0]).sigmoid() * b[2]).tanh() + update * h));
  CHECK(close(gru(x[1]), gru(x, zeros_like(h))[1]));

  auto lstm = with_sample_weights(nn::LSTMCell(3, 4));
  const Tensors gates = (from_input(lstm) + from_state(lstm)).chunk(4, 1);
  const auto [output, cell] = lstm(x, std::tuple(h, c));
  CHECK(close(cell, gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh()));
  CHECK(close(output, gates[3].sigmoid() * cell.tanh()));
}

TEST_CASE("A stacked bidirectional layer is its cells, unrolled") {
  auto gru = with_sample_weights(nn::GRU(nn::GRUOptions(3, 2).num_layers(2).bidirectional(true).batch_first(true)));
  const Tensor x = sample({2, 5, 3}, 1), initial = sample({4, 2, 2}, 2);
  Tensor steps = x.transpose(0, 1);
  Tensors finals;
  for (const int64_t layer : {0, 1}) {
    const std::string suffix = "_l" + std::to_string(layer);
    const Tensor ahead = unrolled(cell_of(nn::GRUCell(steps.size(2), 2), *gru, suffix), steps, initial[2 * layer]);
    const Tensor back = unrolled(cell_of(nn::GRUCell(steps.size(2), 2), *gru, suffix + "_reverse"), steps.flip(0),
                                 initial[2 * layer + 1]);
    steps = cat({ahead, back.flip(0)}, 2);
    finals.insert(finals.end(), {ahead[-1], back[-1]});
  }
  const auto [output, state] = gru(x, initial);
  CHECK(close(output, steps.transpose(0, 1)));
  CHECK(close(state, stack(finals)));
}

TEST_CASE("A packed batch gives what each sequence gives alone") {
  auto lstm = with_sample_weights(nn::LSTM(nn::LSTMOptions(2, 3).num_layers(2).bidirectional(true).proj_size(2)));
  const Tensors sequences{sample({2, 2}, 1), sample({4, 2}, 2), sample({1, 2}, 3)};
  const Tensor h = sample({4, 3, 2}, 4), c = sample({4, 3, 3}, 5);
  const auto run = [&](const Tensors& in) {
    const auto [packed, state] =
        lstm->forward_with_packed_input(rnn::pack_sequence({in[0], in[1], in[2]}, false), std::tuple(in[3], in[4]));
    return Tensors{std::get<0>(rnn::pad_packed_sequence(packed, true)), std::get<0>(state), std::get<1>(state)};
  };
  const Tensors inputs{sequences[0], sequences[1], sequences[2], h, c}, together = run(inputs);
  for (int64_t i = 0; i < 3; ++i) {
    const auto [output, state] = lstm(sequences[i], std::tuple(h.select(1, i), c.select(1, i)));
    CHECK(close(together[0][i].narrow(0, 0, output.size(0)), output));
    CHECK((close(together[1].select(1, i), std::get<0>(state)) && close(together[2].select(1, i), std::get<1>(state))));
  }
  check_derivatives(*lstm, inputs, run);
}

TEST_CASE("Recurrent layers are twice differentiable, and drop out between layers in training alone") {
  auto gru = with_sample_weights(nn::GRU(nn::GRUOptions(2, 3).num_layers(2).dropout(0.5)));
  auto plain = with_sample_weights(nn::RNN(nn::RNNOptions(2, 3).bias(false)));
  const Tensor x = sample({3, 2, 2});
  check_derivatives(*gru, {x}, [&](const Tensors& in) { return gru(in[0]); });
  check_derivatives(*plain, {x}, [&](const Tensors& in) { return plain(in[0]); });
  CHECK_FALSE(close(std::get<0>(gru(x)), std::get<0>(gru(x))));
  gru->eval();
  CHECK(same_bits(std::get<0>(gru(x)), std::get<0>(gru(x))));
}

TEST_CASE("Recurrent layers refuse what does not fit") {
  nn::LSTM lstm(2, 3);
  const Tensor x = ones({4, 5, 2}), state = zeros({1, 5, 3});
  CHECK_REFUSED(lstm(ones({4, 5, 7})), ShapeError, "LSTM", "input_size = 2", "[4, 5, 7]");
  CHECK_REFUSED(lstm(x.slice(0, 0, 0)), ShapeError, "no steps");
  CHECK_REFUSED(lstm(x, std::tuple(state, zeros({1, 1, 3}))), ShapeError, "cell state", "[1, 5, 3]");
  CHECK_REFUSED(lstm(x, std::tuple(state, state.to(kDouble))), TypeError, "float64");
  CHECK_REFUSED(nn::GRUCell(2, 3)(x[0], zeros({1, 3})), ShapeError, "hidden state", "[5, 3]");
  CHECK_REFUSED(nn::LSTM(nn::LSTMOptions(2, 3).proj_size(3)), ValueError, "proj_size");
  CHECK_REFUSED(lstm->forward_with_packed_input(rnn::PackedSequence(x[0], tensor({2, 3}))), ShapeError, "[2, 3]");
}

TEST_CASE("Packing orders rows by step, and padding undoes it") {
  const Tensors sequences{constant({1}), constant({2, 3, 4}), constant({5, 6})};
  const rnn::PackedSequence packed = rnn::pack_sequence(sequences, false);
  CHECK((holds(packed.data(), {2, 5, 1, 3, 6, 4}) && holds(packed.batch_sizes(), {3, 2, 1})));
  CHECK((holds(packed.sorted_indices(), {1, 2, 0}) && holds(packed.unsorted_indices(), {2, 0, 1})));
  const auto [padded, lengths] = rnn::pad_packed_sequence(packed.to(Device("sim:0")), true, 9, 4);
  CHECK((holds(padded, {1, 9, 9, 9, 2, 3, 4, 9, 5, 6, 9, 9}) && holds(lengths, {1, 3, 2}) && lengths.is_cpu()));
  CHECK(holds(rnn::pad_sequence(sequences, true, 0, "left"), {0, 0, 1, 2, 3, 4, 0, 5, 6}));

  CHECK_REFUSED(rnn::pack_sequence(sequences), ValueError, "[1, 3, 2]", "enforce_sorted");
  CHECK_REFUSED(rnn::pack_padded_sequence(ones({2, 2}), tensor({3, 1})), ValueError, "2 steps", "3");
  CHECK_REFUSED(rnn::pack_padded_sequence(ones({2, 3}), tensor({2, 1})), ShapeError, "batch_first");
  CHECK_REFUSED(rnn::pad_packed_sequence(packed, false, 0, 2), ValueError, "total_length");
}

TEST_CASE("Attention follows its formula, with masks and extra keys") {
  auto attention = with_sample_weights(nn::MultiheadAttention(
      nn::MultiheadAttentionOptions(4, 2).kdim(3).vdim(5).add_bias_kv(true).add_zero_attn(true)));
  const Tensor q = sample({2, 2, 4}, 1), k = sample({3, 2, 3}, 2), v = sample({3, 2, 5}, 3), bias = sample({2, 3}, 4);
  const Tensor padding = tensor({{false, false, false}, {false, true, true}});
  const auto [output, weights] = attention(q, k, v, padding, true, bias);
  const Tensors offsets = attention->in_proj_bias.chunk(3);
  const auto entries = [](const Tensor& projected, const Tensor& learned) {
    return cat({projected, learned[0], zeros_like(learned[0])});
  };
  for (const int64_t i : {0, 1}) {
    const Tensor mixed =
        plain_attention(linear(q.select(1, i), attention->q_proj_weight, offsets[0]),
                        entries(linear(k.select(1, i), attention->k_proj_weight, offsets[1]), attention->bias_k),
                        entries(linear(v.select(1, i), attention->v_proj_weight, offsets[2]), attention->bias_v), 2,
                        constant_pad_nd(bias.masked_fill(padding[i], -INFINITY), {0, 2}));
    CHECK(close(output.select(1, i), attention->out_proj(mixed)));
  }
  CHECK((weights.sizes() == IntArrayRef({2, 2, 5}) && close(weights.sum(2), ones({2, 2}, kDouble))));

  const auto fused = [&](const Tensors& in) {
    return std::get<0>(attention(in[0], in[1], in[2], padding, false, bias.expand({4, 2, 3})));
  };
  CHECK(close(fused({q, k, v}), output));
  CHECK(close(std::get<0>(attention(q.select(1, 1), k.select(1, 1), v.select(1, 1), padding[1], true, bias)),
              output.select(1, 1)));
  check_derivatives(*attention, {q, k, v}, fused);

  CHECK_REFUSED(attention(q, k, v.slice(0, 1)), ShapeError, "one length");
  CHECK_REFUSED(attention(q, k, v, padding.t()), ShapeError, "key_padding_mask must be [2, 3]");
  CHECK_REFUSED(attention(q, k, v, Tensor(), true, bias.t()), ShapeError, "attn_mask must be [2, 3]");
  CHECK_REFUSED(nn::MultiheadAttention(4, 3), ValueError, "num_heads, 3");
}

TEST_CASE("A sequence that is all padding attends to nothing, and spoils no gradient") {
  auto attention = with_sample_weights(nn::MultiheadAttention(4, 2));
  const Tensor x = sample({3, 2, 4}), padding = tensor({{false, false, true}, {true, true, true}});
  const auto slope = [&](const Tensor& output, bool create_graph) {
    return autograd::grad({output.sin().sum()}, {attention->in_proj_weight}, {}, true, create_graph)[0];
  };
  const Tensor first = x.select(1, 0), alone = std::get<0>(attention(first, first, first, padding[0]));
  for (const Tensor& mask : {padding, zeros({2, 3}).masked_fill(padding, -INFINITY)}) {
    for (const bool need_weights : {false, true}) {
      const auto [output, weights] = attention(x, x, x, mask, need_weights);
      CHECK(close(output.select(1, 1), attention->out_proj->bias.expand({3, 4})));
      CHECK((!need_weights || weights[1].eq(0).all().item<bool>()));
      for (const bool create_graph : {false, true}) CHECK(close(slope(output, create_graph), slope(alone, false)));
    }
    // Dropout takes another path.
    auto net = with_sample_weights(nn::Transformer(nn::TransformerOptions(4, 2, 1, 1).dim_feedforward(3)));
    for (const bool training : {false, true}) {
      net->train(training);
      const Tensor y = net->forward(x, x, {}, ones({3, 3}, kBool).triu(1), {}, mask, mask, mask);
      for (const Tensor& grad : autograd::grad({y.sin().sum()}, net->parameters()))
        CHECK(grad.isfinite().all().item<bool>());
    }
  }
}

TEST_CASE("Self-attention's one projection equals three") {
  auto attention = with_sample_weights(nn::MultiheadAttention(4, 2));
  const Tensor x = sample({3, 2, 4});
  CHECK(close(std::get<0>(attention(x, x, x)), std::get<0>(attention(x, x.clone(), x.clone()))));
}

TEST_CASE("Transformer layers are their parts, in order") {
  const auto options = nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(3).dropout(0).activation(
      [](const Tensor& x) { return x.sin(); });
  auto encoder = with_sample_weights(nn::TransformerEncoderLayer(options));
  auto decoder = with_sample_weights(nn::TransformerDecoderLayer(options));
  const Tensor x = sample({3, 2, 4}, 1), memory = sample({2, 2, 4}, 2);

  Tensor y = encoder->norm1(x + std::get<0>(encoder->self_attn(x, x, x)));
  CHECK(close(encoder(x), encoder->norm2(y + encoder->linear2(encoder->linear1(y).sin()))));
  y = decoder->norm1(x + std::get<0>(decoder->self_attn(x, x, x)));
  y = decoder->norm2(y + std::get<0>(decoder->multihead_attn(y, memory, memory)));
  CHECK(close(decoder(x, memory), decoder->norm3(y + decoder->linear2(decoder->linear1(y).sin()))));
}

TEST_CASE("A transformer's masks hide the future and the padding") {
  auto net = with_sample_weights(
      nn::Transformer(nn::TransformerOptions(4, 2, 2, 1).dim_feedforward(3).dropout(0).activation(kGELU)));
  const Tensor source = sample({3, 1, 4}, 1), target = sample({4, 1, 4}, 2), padding = tensor({{false, false, true}});
  const auto run = [&](const Tensors& in) {
    return net->forward(in[0], in[1], {}, nn::TransformerImpl::generate_square_subsequent_mask(4), {}, padding, {},
                        padding);
  };
  const Tensor shorter = net->forward(source.slice(0, 0, 2), target.slice(0, 0, 2), {}, ones({2, 2}, kBool).triu(1));
  CHECK(close(run({source, target}).slice(0, 0, 2), shorter));
  check_derivatives(*net, {source, target}, run);
  CHECK(same_bits(net->clone()->as<nn::Transformer>()->forward(source, target), net(source, target)));
  CHECK(net->named_parameters().contains("decoder.layers.0.multihead_attn.out_proj.bias"));
  CHECK_REFUSED(net(source, ones({4, 1, 5}, kDouble)), ShapeError, "in decoder.layers.0.self_attn");
}

TEST_CASE("A stack's layers start equal, and part on reset") {
  nn::TransformerEncoder stack(nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(3), 2);
  const auto weights = stack->named_parameters();
  const Tensor &first = weights["layers.0.linear1.weight"], &second = weights["layers.1.linear1.weight"];
  CHECK((first.equal(second) && !first.is_alias_of(second)));
  stack->reset_parameters();
  CHECK_FALSE(first.equal(second));
}
