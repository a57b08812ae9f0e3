// A sequence of several steps runs as one op. One step runs as separate ops, so step by step is the reference.
#include "kernels/simd_targets.h"
#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "train/nn_checks.h"

using namespace pullback;
using namespace testing;
using Tensors = std::vector<Tensor>;
namespace rnn = nn::utils::rnn;

namespace {

/// The outputs and then the last state, from the input and then the first state.
template <class Layer>
Tensors run(Layer layer, const Tensors& in) {
  if constexpr (std::is_same_v<Layer, nn::LSTM>) {
    const auto [output, state] = layer(in[0], std::tuple(in[1], in[2]));
    return {output, std::get<0>(state), std::get<1>(state)};
  } else {
    const auto [output, state] = layer(in[0], in[1]);
    return {output, state};
  }
}

template <class Layer>
Tensors run_step_by_step(Layer layer, Tensors values) {
  Tensors outputs;
  for (const Tensor& step : values[0].split(1)) {
    values[0] = step;
    values = run(layer, values);
    outputs.push_back(values[0]);
  }
  values[0] = cat(outputs);
  return values;
}

/// The results, followed by the gradients of `inputs` and of the parameters.
Tensors with_gradients(Tensors results, Tensors inputs, const nn::Module& layer) {
  Tensors seeds;
  for (const Tensor& result : results) seeds.push_back(sample(result.sizes(), seeds.size() + 7).to(result.options()));
  for (const Tensor& parameter : layer.parameters()) inputs.push_back(parameter);
  for (const Tensor& gradient : autograd::grad(results, inputs, seeds)) results.push_back(gradient);
  return results;
}

template <class Layer>
Tensors inputs_for(const Layer& layer, int64_t steps, int64_t batch) {
  const auto& options = layer->options;
  Tensors inputs{sample({steps, batch, options.input_size()}, 1)};
  for (int part = 0; part < (std::is_same_v<Layer, nn::LSTM> ? 2 : 1); ++part)
    inputs.push_back(sample({options.bidirectional() ? 2 : 1, batch, options.hidden_size()}, 2 + part));
  for (Tensor& input : inputs) input = input.to(layer->parameters()[0].options()).requires_grad_();
  return inputs;
}

template <class Check>
void for_each_kind(int64_t units, bool bias, bool bidirectional, Check check) {
  manual_seed(5);
  check(nn::LSTM(nn::LSTMOptions(3, units).bias(bias).bidirectional(bidirectional)));
  check(nn::GRU(nn::GRUOptions(3, units).bias(bias).bidirectional(bidirectional)));
  check(nn::RNN(nn::RNNOptions(3, units).bias(bias).bidirectional(bidirectional)));
  check(nn::RNN(nn::RNNOptions(3, units).bias(bias).bidirectional(bidirectional).nonlinearity(kReLU)));
}

/// Sequences that shorten from one row of the batch to the next.
template <class Layer>
Tensors run_packed(Layer layer, const Tensor& input) {
  const Tensor lengths = linspace(input.size(0), 1, input.size(1)).to(kLong);
  return {std::get<0>(layer->forward_with_packed_input(rnn::pack_padded_sequence(input, lengths))).data()};
}

}  // namespace

TEST_CASE("A whole sequence gives the values and gradients of its steps") {
  const auto [batch, units] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {9, 3}, {1, 150}, {2, 37}, {13, 191}, {6, 300}}));
  CAPTURE(batch, units);
  const auto check = [batch = batch](auto layer) {
    for (const ScalarType dtype : {kFloat, kDouble}) {
      layer->to(dtype);
      const Tensors inputs = inputs_for(layer, 5, batch);
      const Tensors whole = with_gradients(run(layer, inputs), inputs, *layer);
      const Tensors expected = with_gradients(run_step_by_step(layer, inputs), inputs, *layer);
      for (size_t i = 0; i < whole.size(); ++i) CHECK(close(whole[i], expected[i], dtype == kFloat ? 1e-5 : 1e-12));

      const NoGradGuard no_grad;
      const Tensors untraced = run(layer, inputs);
      for (size_t i = 0; i < untraced.size(); ++i) CHECK(same_bits(untraced[i], whole[i]));
    }
  };
  on_each_simd_target([&, units = units] { for_each_kind(units, units % 2 == 1, false, check); });
}

TEST_CASE("Packed sequences in both directions give what each gives alone") {
  for_each_kind(20, true, true, [](auto layer) {
    layer->to(kDouble);
    const Tensor input = inputs_for(layer, 6, 6)[0];
    Tensors alone;
    for (int64_t i = 0; i < 6; ++i) alone.push_back(std::get<0>(layer(input.select(1, i).narrow(0, 0, 6 - i))));
    const Tensors together = with_gradients(run_packed(layer, input), {input}, *layer);
    const Tensors expected = with_gradients({rnn::pack_sequence(alone).data()}, {input}, *layer);
    for (size_t i = 0; i < together.size(); ++i) CHECK(close(together[i], expected[i]));
  });
}

TEST_CASE("A sequence has the same bits with any number of threads, and on a simulated device") {
  // Threads take rows in the first, and units in the others.
  const auto [batch, units] = GENERATE(table<int64_t, int64_t>({{61, 40}, {7, 300}, {1, 470}}));
  for_each_kind(units, true, true, [batch = batch](auto layer) {
    const auto results = [&](int threads) {
      const ThreadCount count(threads);
      const Tensor input = inputs_for(layer, 6, batch)[0];
      return with_gradients(run_packed(layer, input), {input}, *layer);
    };
    const Tensors expected = results(1);
    for (const int threads : {2, 3, 8}) {
      if (threads == 8) layer->to(Device("sim:0"));
      const Tensors actual = results(threads);
      for (size_t i = 0; i < actual.size(); ++i) CHECK(same_bits(actual[i].cpu(), expected[i]));
    }
  });
}

TEST_CASE("A sequence is twice differentiable, also from a state that the same weights made") {
  for_each_kind(2, true, true, [](auto layer) {
    layer = with_sample_weights(layer);
    check_derivatives(*layer, inputs_for(layer, 4, 2), [&](const Tensors& in) {
      Tensors carried = run(layer, in);
      carried[0] = in[0];
      return run(layer, carried);
    });
  });
}

TEST_CASE("A sequence's results may be written to, and its weights may not") {
  auto lstm = with_sample_weights(nn::LSTM(3, 4));
  const Tensors inputs = inputs_for(lstm, 5, 2), results = run(lstm, inputs);
  const Tensor expected = autograd::grad({results[0].sum() * 2}, {inputs[0]}, {}, true)[0];
  const Tensor loss = results[0].mul_(2).sum();
  CHECK(same_bits(autograd::grad({loss}, {inputs[0]}, {}, true)[0], expected));
  {
    const NoGradGuard no_grad;
    lstm->named_parameters()["weight_hh_l0"].add_(1);
  }
  CHECK_REFUSED(loss.backward(), Error, "add_", "[16, 4]");
}

TEST_CASE("A sequence refuses parameters that do not fit it") {
  nn::GRU gru(3, 4);
  CHECK_REFUSED(gru(ones({5, 2, 3}, kDouble)), TypeError, "float64");
  gru->named_parameters()["weight_hh_l0"].set_data(ones({12, 5}));
  CHECK_REFUSED(gru(ones({5, 2, 3})), ShapeError, "[12, 5]");
}
