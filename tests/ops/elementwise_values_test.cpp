// The values of the elementwise ops, and their gradients at kinks, ties and extremes.

#include <cmath>
#include <numbers>

#include "pullback/engine/autograd.h"
#include "pullback/engine/node.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

using Op = Tensor (*)(const Tensor&);
#define OF(...) [](const Tensor& x) -> Tensor { return __VA_ARGS__; }
#define PLAIN(...) [](double x) -> double { return __VA_ARGS__; }

Tensor derivative(Op op, const Values& at, int order = 1, ScalarType dtype = kDouble) {
  const Tensor x = constant(at).to(dtype).requires_grad_();
  Tensor y = op(x);
  for (int i = 1; i <= order; ++i) y = autograd::grad({y.sum()}, {x}, {}, true, i < order)[0];
  return y;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double limited(double x, double low, double high) { return std::fmin(std::fmax(x, low), high); }

}  // namespace

TEST_CASE("ops compute their definitions") {
  using std::numbers::pi;
  const std::pair<Op, double (*)(double)> cases[] = {
      {OF(sigmoid(x)), logistic},
      {OF(relu(x)), PLAIN(std::fmax(x, 0))},
      {OF(relu6(x)), PLAIN(limited(x, 0, 6))},
      {OF(leaky_relu(x, 0.2)), PLAIN(x > 0 ? x : 0.2 * x)},
      {OF(rrelu(x, 0.25, 0.75)), PLAIN(x > 0 ? x : 0.5 * x)},
      {OF(elu(x, 2, 3, 0.5)), PLAIN(x > 0 ? 3 * x : 6 * std::expm1(x / 2))},
      {OF(celu(x, 2)), PLAIN(x > 0 ? x : 2 * std::expm1(x / 2))},
      {OF(selu(x)), PLAIN(x > 0 ? 1.0507009873554805 * x : 1.7580993408473766 * std::expm1(x))},
      {OF(gelu(x)), PLAIN(x / 2 * (1 + std::erf(x / std::sqrt(2))))},
      {OF(gelu(x, "tanh")), PLAIN(x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x))))},
      {OF(silu(x)), PLAIN(x * logistic(x))},
      {OF(mish(x)), PLAIN(x * std::tanh(std::log1p(std::exp(x))))},
      {OF(softplus(x, 2, 5)), PLAIN(x > 2.5 ? x : std::log1p(std::exp(2 * x)) / 2)},
      {OF(log_sigmoid(x)), PLAIN(std::log(logistic(x)))},
      {OF(softshrink(x, 2)), PLAIN(x - limited(x, -2, 2))},
      {OF(hardshrink(x, 2)), PLAIN(std::abs(x) > 2 ? x : 0)},
      {OF(hardsigmoid(x)), PLAIN(limited(x / 6 + 0.5, 0, 1))},
      {OF(hardswish(x)), PLAIN(x * limited(x / 6 + 0.5, 0, 1))},
      {OF(threshold(x, 1, -9)), PLAIN(x > 1 ? x : -9)},
      {OF(sinc(x)), PLAIN(x == 0 ? 1 : std::sin(pi * x) / (pi * x))},
      {OF(logit(x / 8, 0.25)), PLAIN(-std::log(1 / limited(x / 8, 0.25, 0.75) - 1))},
      {OF(logaddexp2(x, -x)), PLAIN(std::log2(std::exp2(x) + std::exp2(-x)))},
      {OF(xlogy(x, x * x)), PLAIN(x == 0 ? 0 : x * std::log(x * x))},
      {OF(lerp(x, 2 * x, x / 4)), PLAIN(x + x * x / 4)},
      {OF(addcdiv(x, x, x * x + 1, 3)), PLAIN(x + 3 * x / (x * x + 1))},
      {OF(heaviside(x, x + 0.5)), PLAIN(x == 0 ? 0.5 : x > 0)},
      {OF(copysign(x + 1, -x)), PLAIN(std::copysign(x + 1, -x))},
      {OF(frac(x) + sign(x) * 2), PLAIN(std::fmod(x, 1) + (x > 0) * 2 - (x < 0) * 2)},
      {OF(rad2deg(x) + deg2rad(x)), PLAIN(x * 180 / pi + x * pi / 180)},
  };
  Values points;
  for (int step = -64; step <= 64; ++step) points.push_back(step / 8.);
  for (const auto& test : cases) {
    INFO("case " << &test - cases);
    Values expected;
    for (const double x : points) expected.push_back(test.second(x));
    CHECK(holds(test.first(constant(points)), expected));
    CHECK(holds(test.first(constant(points).to(kFloat)), expected, 1e-6));
  }
}

TEST_CASE("NaN is never swallowed") {
  for (const Op op :
       std::initializer_list<Op>{relu, relu6, selu, silu, mish, hardswish, hardsigmoid, log_sigmoid, OF(gelu(x)),
                                 OF(softplus(x)), OF(softshrink(x)), OF(hardshrink(x)), OF(threshold(x, 0, 1)),
                                 OF(x.clamp(0, 1)), OF(logit(x, 0.1)), OF(maximum(x.nan_to_num(), x)),
                                 OF(minimum(x, x.nan_to_num())), OF(logaddexp(x.nan_to_num(), x)), OF(xlogy(0, x))})
    for (const ScalarType dtype : {kFloat, kDouble}) CHECK(holds(op(constant({NAN}).to(dtype)), {NAN}));
  CHECK(holds(fmax(constant({NAN, 1, NAN}), constant({2, NAN, NAN})), {2, 1, NAN}));
  CHECK(holds(fmin(constant({NAN, 1}), constant({2, NAN})), {2, 1}));
}

