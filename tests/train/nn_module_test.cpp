#include <sstream>

#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using Names = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

namespace {

template <class T>
std::string printed(const T& value) {
  std::ostringstream stream;
  stream << value;
  return stream.str();
}

std::string line(int number) { return "nn_module_test.cpp:" + std::to_string(number); }

struct ScaledImpl final : nn::Cloneable<ScaledImpl> {
  ScaledImpl() { reset(); }
  void reset() override {
    inner = register_module("inner", nn::Linear(2, 2));
    gain = register_parameter("gain", full({1}, 2.0));
    calls = register_buffer("calls", zeros({}, kLong));
  }
  Tensor forward(const Tensor& x, double shift = 0) { return inner(x) * gain + shift; }

  nn::Linear inner{nullptr};
  Tensor gain, calls;
};
TORCH_MODULE(Scaled);

struct Square : nn::Module {
  static constexpr int kLine = __LINE__ + 1;
  Tensor forward(Tensor& x) { return x.mm(x); }
};

struct Shift : nn::Module {
  Tensor forward(Tensor x, int amount) { return x + amount; }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, nn::AnyValue(5)})
};

}  // namespace

TEST_CASE("OrderedDict keeps its order through growth and removal") {
  OrderedDict<std::string, int> dict;
  for (int i = 0; i < 300; ++i) dict.insert(std::to_string(i), i);
  dict.erase("7");
  int found = 0;
  for (int i = 0; i < 300; ++i) found += dict.contains(std::to_string(i)) && dict[std::to_string(i)] == i;
  CHECK(found == 299);
  CHECK((dict[7].key() == "8" && *dict.back() == 299 && dict.find("7") == nullptr));
  CHECK_REFUSED(dict.insert("8", 0), ValueError, "'8'", "already");
  CHECK_REFUSED(dict["7"], ValueError, "'7'");
  CHECK_REFUSED(dict[299], IndexError, "299");
}

TEST_CASE("Options expand one number, and know their tags") {
  auto options = nn::Conv2dOptions(1, 2, 3).stride({2, 1}).padding(4);
  CHECK(IntArrayRef(options.kernel_size()) == IntArrayRef({3, 3}));
  CHECK(std::get<ExpandingArray<2>>(options.padding())->at(1) == 4);
  CHECK(std::holds_alternative<enumtype::kSame>(options.padding(kSame).padding()));
  CHECK(std::holds_alternative<enumtype::kZeros>(options.padding_mode()));
  CHECK(enumtype::get_enum_name(nn::MSELossOptions(kSum).reduction()) == "kSum");
  CHECK_REFUSED(options.stride({1, 2, 3}), ValueError, "2 values", "3");
}

TEST_CASE("The tree lists parents before children, on the stack too") {
  nn::Module net;
  net.register_module("a", Scaled());
  net.register_parameter("absent", Tensor());
  net.register_parameter("own", ones({1}), false);
  CHECK(net.named_parameters().keys() == Names{"own", "a.gain", "a.inner.weight", "a.inner.bias"});
  CHECK(net.named_buffers().keys() == Names{"a.calls"});
  CHECK(net.named_modules("net").keys() == Names{"net", "net.a", "net.a.inner"});
  CHECK(net.modules()[0].get() == &net);
  CHECK(net.modules()[2]->path() == "a.inner");
  CHECK_FALSE(net.parameters(false)[0].requires_grad());

  net.replace_module("a", nn::Tanh());
  CHECK(net.children()[0]->name() == "torch::nn::TanhImpl");
  CHECK((net.children()[0]->as<nn::Tanh>() && !net.children()[0]->as<nn::ReLU>()));
  net.unregister_module("a");
  CHECK(net.children().empty());
}

TEST_CASE("A bad registration changes nothing") {
  const auto parent = std::make_shared<nn::Module>();
  const auto child = parent->register_module("child", std::make_shared<nn::Module>());
  const Tensor tensor = ones({1});
  parent->register_parameter("taken", ones({1}));
  CHECK_REFUSED(parent->register_parameter("taken", tensor), ValueError, "taken");
  CHECK_REFUSED(parent->register_buffer("a.b", tensor), ValueError, "a.b", "dot");
  CHECK_REFUSED(parent->register_module("", nn::ReLU()), ValueError, "empty");
  CHECK_REFUSED(parent->register_module("later", nn::Linear(nullptr)), ValueError, "empty");
  CHECK_REFUSED(child->register_module("loop", parent), ValueError, "itself");
  CHECK((!tensor.requires_grad() && parent->modules().size() == 2));
}

