#include <map>

#include "pullback/pullback.h"
#include "support/testing.h"

using namespace pullback;
using autograd::variable_list;
using testing::close;
using testing::sample;

namespace {

nn::Sequential small_net() {
  nn::Sequential net(nn::Linear(3, 4), nn::LayerNorm(nn::LayerNormOptions({4})), nn::Tanh(), nn::Linear(4, 2));
  net->to(kDouble);
  return net;
}

}  // namespace

TEST_CASE("functional_call gives each example's gradient by name") {
  nn::Sequential net = small_net();
  const Tensor inputs = sample({5, 3}), labels = tensor({0, 1, 1, 0, 1});
  const auto loss = [&](const OrderedDict<std::string, Tensor>& state, const Tensor& x, const Tensor& y) {
    return nn::functional::cross_entropy(func::functional_call(net, state, x), y);
  };
  const auto all = func::vmap(func::grad(loss), {std::nullopt, 0, 0})(net->named_parameters(), inputs, labels);
  for (int64_t i = 0; i < 5; ++i)
    for (const auto& [name, parameter] : net->named_parameters())
      CHECK(close(all[name][i],
                  autograd::grad({nn::functional::cross_entropy(net(inputs[i]), labels[i])}, {parameter})[0]));
  CHECK(!net->parameters()[0].grad().defined());
}

TEST_CASE("functional_call under vmap runs an ensemble, and trains it") {
  nn::Sequential first = small_net(), second = small_net();
  variable_list stacked;
  for (size_t i = 0; i < first->parameters().size(); ++i)
    stacked.push_back(stack({first->parameters()[i], second->parameters()[i]}));
  const Tensor x = sample({5, 3});
  const Tensor y =
      func::vmap([&](const variable_list& state) { return func::functional_call(first, state, x); })(stacked);
  CHECK(close(y, stack({first(x), second(x)})));
  y.sin().sum().backward();
  for (const Tensor& parameter : second->parameters())
    CHECK(close(parameter.grad(), autograd::grad({second(x).sin().sum()}, {parameter})[0]));
}

TEST_CASE("functional_call writes into the buffers that it is given, and puts the module's back") {
  nn::BatchNorm1d norm(2);
  norm->to(kDouble);
  const Tensor batches = sample({3, 4, 2}), means = zeros({3, 2}, kDouble), variances = ones({3, 2}, kDouble);
  const auto run = [&](const Tensor& x, const Tensor& mean, const Tensor& variance) {
    return func::functional_call(norm, std::map<std::string, Tensor>{{"running_mean", mean}, {"running_var", variance}},
                                 x);
  };
  func::vmap(run)(batches, means, variances);
  CHECK(close(means, 0.1 * batches.mean(1)));
  CHECK_REFUSED(func::vmap([&](const Tensor& x) { return norm(x); })(batches), BatchingError, "BatchNorm");
  CHECK_REFUSED(run(sample({4, 7}), means[0], variances[0]), ShapeError, "[4, 7]");
  CHECK(testing::holds(norm->running_mean, {0, 0}));

  CHECK_REFUSED(run(batches[0], means, variances[0]), ShapeError, "running_mean", "[3, 2]");
  CHECK_REFUSED(func::functional_call(norm, std::map<std::string, Tensor>{{"scale", means}}, batches[0]), ValueError,
                "\"scale\"");
  CHECK_REFUSED(func::functional_call(*norm, variable_list{}, batches[0]), ValueError, "2 parameters");
}
