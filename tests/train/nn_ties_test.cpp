#include <thread>

#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using Names = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

namespace {

template <class T>
std::shared_ptr<T> clone_of(const T& module) {
  return std::dynamic_pointer_cast<T>(module.clone());
}

// Ties a field of one module to the same field of its like, and follows the tensor through everything that lists it.
template <class Impl, class Owner>
void check_tie(const nn::ModuleHolder<Impl>& second, Tensor Owner::*field, const std::string& name) {
  INFO(second->name() << ", " << name);
  const std::shared_ptr<Impl> first = clone_of(*second);
  const Tensor shared = (*first).*field;
  const nn::ModuleList net(second, first);
  const auto count = [](const nn::Module& module) { return module.parameters().size() + module.buffers().size(); };
  const size_t before = count(*net);
  (*second.ptr()).*field = shared;
  CHECK(count(*net) == before - 1);
  const nn::StateDict state = net->state_dict();
  CHECK((state.size() == before && state["0." + name].is_alias_of(shared) && state["1." + name].is_alias_of(shared)));

  const auto copy = clone_of(*net);
  const Tensor cloned = copy->at<Impl>(0).*field;
  CHECK((cloned.is_same(copy->at<Impl>(1).*field) && !cloned.is_alias_of(shared) && same_bits(cloned, shared)));
  CHECK(count(*copy) == before - 1);
  copy->to(Device("sim:0"));
  CHECK((cloned.is_sim() && shared.is_cpu()));
}
#define CHECK_TIE(module, field) check_tie(module, &decltype(module)::ContainedType::field, #field)

struct Gain final : nn::Cloneable<Gain> {
  Gain() { reset(); }
  void reset() override { register_parameter("gain", gain = randn({2})); }
  Tensor forward(const Tensor& x) { return x * gain; }
  Tensor gain;
};

// Registers its submodule's tensor again.
struct Borrower final : nn::Cloneable<Borrower> {
  explicit Borrower(bool takes_result) : takes_result(takes_result) { reset(); }
  void reset() override {
    inner = register_module("inner", std::make_shared<Gain>());
    const Tensor registered = register_parameter("borrowed", borrowed = inner->gain);
    if (takes_result) borrowed = registered;
  }
  bool takes_result;
  std::shared_ptr<Gain> inner;
  Tensor borrowed;
};

}  // namespace

TEST_CASE("Every tensor field of the library's modules can be tied") {
  CHECK_TIE(nn::Linear(2, 2), weight);
  CHECK_TIE(nn::Linear(2, 2), bias);
  CHECK_TIE(nn::Bilinear(2, 2, 2), weight);
  CHECK_TIE(nn::Conv2d(2, 2, 1), weight);
  CHECK_TIE(nn::ConvTranspose1d(2, 2, 1), bias);
  CHECK_TIE(nn::Embedding(3, 2), weight);
  CHECK_TIE(nn::EmbeddingBag(3, 2), weight);
  CHECK_TIE(nn::PReLU(), weight);
  CHECK_TIE(nn::GroupNorm(1, 2), bias);
  CHECK_TIE(nn::LayerNorm(std::vector<int64_t>{2}), weight);
  CHECK_TIE(nn::BatchNorm1d(2), weight);
  CHECK_TIE(nn::BatchNorm1d(2), bias);
  CHECK_TIE(nn::BatchNorm1d(2), running_mean);
  CHECK_TIE(nn::BatchNorm1d(2), running_var);
  CHECK_TIE(nn::BatchNorm1d(2), num_batches_tracked);
  CHECK_TIE(nn::LSTMCell(2, 2), weight_ih);
  CHECK_TIE(nn::GRUCell(2, 2), weight_hh);
  CHECK_TIE(nn::RNNCell(2, 2), bias_ih);
  CHECK_TIE(nn::RNNCell(2, 2), bias_hh);
  CHECK_TIE(nn::MultiheadAttention(2, 1), in_proj_weight);
  CHECK_TIE(nn::MultiheadAttention(2, 1), in_proj_bias);
  const auto apart = nn::MultiheadAttentionOptions(2, 1).kdim(3).add_bias_kv(true);
  CHECK_TIE(nn::MultiheadAttention(apart), q_proj_weight);
  CHECK_TIE(nn::MultiheadAttention(apart), k_proj_weight);
  CHECK_TIE(nn::MultiheadAttention(apart), v_proj_weight);
  CHECK_TIE(nn::MultiheadAttention(apart), bias_k);
  CHECK_TIE(nn::MultiheadAttention(apart), bias_v);
  CHECK_TIE(nn::CrossEntropyLoss(nn::CrossEntropyLossOptions().weight(ones({2}))), weight);
  CHECK_TIE(nn::BCEWithLogitsLoss(nn::BCEWithLogitsLossOptions().pos_weight(ones({2}))), pos_weight);
}

TEST_CASE("An assigned leaf replaces the parameter, and a computed tensor does not") {
  nn::Linear layer(nn::LinearOptions(2, 1).bias(false));
  const Tensor weight = layer->weight = leaf({3, 4}, {1, 2}), bias = layer->bias = leaf({1});
  layer(constant({1, 2})).backward();
  layer->zero_grad();
  CHECK((!weight.grad().defined() && !bias.grad().defined()));
  CHECK(holds(nn::utils::parameters_to_vector(layer->parameters()), {3, 4, 1}));
  CHECK(holds(clone_of(*layer)->forward(constant({1, 2})), {12}));

  for (const bool records : {true, false}) {
    const AutoGradMode mode(records);
    layer->weight = weight / weight.norm();
    CHECK(layer->parameters()[0].is_same(weight));
    CHECK(holds(clone_of(*layer)->forward(constant({1, 2})), {3.2}));
  }
  layer->weight = Tensor();
  bias.set_requires_grad(false);
  CHECK((layer->parameters()[0].is_same(weight) && layer->parameters()[1].is_same(bias)));
  layer->bias = Tensor();
  CHECK(layer->named_parameters().keys() == Names{"weight"});
}