TEST_CASE("to() keeps identities, moves gradients and leaves counters whole") {
  Scaled net;
  const Tensor weight = net->inner->weight;
  net(ones({1, 2})).sum().backward();
  net->to(Device("sim:1"), kDouble);
  CHECK((weight.is_same(net->inner->weight) && weight.is_leaf() && weight.requires_grad()));
  for (const Tensor& tensor : {weight, weight.grad()})
    CHECK((tensor.device() == Device("sim:1") && tensor.scalar_type() == kDouble));
  CHECK((net->calls.is_sim() && net->calls.scalar_type() == kLong));
  net(ones({1, 2}, weight.options())).sum().backward();
  CHECK(holds(weight.grad(), {4, 4, 4, 4}));
  CHECK_REFUSED(net->to(kInt), TypeError, "int32");

  net->zero_grad(false);
  CHECK(holds(weight.grad(), {0, 0, 0, 0}));
  net->zero_grad();
  CHECK_FALSE(weight.grad().defined());
}

TEST_CASE("A clone has equal values of its own, and the same state") {
  nn::Sequential net({{"first", Scaled()}, {"norm", nn::BatchNorm1d(2)}, {"last", nn::Functional(pullback::tanh)}});
  net->forward(randn({4, 2}));
  net->eval();
  net->parameters()[0].set_requires_grad(false);
  nn::Sequential copy(std::dynamic_pointer_cast<nn::SequentialImpl>(net->clone()));
  const Tensor x = randn({3, 2}), expected = net->forward(x);
  for (const Tensor& parameter : net->parameters()) parameter.detach().zero_();
  CHECK(same_bits(copy->forward(x), expected));
  CHECK(copy->named_parameters().keys() == net->named_parameters().keys());
  CHECK((!copy[1]->is_training() && !copy->parameters()[0].requires_grad()));
  CHECK(copy->at<ScaledImpl>(0).inner->path() == "first.inner");
  CHECK_REFUSED(Square().clone(), NotImplementedError, "Square", "Cloneable");
}

TEST_CASE("Cloning to a device leaves tensors that came through options where they are") {
  nn::ModuleList parts(nn::Embedding::from_pretrained(ones({3, 2})),
                       nn::CrossEntropyLoss(nn::CrossEntropyLossOptions().weight(ones({3}))),
                       nn::ParameterList(ones({1}, requires_grad())));
  const auto copy = parts->clone(Device("sim:0"));
  CHECK((copy->parameters()[0].is_sim() && copy->parameters()[1].is_sim() && copy->buffers()[0].is_sim()));
  CHECK((parts->parameters()[0].is_cpu() && parts->parameters()[1].is_cpu() && parts->buffers()[0].is_cpu()));
}

TEST_CASE("AnyModule checks its arguments and fills in defaults") {
  Scaled scaled;
  nn::AnyModule any(scaled);
  const Tensor x = ones({1, 2});
  CHECK(same_bits(any.forward(x), scaled(x)));
  CHECK(same_bits(any.forward(x, 3.0), scaled(x, 3)));
  CHECK(holds(nn::AnyModule(Shift()).forward(x), {6, 6}));
  CHECK(any.get<Scaled>().get() == scaled.get());
  CHECK_REFUSED(any.forward(x, 3), TypeError, "double", "int");
  CHECK_REFUSED(any.forward(), TypeError, "more arguments");
  CHECK_REFUSED(any.forward(x, 1.0, 2.0), TypeError, "at most 2");
  CHECK_REFUSED(any.forward<int>(x), TypeError, "int");
  CHECK_REFUSED(any.get<nn::LinearImpl>(), TypeError, "LinearImpl");
  CHECK_REFUSED(nn::AnyModule().forward(x), ValueError, "empty");
}

TEST_CASE("Sequential nests, extends and passes any type") {
  nn::Sequential inner{Shift(), nn::Functional(pullback::reshape, std::vector<int64_t>{2, 1, 1})};
  nn::Sequential net(nn::Identity(), inner, nn::GRU(1, 3));
  CHECK(std::get<1>(net->forward<Tensor::Pair>(ones({2}))).sizes() == IntArrayRef({1, 1, 3}));
  inner->extend(*inner);
  CHECK(holds(inner(ones({2})), {11, 11}));
  CHECK_REFUSED(net[3], IndexError, "3");
  CHECK_REFUSED(nn::Sequential()->forward(ones({1})), ValueError, "empty");
}