TEST_CASE("special values are told apart") {
  const Tensor x = constant({NAN, INFINITY, -INFINITY, -0., 2});
  CHECK(holds(x != x, {1, 0, 0, 0, 0}));
  CHECK(holds(isfinite(x) + 2 * isinf(x) + 4 * isposinf(x) + 8 * isneginf(x), {0, 6, 10, 1, 1}));
  CHECK(holds(signbit(x.slice(0, 1)), {0, 1, 1, 0}));
  CHECK(holds(logical_not(x), {0, 0, 0, 1, 0}));
  CHECK(holds(nan_to_num(x.to(kHalf)), {0, 65504, -65504, 0, 2}));
  CHECK(holds(isclose(x, constant({NAN, INFINITY, INFINITY, 1e-9, 2.1})), {0, 1, 0, 1, 0}));
  CHECK(allclose(x, x, 0, 0, true));
  CHECK(holds(logaddexp(x, x), {NAN, INFINITY, -INFINITY, std::numbers::ln2, 2 + std::numbers::ln2}));
}

TEST_CASE("kinks and ties have their documented gradients") {
  struct Case {
    Op op;
    Values at, slope;
  };
  const Case cases[] = {
      {relu, {-1, 0, 1}, {0, 0, 1}},
      {OF(abs(x)), {-1, 0, 1}, {-1, 0, 1}},
      {OF(leaky_relu(x, 0.5)), {0}, {0.5}},
      {OF(x.clamp(-1, 1)), {-1, 0, 1, NAN}, {0, 1, 0, 0}},
      {OF(x.clamp_min(0)), {0, INFINITY}, {0, 1}},
      {OF(x[0].clamp(x[1], x[2])), {0, 0, 1}, {0.5, 0.5, 0}},
      {OF(x[0].clamp(x[1], x[2])), {0, 0, 0}, {1, 0, 0}},
      {OF(x[0].clamp(x[1], x[2])), {0, 1, -1}, {0, 0, 1}},
      {OF(maximum(x[0], x[1])), {2, 2}, {0.5, 0.5}},
      {hardswish, {-3, 3}, {0, 1}},
      {OF(x.floor()), {1}, {0}},
      {OF(x.pow(0)), {0}, {0}},
      {OF(x[0].pow(x[1])), {0, 0}, {0, 0}},
      {OF(pow(0, x)), {0, 2}, {0, 0}},
      {OF(atan2(x[0], x[1]) + hypot(x[0], x[1]) + xlogy(x[0], x[1])), {0, 0}, {0, 0}},
      {OF(logaddexp(x[0], x[1])), {-INFINITY, -INFINITY}, {0.5, 0.5}},
      {OF(where(x > 0, x, 0) * INFINITY), {-1}, {0}},
      {OF(nan_to_num(x)), {NAN, 1}, {0, 1}},
  };
  for (const Case& test : cases) {
    INFO("case " << &test - cases);
    CHECK(holds(derivative(test.op, test.at), test.slope));
  }
}

TEST_CASE("higher derivatives exist at zero") {
  CHECK(holds(derivative(OF(x.pow(constant({0, 1, 2, 3}))), {0, 0, 0, 0}, 3), {0, 0, 0, 6}));
  CHECK(holds(derivative(OF(x.square()), {0}, 3), {0}));
  CHECK(holds(derivative(OF(sinc(x)), {0}, 2), {-std::numbers::pi * std::numbers::pi / 3}));
  CHECK(holds(derivative(OF(tanh(x)), {0}, 5), {16}));
  CHECK(holds(derivative(OF(sigmoid(x)), {0}, 5), {0.25}));
}

TEST_CASE("gradients stay finite far from zero") {
  for (const Op op : std::initializer_list<Op>{silu, mish, OF(elu(x)), OF(gelu(x)), OF(gelu(x, "tanh")),
                                               OF(softplus(x, 8)), OF(-log_sigmoid(-x))}) {
    CHECK(holds(derivative(op, {-1e30, -95, 95, 1e30}, 1, kFloat), {0, 0, 1, 1}, 1e-6));
    CHECK(holds(derivative(op, {-1e30, -95, 95, 1e30}, 2, kFloat), {0, 0, 0, 0}, 1e-6));
  }
  CHECK(holds(derivative(OF(x[0] / x[1]), {1e-25, 1e-25}, 1, kFloat), {1e25, -1e25}, 1e-6));
}

TEST_CASE("rrelu draws a slope for each element, and its gradient uses the same") {
  const Tensor x = leaf(Values(200, -1)), y = rrelu(x, 0.25, 0.5, true);
  y.sum().backward();
  CHECK(close(x.grad(), -y));
  CHECK(((x.grad() >= 0.25) & (x.grad() < 0.5)).all().item<bool>());
  CHECK(x.grad().max().item<double>() - x.grad().min().item<double>() > 0.2);
}

TEST_CASE("nodes have libtorch's names") {
  const Tensor x = leaf({1});
  const std::pair<Tensor, std::string> cases[] = {{x + 2, "AddBackward1"},     {x + x, "AddBackward0"},
                                                  {x * 3, "MulBackward1"},     {x.square(), "PowBackward0"},
                                                  {x.relu(), "ReluBackward0"}, {relu6(x), "HardtanhBackward0"}};
  for (const auto& test : cases) CHECK(test.first.grad_fn()->name() == test.second);
}