TEST_CASE("A frozen table can be tied, and a constant is moved but said not to be saved") {
  const nn::Embedding words = nn::Embedding::from_pretrained(ones({3, 2}));
  nn::Linear head(2, 3);
  head->weight = words->weight;
  const nn::Sequential net(words, head);
  CHECK(clone_of(*net)->parameters().size() == 2);
  CHECK(net->state_dict()["1.weight"].is_alias_of(words->weight));

  head->bias = zeros({3});
  head->to(kDouble);
  CHECK(holds(head(constant({1, 2})), {3, 3, 3}));
  const StandardError log;
  CHECK_FALSE(net->state_dict()["1.bias"].is_alias_of(head->bias));
  CHECK(mentions(log.text(), {"'bias' of 1", "not saved", "copy_"}));
}

TEST_CASE("A shared tensor is listed, clipped and flattened once, and found by each name") {
  nn::Linear layer(nn::LinearOptions(2, 1).bias(false));
  const Tensor weight = layer->weight = leaf({1, 2}, {1, 2});
  auto named = nn::Sequential(layer, nn::PReLU(), layer)->named_parameters();
  CHECK((named.keys() == Names{"0.weight", "1.weight"} && named["2.weight"].is_same(weight)));
  named.erase("0.weight");
  CHECK_FALSE(named.contains("2.weight"));

  const Tensors twice{weight, weight};
  weight.mutable_grad() = constant({6, 8}, {1, 2});
  CHECK(close({nn::utils::clip_grad_norm_(twice, 5)}, {10}));
  CHECK(holds(weight.grad(), {3, 4}, 1e-6));
  nn::utils::vector_to_parameters(nn::utils::parameters_to_vector(twice) * 2, twice);
  CHECK(holds(nn::utils::parameters_to_vector(twice), {2, 4}));
  CHECK(nn::utils::parameters_to_vector({weight.grad(), weight.grad()}).numel() == 4);
}

TEST_CASE("A clone shares what the original does, whatever the fields are called") {
  const auto gain = std::make_shared<Gain>();
  const auto net = clone_of(*nn::Sequential(gain, nn::Sequential(gain), gain));
  CHECK((net->ptr(0) == net->ptr(2) && net->ptr(0) == net->ptr(1)->children()[0] && net->ptr(0) != gain));
  CHECK((net->parameters().size() == 1 && net->at<Gain>(0).gain.is_same(net->parameters()[0])));

  const Borrower original(true);
  const auto copy = clone_of(original);
  CHECK((copy->parameters().size() == 1 && copy->borrowed.is_same(copy->inner->gain)));
  CHECK((same_bits(copy->borrowed, original.borrowed) && !copy->borrowed.is_alias_of(original.borrowed)));
  CHECK_REFUSED(Borrower(false).clone(), ValueError, "'borrowed'", "register_parameter returns");

  const auto list = clone_of(*nn::ModuleList(nn::ParameterList(gain->gain, gain->gain), gain));
  CHECK((list->parameters().size() == 1 && list->at<Gain>(1).gain.is_same(list->parameters()[0])));

  struct Pair final : nn::Cloneable<Pair> {
    Pair() { reset(); }
    void reset() override {
      left = register_module("left", std::make_shared<Gain>());
      right = register_module("right", std::make_shared<Gain>());
    }
    std::shared_ptr<Gain> left, right;
  } pair;
  pair.right = pair.replace_module("right", pair.left);
  const auto twins = clone_of(pair);
  CHECK((twins->parameters().size() == 1 && twins->left->gain.is_same(twins->right->gain)));
}

TEST_CASE("A module of the user's may show its fields") {
  struct Table final : nn::Cloneable<Table> {
    Table() { reset(); }
    void reset() override { table = register_parameter("table", zeros({3, 2})); }
    void visit_fields(FieldVisitor visit) override { visit("table", table); }
    Tensor table;
  };
  const auto table = std::make_shared<Table>();
  const nn::Embedding words(3, 2);
  table->table = words->weight;
  const auto copy = clone_of(*nn::ModuleList(table, words));
  CHECK((copy->parameters().size() == 1 && copy->at<Table>(0).table.is_same(copy->at<nn::EmbeddingImpl>(1).weight)));
}

TEST_CASE("A transposed tie holds in clones and in replicas") {
  nn::Linear encoder(3, 2), decoder(2, 3);
  nn::Sequential net(encoder, nn::Tanh(), decoder);
  net->to(kDouble);
  decoder->weight = encoder->weight.t();
  const Tensor x = sample({4, 3});
  const auto slope = [](const Tensor& y, const nn::Module& module) {
    return autograd::grad({y.cpu().sin().sum()}, {module.parameters()[0]})[0];
  };
  const Tensor expected = slope(net(x), *net);
  const auto copy = clone_of(*net);
  CHECK(close(slope(copy->forward(x), *copy), expected));
  CHECK(close(slope(nn::parallel::data_parallel(net, x, {"sim:0", "sim:1"}), *net), expected));
}

TEST_CASE("zero_grad(false) keeps the gradient's handle, from any thread") {
  nn::Linear layer(1, 1);
  layer->weight = leaf({2}, {1, 1});
  const Tensor grad = layer->weight.mutable_grad() = constant({5}, {1, 1});
  std::thread lister([&] { layer->parameters(); });
  layer->zero_grad(false);
  lister.join();
  CHECK((layer->weight.grad().is_same(grad) && holds(grad, {0})));
}