TEST_CASE("A container uses the module that replaced another") {
  nn::Sequential net(nn::Linear(2, 3), nn::Tanh());
  const Tensor x = ones({1, 2});
  const auto wider = net->replace_module("0", nn::Linear(2, 5));
  net->replace_module("1", nn::Sigmoid());
  CHECK(same_bits(net->forward(x), wider->forward(x).sigmoid()));

  nn::Module& plain = *net;
  const auto last = plain.replace_module("0", nn::Linear(2, 7));
  CHECK_REFUSED(plain.replace_module("1", nn::Linear(7, 1)), TypeError, "replace_module", "Sigmoid", "Linear");
  CHECK_REFUSED(net->replace_module("2", nn::Tanh()), Error, "replace_module", "'2'");
  CHECK(net->parameters().size() == 2);
  CHECK(same_bits(net->forward(x), last->forward(x).sigmoid()));
  CHECK(same_bits(net->clone()->as<nn::Sequential>()->forward(x), net->forward(x)));

  nn::ModuleList list(nn::Linear(2, 3), nn::Tanh());
  const auto first = list->replace_module("0", nn::ReLU());
  CHECK(*list->begin() == first);
  CHECK(list->clone()->parameters().empty());
}

TEST_CASE("Lists and dictionaries register what they hold") {
  nn::ModuleList list(nn::ReLU(), nn::Linear(1, 2));
  list->insert(0, nn::PReLU());
  CHECK(list->named_parameters().keys() == Names{"0.weight", "2.weight", "2.bias"});
  CHECK((*list->begin() == list[0] && list->at<nn::LinearImpl>(2).options.out_features() == 2));
  CHECK_REFUSED(list->insert(5, nn::ReLU()), IndexError, "5");

  nn::ModuleDict dict;
  dict->update({{"b", nn::ReLU().ptr()}, {"a", nn::Tanh().ptr()}, {"b", nn::PReLU().ptr()}});
  CHECK((dict->keys() == Names{"b", "a"} && dict->named_parameters().keys() == Names{"b.weight"}));
  CHECK((dict->pop("b")->as<nn::PReLU>() && dict->parameters().empty()));

  nn::ParameterList numbers(ones({1}), ones({2}, requires_grad()));
  CHECK((numbers->named_parameters().keys() == Names{"0", "1"} && !numbers[0].requires_grad()));
  nn::ParameterDict named;
  named->insert("w", ones({1}));
  using Parameters = OrderedDict<std::string, Tensor>;
  CHECK_REFUSED(named->update(Parameters{{"w", ones({2})}, {"v", ones({2})}}), Error, "'v'");
  CHECK(named["w"].numel() == 1);
  named->insert("v", ones({2}));
  named->update(Parameters{{"w", ones({3})}});
  CHECK((named->keys() == Names{"w", "v"} && named["w"].numel() == 3));
}

TEST_CASE("A submodule that is registered by name takes no position in a list") {
  nn::ModuleList list;
  list->register_module("extra", nn::Tanh());
  list->push_back(nn::PReLU());
  list->insert(0, nn::ReLU());
  CHECK((list->size() == 2 && list[0]->as<nn::ReLU>() && list[1]->as<nn::PReLU>()));
  CHECK(list->named_children().keys() == Names{"extra", "0", "1"});
  CHECK_REFUSED(list[2], IndexError, "2");

  nn::Sequential net;
  net->register_module("extra", nn::Tanh());
  net->push_back("first", nn::PReLU());
  CHECK((net->size() == 1 && net[0]->as<nn::PReLU>()));
  CHECK(net->clone()->named_parameters().keys() == Names{"first.weight"});
}

TEST_CASE("Errors give the user's line and the module's path") {
  nn::Module root;
  nn::Sequential body = root.register_module("body", nn::Sequential(nn::ReLU(), Scaled()));
  nn::Linear head = root.register_module("head", nn::Linear(2, 2));
  nn::Sequential user = root.register_module("user", nn::Sequential(Square()));
  nn::Sequential layers = root.register_module("layers", nn::Sequential(nn::ReLU(), nn::Sequential(nn::Linear(2, 2))));
  nn::Sequential ours = root.register_module("ours", nn::Sequential(nn::Functional(pullback::reshape, 7)));
  const Tensor x = ones({1, 3});
  CHECK_REFUSED(head(x), ShapeError, "linear (", line(__LINE__) + ", in head)");
  CHECK_REFUSED(head->forward(x), ShapeError, line(__LINE__) + ", in head)");
  CHECK_REFUSED(layers(x), ShapeError, line(__LINE__) + ", in layers.1.0)");
  CHECK_REFUSED(ours->forward(x), ShapeError, line(__LINE__) + ", in ours.0)");
  CHECK_REFUSED(body->forward(x), ShapeError, "in body.1.inner)");
  CHECK_REFUSED(user->forward(x), ShapeError, line(Square::kLine) + ", in user.0)");
  nn::Sequential lambda(nn::Functional([](const Tensor& t) { return t.mm(t); }));
  CHECK_REFUSED(lambda(x), ShapeError, line(__LINE__ - 1) + ", in 0)");
  CHECK_REFUSED(x.mm(x), ShapeError, line(__LINE__) + ")");
}

