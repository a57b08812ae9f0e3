#include <cmath>
#include <sstream>
#include <stdexcept>

#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "train/nn_checks.h"

using namespace pullback;
using namespace testing;
using Tensors = std::vector<Tensor>;
using Cause = GradExplanation::Cause;

namespace {

template <class T>
std::string printed(const T& value) {
  std::ostringstream stream;
  stream << value;
  return stream.str();
}

Tensor with_gradient(const Tensor& gradient) {
  const Tensor parameter = zeros_like(gradient).requires_grad_();
  parameter.mutable_grad() = gradient;
  return parameter;
}

const std::vector<Device> kDevices{"sim:0", "sim:1", "sim:2"};

}  // namespace

TEST_CASE("Random initialisers have their deviations") {
  manual_seed(1);
  const auto weight = [] { return empty({40, 20, 5}, requires_grad()); };  // The fans are 100 and 200.
  const std::pair<Tensor, double> cases[] = {
      {nn::init::normal_(weight(), 0, 3), 3},
      {nn::init::uniform_(weight(), -3, 3), std::sqrt(3.0)},
      {nn::init::xavier_uniform_(weight(), 2), 2 / std::sqrt(150.0)},
      {nn::init::xavier_normal_(weight()), 1 / std::sqrt(150.0)},
      {nn::init::kaiming_uniform_(weight(), 1), 0.1},
      {nn::init::kaiming_normal_(weight(), 0, kFanOut, kTanh), 5.0 / 3 / std::sqrt(200.0)},
      {nn::Conv1d(20, 40, 5)->weight, 0.1 / std::sqrt(3.0)},
      {nn::Linear(100, 40)->weight, 0.1 / std::sqrt(3.0)}};
  for (const auto& [tensor, deviation] : cases)
    CHECK((tensor.is_leaf() && holds(tensor.square().mean().sqrt() / deviation, {1}, 0.04)));
  CHECK(nn::init::kaiming_uniform_(empty({3, 0})).numel() == 0);
  CHECK_REFUSED(nn::init::xavier_normal_(empty({3})), ShapeError, "[3]", "fan-in");
}

TEST_CASE("Structured initialisers have their structure") {
  CHECK(holds(nn::init::eye_(empty({2, 3}, requires_grad())), {1, 0, 0, 0, 1, 0}));
  const Tensor image = sample({1, 2, 4, 4});
  CHECK(close(conv2d(image, nn::init::dirac_(empty({2, 2, 3, 3}, kDouble)), {}, 1, 1), image));
  const Tensor wide = nn::init::orthogonal_(empty({3, 2, 4}, kDouble), 2).flatten(1);
  const Tensor tall = nn::init::orthogonal_(empty({5, 3}, kDouble));
  CHECK((close(wide.mm(wide.t()), 4 * eye(3, kDouble)) && close(tall.t().mm(tall), eye(3, kDouble))));
  CHECK(holds(nn::init::sparse_(empty({10, 3}), 0.25).eq(0).sum(0), {3, 3, 3}));
}

TEST_CASE("clip_grad_norm_ scales all gradients by their joint norm") {
  const std::pair<double, double> norms[] = {{2, 13}, {1, 19}, {INFINITY, 12}};
  for (const auto& [order, expected] : norms) {
    const Tensor a = with_gradient(constant({3, -4})), b = with_gradient(constant({12}).to(Device("sim:0")));
    CHECK(close(Values{nn::utils::clip_grad_norm_({a, leaf({1}), b}, 100, order)}, {expected}));
    CHECK(holds(a.grad(), {3, -4}));
    nn::utils::clip_grad_norm_({a, b}, expected / 2, order);
    CHECK((holds(a.grad(), {1.5, -2}, 1e-6) && holds(b.grad(), {6}, 1e-6)));
  }
  CHECK(nn::utils::clip_grad_norm_(Tensors(), 1) == 0);
  CHECK_REFUSED(nn::utils::clip_grad_norm_(with_gradient(constant({NAN})), 1, 2, true), AutogradError, "nan");
  CHECK_REFUSED(nn::utils::clip_grad_norm_(leaf({1}), -1), ValueError, "-1");
}

TEST_CASE("clip_grad_norm_ survives norms beyond the dtype's range") {
  const std::pair<ScalarType, double> cases[] = {{kHalf, 16000}, {kFloat, 8e37}, {kDouble, 1e200}};
  for (const auto& [dtype, unit] : cases) {
    const Tensor parameter = with_gradient((constant({3, -4}) * unit).to(dtype));
    CHECK(close(Values{nn::utils::clip_grad_norm_(parameter, 10) / unit}, {5}, 1e-6));
    CHECK(holds(parameter.grad(), {6, -8}, dtype == kHalf ? 1e-3 : 1e-6));
  }
}

TEST_CASE("Gradients clamp, and parameters go to a vector and back") {
  const Tensor parameter = with_gradient(constant({-3, 0.5, 2}));
  nn::utils::clip_grad_value_(parameter, 1);
  CHECK(holds(parameter.grad(), {-1, 0.5, 1}));

  nn::Linear layer(2, 1);
  nn::utils::vector_to_parameters(tensor({1.0, 2.0, 3.0}), layer->parameters());
  CHECK((holds(layer->bias, {3}) && holds(nn::utils::parameters_to_vector(layer->parameters()), {1, 2, 3})));
  CHECK_REFUSED(nn::utils::vector_to_parameters(ones({2}), layer->parameters()), ShapeError, "3 elements");
}

