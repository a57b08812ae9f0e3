#include <thread>

#include "pullback/pullback.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using nn::utils::spectral_norm;
using nn::utils::weight_norm;
using Names = std::vector<std::string>;

namespace {

struct NormalisesItself : nn::Cloneable<NormalisesItself> {
  NormalisesItself() { NormalisesItself::reset(); }
  void reset() override {
    weight = register_parameter("weight", randn({3, 3}));
    weight_norm(*this);
    head = register_module("head", spectral_norm(nn::Linear(3, 2)));
  }
  Tensor forward(const Tensor& x) { return head(x.mm(weight)); }

  Tensor weight;
  nn::Linear head{nullptr};
};

}  // namespace

TEST_CASE("weight_norm keeps the function, and so does its removal") {
  nn::Linear layer(3, 2);
  const Tensor x = randn({4, 3}), before = layer(x);
  weight_norm(layer);
  CHECK((layer->named_parameters().keys() == Names{"bias", "weight_g", "weight_v"} && close(layer(x), before, 1e-6)));
  layer->named_parameters()["weight_g"].data().mul_(2);
  const Tensor doubled = layer->forward(x);
  CHECK(close(doubled - layer->bias, (before - layer->bias) * 2, 1e-6));
  nn::utils::remove_weight_norm(layer);
  CHECK((layer->named_parameters().keys() == Names{"bias", "weight"} && same_bits(layer(x), doubled)));
  layer(x).sum().backward();
  CHECK(layer->weight.grad().defined());
}

TEST_CASE("spectral_norm is right at once, and changes nothing in evaluation") {
  nn::Linear layer(3, 3);
  layer->weight.data().copy_(diag(tensor({1.0, -8.0, 2.0})));
  spectral_norm(layer)->eval();
  const Tensor u = layer->named_buffers()["weight_u"];
  const int64_t writes = u._version();
  layer(ones({3}));
  CHECK((holds(layer->weight.diag(), {0.125, -1, 0.25}, 1e-5) && u._version() == writes));
  nn::utils::remove_spectral_norm(layer);
  CHECK((layer->buffers().empty() && layer->weight.is_leaf() && holds(layer->weight.diag(), {0.125, -1, 0.25}, 1e-5)));
}

TEST_CASE("a normalised module can be cloned, moved, split over devices and checkpointed") {
  nn::Sequential net(weight_norm(nn::Linear(3, 3)), NormalisesItself(), spectral_norm(nn::Linear(2, 2)));
  net->eval();
  const Tensor x = randn({4, 3}), y = net(x);
  const auto expected = autograd::grad({y.sum()}, net->parameters());
  const auto check_same = [&](const Tensor& result, const std::vector<Tensor>& parameters) {
    const auto grads = autograd::grad({result.sum()}, parameters);
    CHECK(close(result, y, 1e-5));
    for (size_t i = 0; i < expected.size(); ++i) CHECK(close(grads.at(i), expected[i], 1e-4));
  };
  const auto copy = std::dynamic_pointer_cast<nn::SequentialImpl>(net->clone());
  CHECK(same_bits(copy->at<nn::LinearImpl>(0).weight, net->at<nn::LinearImpl>(0).weight));
  copy->to(Device("sim"));
  check_same(copy->forward(x.to("sim")), copy->parameters());
  check_same(nn::parallel::data_parallel(net, x, {"sim:0", "sim:1"}), net->parameters());
  check_same(autograd::checkpoint([&](const Tensor& input) { return net(input); }, x), net->parameters());
}

TEST_CASE("attention follows the normalised weight of its projection, which it never calls") {
  nn::MultiheadAttention attention(4, 2);
  weight_norm(attention->out_proj);
  const Tensor x = randn({3, 1, 4}), before = std::get<0>(attention(x, x, x));
  attention->named_parameters()["out_proj.weight_g"].data().mul_(2);
  CHECK(close(std::get<0>(attention(x, x, x)), before * 2, 1e-6));
}

TEST_CASE("threads may infer with one normalised module") {
  nn::Linear layer = weight_norm(nn::Linear(8, 8));
  const Tensor x = randn({2, 8}), expected = layer(x);
  std::atomic<int> right{0};
  const auto infer = [&] {
    const InferenceMode inference;
    for (int i = 0; i < 200; ++i) right += same_bits(layer(x), expected);
  };
  std::thread other(infer);
  infer();
  other.join();
  layer(x).sum().backward();
  CHECK((right == 400 && layer->parameters().back().grad().defined()));
}

TEST_CASE("a normalisation that cannot work is refused, and changes nothing") {
  nn::Linear layer(3, 2);
  CHECK_REFUSED(weight_norm(layer, "gain"), ValueError, "weight_norm", "'gain'");
  CHECK_REFUSED(weight_norm(layer, "weight", 5), IndexError, "5");
  CHECK_REFUSED(spectral_norm(layer, "weight", 0), ValueError, "n_power_iterations");
  CHECK_REFUSED(nn::utils::remove_weight_norm(layer), ValueError, "has no weight_norm");
  CHECK_REFUSED(weight_norm(nn::GRU(2, 2), "weight_hh_l0"), ValueError, "no field");
  layer->bias.data().zero_();
  CHECK_REFUSED(weight_norm(layer, "bias"), ValueError, "all zeros");
  CHECK(layer->named_parameters().keys() == Names{"weight", "bias"});
  CHECK_REFUSED(spectral_norm(weight_norm(layer)), ValueError, "already has a weight_norm");
  CHECK_REFUSED(nn::utils::remove_spectral_norm(layer), ValueError, "has no spectral_norm");
}

TEST_CASE("requires_grad_ freezes and thaws a whole tree") {
  nn::Sequential net(nn::Linear(2, 2), nn::RMSNorm(nn::RMSNormOptions({2})));
  net->register_parameter("count", zeros({1}, kLong), false);
  net->requires_grad_(false);
  CHECK(!net(ones({2})).requires_grad());
  CHECK(std::ranges::count_if(net->requires_grad_().parameters(), &Tensor::requires_grad) == 3);
  CHECK(str(*net[1]) == "torch::nn::RMSNorm([2], eps=None, elementwise_affine=true)");
}