TEST_CASE("Errors in constructors give the user's line") {
  CHECK_REFUSED(nn::Linear(2, -3), ValueError, "Linear (", line(__LINE__), "out_features", "-3");
  CHECK_REFUSED(nn::Conv2d(2, 2, 0), ValueError, "Conv2d (", line(__LINE__), "kernel_size");
  CHECK_REFUSED(nn::BatchNorm2d(-1), ValueError, "BatchNorm2d (", line(__LINE__));
  CHECK_REFUSED(nn::LSTM(2, 0), ValueError, "LSTM (", line(__LINE__));
  CHECK_REFUSED(nn::Embedding(-1, 2), ValueError, line(__LINE__));
  CHECK_REFUSED(nn::Dropout(1.5), ValueError, line(__LINE__), "1.5");
  CHECK_REFUSED(nn::Linear(nullptr)->weight, ValueError, line(__LINE__), "empty");
}

TEST_CASE("Hooks run once for each way of calling, and may replace tensors") {
  nn::Identity ours;
  Scaled theirs;
  int calls = 0;
  const auto count = [&](nn::Module&, const Tensors&, Tensors&) { ++calls; };
  ours->register_forward_hook(count);
  theirs->register_forward_hook(count);
  const Tensor x = ones({1, 2});
  ours(x), ours->forward(x), theirs(x), nn::Sequential(ours, theirs)(x);
  CHECK(calls == 5);

  const Tensor plain = theirs(x * 3);
  const unsigned before =
      theirs->register_forward_pre_hook([](nn::Module&, Tensors& inputs) { inputs[0] = inputs[0] * 3; });
  const unsigned after = theirs->register_forward_hook(
      [](nn::Module&, const Tensors& inputs, Tensors& outputs) { outputs[0] = outputs[0] + inputs[0]; });
  CHECK(same_bits(theirs(x), plain + 3));
  CHECK(same_bits(nn::Sequential(theirs)(x), plain + 3));
  CHECK(holds(x, {1, 1}));
  theirs->remove_hook(before);
  theirs->remove_hook(after);
  CHECK(same_bits(theirs(x * 3), plain));
  CHECK_REFUSED(theirs->remove_hook(after), ValueError, "no hook");
}

TEST_CASE("A hook sees every tensor of a nested result, may remove itself, and is blamed for its own errors") {
  nn::LSTM lstm(1, 2);
  Values seen;
  unsigned id = lstm->register_forward_hook([&](nn::Module& module, const Tensors&, Tensors& outputs) {
    module.remove_hook(id);
    seen.push_back(static_cast<double>(outputs.size()));
  });
  const Tensor x = ones({3, 1});
  lstm(x), lstm(x);
  CHECK(seen == Values{3});

  id = lstm->register_forward_pre_hook([](nn::Module&, Tensors& inputs) { inputs[0].mm(inputs[0]); });
  CHECK_REFUSED(lstm->forward(x), ShapeError, line(__LINE__ - 1));
  lstm->remove_hook(id);
  lstm->register_forward_pre_hook([](nn::Module&, Tensors& inputs) { inputs.clear(); });
  CHECK_REFUSED(lstm(x), ValueError, "hook");
}

TEST_CASE("Modules print as in libtorch") {
  const std::pair<std::string, const char*> cases[] = {
      {printed(nn::ReLU(true)), "ReLU(inplace=true)"},
      {printed(nn::Conv1d(nn::Conv1dOptions(2, 4, 3).padding(kSame).groups(2).bias(false).padding_mode(kReflect))),
       "Conv1d(2, 4, kernel_size=3, stride=1, padding='same', groups=2, bias=false, padding_mode=kReflect)"},
      {printed(nn::AdaptiveAvgPool2d(nn::AdaptiveAvgPool2dOptions({3, std::nullopt}))),
       "AdaptiveAvgPool2d(output_size=[3, None])"},
      {printed(nn::BatchNorm1d(nn::BatchNormOptions(4).momentum(std::nullopt))),
       "BatchNorm1d(4, eps=1e-05, momentum=None, affine=true, track_running_stats=true)"},
      {printed(nn::Embedding(nn::EmbeddingOptions(5, 2).padding_idx(-1))),
       "Embedding(num_embeddings=5, embedding_dim=2, padding_idx=4)"},
      {printed(nn::Sequential(nn::Sequential(nn::Tanh()), nn::MSELoss())),
       "Sequential(\n  (0): torch::nn::Sequential(\n    (0): torch::nn::Tanh()\n  )\n  (1): torch::nn::MSELoss()\n)"}};
  for (const auto& [text, expected] : cases) CHECK(text == std::string("torch::nn::") + expected);
}