TEST_CASE("data_parallel gives one device's values and derivatives") {
  auto net = with_sample_weights(nn::Sequential(nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 2)));
  const auto derivatives = [&](const Tensor& x, const Tensor& y) {
    const Tensor slope = autograd::grad({y.cpu().sin().sum()}, {x}, {}, true, true)[0];
    return nn::utils::parameters_to_vector(autograd::grad({slope.square().sum()}, net->parameters()));
  };
  for (const int64_t batch : {7, 2}) {
    const Tensor x = sample({batch, 3}).requires_grad_();
    const Tensor alone = net(x), split = nn::parallel::data_parallel(net, x, kDevices, Device("sim:3"));
    CHECK((split.device() == Device("sim:3") && close(split, alone)));
    CHECK(close(derivatives(x, split), derivatives(x, alone)));
  }
  CHECK_REFUSED(nn::parallel::data_parallel(net, ones({2, 3}), std::vector<Device>()), DeviceError, "no device");
}

TEST_CASE("data_parallel sums the gradients of tied weights") {
  nn::Linear first(2, 2), second(2, 2);
  second->weight = first->weight;
  nn::Sequential net(first, nn::Tanh(), second, nn::Tanh(), first);
  net->to(kDouble);
  const Tensor x = sample({5, 2});
  const auto slope = [&](const Tensor& y) { return autograd::grad({y.cpu().sin().sum()}, {first->weight})[0]; };
  CHECK(close(slope(nn::parallel::data_parallel(net, x, kDevices)), slope(net(x))));
}

TEST_CASE("data_parallel keeps the first replica's statistics, and draws no random numbers of its own") {
  nn::Sequential net(nn::BatchNorm1d(1), nn::Linear(1, 1));
  net->to(kDevices[0]);
  const Tensor before = default_generator().get_state();
  nn::parallel::data_parallel(net, tensor({1.0, 3.0, 50.0, 70.0}).view({4, 1}), {"sim:0", "sim:1"}).sum().backward();
  CHECK(holds(net->buffers()[0], {0.2}, 1e-6));
  CHECK(holds(net->parameters()[3].grad(), {4}));
  CHECK(default_generator().get_state().equal(before));
  CHECK(nn::parallel::data_parallel(net, randn({8, 1})).device() == kDevices[0]);
}

TEST_CASE("Replicas live on their devices, and their gradients add up in the original") {
  nn::Linear layer(1, 1);
  const std::vector<nn::Linear> replicas = nn::parallel::replicate(layer, kDevices);
  Tensors inputs;
  for (const Device device : kDevices) inputs.push_back(full({1, 1}, device.index() + 1.0, device));
  const Tensors outputs = nn::parallel::parallel_apply(replicas, inputs);
  CHECK((replicas[2]->weight.device() == kDevices[2] && outputs[2].device() == kDevices[2]));
  autograd::backward(outputs);
  CHECK(holds(layer->weight.grad(), {6}));
}

TEST_CASE("gradient_report measures gradients, and says why others are missing") {
  nn::Module net;
  const Tensor used = net.register_parameter("used", ones({4})), spoiled = net.register_parameter("spoiled", ones({3}));
  net.register_parameter("frozen", ones({1}), false);
  net.register_parameter("spare", ones({1}));
  const Tensor loss = used.dot(tensor({3.0, 0.0, 4.0, 0.0})) + spoiled.dot(tensor({NAN, INFINITY, 2.f}));
  loss.backward({}, true);
  const GradientReport report = gradient_report(net, loss);
  REQUIRE(report.rows.size() == 4);
  CHECK((report.rows[0].norm == 5 && report.rows[0].zero_share == 0.5 && !report.rows[0].missing));
  CHECK((report.rows[1].norm == 2 && report.rows[1].nans == 1 && report.rows[1].infinities == 1));
  CHECK((report.rows[2].why.cause == Cause::RequiresGradOff && report.rows[3].why.cause == Cause::Unused));
  CHECK(mentions(printed(report), {"used       [4]    5.000e+00  50.0%    0    0\n", "missing (2)",
                                   "\n(2) " + report.rows[3].why.text}));
}

TEST_CASE("A summary counts shared tensors once, and leaves the network as it was") {
  nn::Linear shared(40, 40);
  nn::Sequential net(shared, nn::BatchNorm1d(40), shared, nn::Dropout(), nn::Linear(40, 2));
  shared->bias.set_requires_grad(false);
  net[3]->eval();
  CHECK(printed(nn::summary(net, ones({5, 40}))) ==
        "module  type         parameters  output\n"
        "(all)   Sequential        1,802  [5, 2]\n"
        "0       Linear            1,640  [5, 40]\n"
        "1       BatchNorm1d          80  [5, 40]\n"
        "2       Linear            1,640  [5, 40]\n"
        "3       Dropout               0  [5, 40]\n"
        "4       Linear               82  [5, 2]\n"
        "1,802 parameters, 1,762 trainable, 7.4 KiB\n");
  CHECK_THROWS_AS(nn::summary(net, ones({5, 3})), ShapeError);
  CHECK((net[1]->is_training() && !net[3]->is_training() && holds(net->buffers()[2], {0})));
  CHECK(nn::summary(net).rows[0].outputs.empty());
}

TEST_CASE("A summary that cannot start leaves no hook behind") {
  struct AlwaysTraining : nn::Module {
    void train(bool on) override {
      if (!on) throw std::logic_error("this module only trains");
    }
    Tensor forward(const Tensor& x) { return x; }
  };
  nn::Sequential net{nn::Dropout(), AlwaysTraining()};
  CHECK_THROWS_AS(nn::summary(net, ones({2})), std::logic_error);
  CHECK(net[0]->is_training());
  CHECK_REFUSED(net->remove_hook(0), ValueError, "no hook");
}
