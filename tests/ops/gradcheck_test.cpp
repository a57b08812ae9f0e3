#include "pullback/ops/gradcheck.h"

#include <functional>
#include <string>
#include <utility>

#include "pullback/engine/function.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/factories.h"
#include "support/testing.h"
// After the test support, which configures Catch.
#include "pullback/ops/catch_matchers.h"

using namespace pullback;
using namespace pullback::autograd;
using namespace testing;
using Cause = GradcheckReport::Cause;

namespace {

// A function whose two halves are given at run time. Its inputs are saved, and then its outputs.
struct Planted : Function<Planted> {
  using Forward = std::function<variable_list(const variable_list& inputs)>;
  using Backward =
      std::function<variable_list(const variable_list& grads, const variable_list& saved, AutogradContext*)>;
  static inline Forward forward_half;
  static inline Backward backward_half;

  static variable_list forward(AutogradContext* context, TensorList inputs) {
    variable_list saved = inputs.vec(), outputs = forward_half(saved);
    saved.insert(saved.end(), outputs.begin(), outputs.end());
    context->save_for_backward(saved);
    context->set_materialize_grads(false);
    return outputs;
  }
  static variable_list backward(AutogradContext* context, variable_list grads) {
    const bool silent = !grads.front().defined() && !grads.back().defined();
    const variable_list saved = context->get_saved_variables();
    return silent ? variable_list(saved.size() - grads.size()) : backward_half(grads, saved, context);
  }
};

TensorFunction planted(Planted::Forward forward, Planted::Backward backward) {
  Planted::forward_half = std::move(forward);
  Planted::backward_half = std::move(backward);
  return [](const variable_list& inputs) { return Planted::apply(TensorList(inputs)); };
}

#define FORWARD(...) [=](const variable_list& x) -> variable_list { return {__VA_ARGS__}; }
#define BACKWARD(...)                                                                   \
  [=]([[maybe_unused]] const variable_list& g, [[maybe_unused]] const variable_list& x, \
      [[maybe_unused]] AutogradContext* context) -> variable_list { return {__VA_ARGS__}; }

TensorFunction sine_with(Planted::Backward backward) { return planted(FORWARD(x[0].sin()), std::move(backward)); }

// Both modes must find the same fault.
GradcheckReport expect(Cause cause, const TensorFunction& function, const variable_list& inputs, int order = 1) {
  GradcheckReport report;
  for (const bool fast : {true, false}) {
    report = check_gradients(function, inputs, GradcheckOptions().order(order).fast_mode(fast));
    INFO(report.message);
    CHECK(report.cause == cause);
    CHECK(report.order == (cause == Cause::None ? 0 : order));
  }
  return report;
}

variable_list one() { return {sample({3, 3})}; }
variable_list two() { return {sample({3, 3}), sample({3, 3}, 2)}; }

}  // namespace

TEST_CASE("a right gradient passes to the fourth order") {
  expect(Cause::None, sine_with(BACKWARD(g[0].mul(x[0].cos()))), {sample({2})}, 4);
}

TEST_CASE("a wrong sign") {
  const auto report = expect(Cause::Sign, sine_with(BACKWARD(g[0].mul(x[0].cos()).neg())), one());
  CHECK(close(Values{report.analytical}, {-report.numerical}, 1e-6));
}

TEST_CASE("a wrong factor") {
  const auto report = expect(Cause::Factor, planted(FORWARD(x[0].square()), BACKWARD(g[0].mul(x[0]))), one());
  CHECK(mentions(report.message, {"0.5 times"}));
}

TEST_CASE("a missing transpose") {
  const auto product = planted(FORWARD(x[0].mm(x[1])), BACKWARD(g[0].mm(x[1].t()), x[0].mm(g[0])));
  CHECK(expect(Cause::Transpose, product, two()).input == 1);
}

TEST_CASE("one wrong element is named, with both values") {
  const Tensor slopes = constant({2, 2, 2, 2, 2, 2.5}, {2, 3});
  const auto report = expect(Cause::Formula, planted(FORWARD(x[0].add(x[1].mul(2))), BACKWARD(g[0], g[0].mul(slopes))),
                             {sample({2, 3}), sample({2, 3}, 2)});
  CHECK(mentions(report.message, {"output 0 at [1, 2]", "input 1 at [1, 2]", "2.5 by backward", "2 by central"}));
  CHECK(report.input_element == std::vector<int64_t>{1, 2});
}

TEST_CASE("fast mode finds one slightly wrong element among many") {
  const Tensor slopes = sample({100, 50}).fill_(1);
  slopes[71][13] = 1.01;
  const auto function = planted(FORWARD(x[0].clone()), BACKWARD(g[0].mul(slopes)));
  const auto report = check_gradients(function, {sample({100, 50})}, GradcheckOptions().fast_mode(true));
  CHECK(report.input_element == std::vector<int64_t>{71, 13});
  CHECK_REFUSED(check_gradients(function, {sample({100, 50})}), ValueError, "25000000", "fast_mode");
}

TEST_CASE("a kink, float32 inputs and a point outside the domain are not blamed on the formula") {
  CHECK(expect(Cause::Kink, FORWARD(x[0].relu()), {constant({1, 0, -1})}).input_element == std::vector<int64_t>{1});
  expect(Cause::LowPrecision, FORWARD(x[0].exp()), {sample({5}).to(kFloat)});
  expect(Cause::NotFinite, FORWARD(x[0].sqrt()), {constant({1, -1})});
}

TEST_CASE("an output that is cut from the graph while another is attached") {
  CHECK(expect(Cause::Detached, FORWARD(x[0].sin(), x[0].cos().detach()), one()).output == 1);
}

TEST_CASE("a forgotten input") {
  CHECK(expect(Cause::Detached, planted(FORWARD(x[0].add(x[1])), BACKWARD(g[0], Tensor())), two()).input == 1);
}

TEST_CASE("a backward that is not itself differentiable, wholly or in part") {
  const auto wholly = sine_with(BACKWARD(g[0].mul(x[0].detach().cos())));
  expect(Cause::None, wholly, one());
  expect(Cause::NotDifferentiable, wholly, one(), 2);
  CHECK_REFUSED(gradgradcheck(wholly, one()), autograd::GradcheckError, "order 2", "not itself differentiable");
  const auto partly = planted(FORWARD(x[0].tanh()), BACKWARD(g[0].mul(x[1].detach().mul(x[1]).neg().add(1))));
  CHECK(check_gradients(partly, one(), GradcheckOptions().order(2)).order == 2);
}

TEST_CASE("a backward that ignores its seed, or its sign") {
  expect(Cause::NotLinear, sine_with(BACKWARD(x[0].cos())), one());
  expect(Cause::NotLinear, sine_with(BACKWARD(g[0].abs().mul(x[0].cos()))), one());
}

TEST_CASE("a backward that mishandles one undefined gradient of two") {
  const auto forward = FORWARD(x[0].mul(2), x[0].mul(3));
  expect(Cause::UndefinedSeed, planted(forward, BACKWARD(g[0].mul(2).add(g[1], 3))), one());
  expect(Cause::UndefinedSeed,
         planted(forward, BACKWARD(g[0].defined() && g[1].defined() ? g[0].mul(2).add(g[1], 3) : Tensor())), one());
}

TEST_CASE("a gradient that differs under create_graph") {
  expect(Cause::CreateGraph, sine_with(BACKWARD(g[0].mul(GradMode::is_enabled() ? x[0].sin() : x[0].cos()))), one());
}

TEST_CASE("a gradient that depends on which others are wanted") {
  const auto forward = FORWARD(x[0].mul(x[1]));
  expect(Cause::Subset,
         planted(forward, BACKWARD(g[0].mul(x[1]), context->needs_input_grad(0) ? g[0].mul(x[0]) : Tensor())), two());
  expect(Cause::Subset, planted(forward, BACKWARD(g[0].mul(x[1]), x[0].requires_grad() ? g[0].mul(x[0]) : Tensor())),
         two());
}

TEST_CASE("a backward that writes into its input or its seed") {
  const variable_list inputs = one();
  expect(Cause::Mutation, sine_with(BACKWARD(g[0].mul(x[0].data().cos_()))), inputs);
  CHECK(same_bits(inputs[0], one()[0]));
  const auto doubled = [](const Tensor& x) {
    return record("Double", x.detach().mul(2), wrt(x, [](const Tensor& grad) { return grad.mul_(2); }));
  };
  expect(Cause::Mutation, doubled, inputs);
}

TEST_CASE("a backward that spoils a saved output, and a forward with hidden state") {
  expect(Cause::NotRepeatable, planted(FORWARD(x[0].exp()), BACKWARD(x[1].data().mul_(g[0]).clone())), one());
  expect(
      Cause::NotRepeatable, [calls = 0](const Tensor& x) mutable { return x.add(++calls); }, one());
}

TEST_CASE("a backward that throws is reported, and a forward that throws is not caught") {
  CHECK(mentions(expect(Cause::Exception, sine_with(BACKWARD(g[0].view({7}))), one()).message, {"[7]"}));
  CHECK_REFUSED(gradcheck(FORWARD(x[0].view({7})), one()), ShapeError, "gradcheck_test.cpp");
}

TEST_CASE("swapped gradients, of one shape or of two") {
  const auto swapped = planted(FORWARD(x[0].mul(x[1])), BACKWARD(g[0].mul(x[0]), g[0].mul(x[1])));
  CHECK(mentions(expect(Cause::Swapped, swapped, two()).message, {"inputs 0 and 1"}));
  const auto product = planted(FORWARD(x[0].mm(x[1])), BACKWARD(x[0].t().mm(g[0]), g[0].mm(x[1].t())));
  CHECK(mentions(expect(Cause::Exception, product, {sample({2, 3}), sample({3, 4})}).message, {"swapped"}));
}

TEST_CASE("elements that backward or forward never writes") {
  const auto doubled = [](int64_t count, const Tensor& x) {
    const Tensor in = x.detach().contiguous(), out = empty(x.sizes(), kDouble);
    for (int64_t i = 0; i < count; ++i) out.data_ptr<double>()[i] = 2 * in.data_ptr<double>()[i];
    return out;
  };
  const auto report = expect(Cause::Unwritten, planted(FORWARD(doubled(9, x[0])), BACKWARD(doubled(7, g[0]))), one());
  CHECK(mentions(report.message, {"the backward of Planted", "2 of the elements", "[2, 1]", "empty (gradcheck_test"}));
  expect(Cause::Unwritten, planted(FORWARD(doubled(8, x[0])), BACKWARD(doubled(9, g[0]))), one());
  expect(Cause::None, planted(FORWARD(doubled(9, x[0])), BACKWARD(doubled(9, g[0]))), one());
}

TEST_CASE("a kernel that ignores the strides of an incoming gradient or of an input") {
  const auto careless = [](const Tensor& t) { return from_blob(t.data_ptr(), t.sizes(), kDouble); };
  const auto in_seed = sine_with(BACKWARD(careless(g[0]).mul(x[0].cos())));
  CHECK(mentions(expect(Cause::Layout, in_seed, one()).message, {"incoming gradient", "transposed", "contiguous()"}));
  CHECK(check_gradients(in_seed, one(), GradcheckOptions().check_layouts(false)));
  const auto in_saved = sine_with(BACKWARD(g[0].mul(careless(x[0]).cos())));
  CHECK(mentions(expect(Cause::Layout, in_saved, {sample({5})}).message, {"input 0 is sliced"}));
  const auto in_forward = planted(FORWARD((x[0].stride(0) ? x[0] : careless(x[0])).mul(2)), BACKWARD(g[0].mul(2)));
  CHECK(mentions(expect(Cause::Layout, in_forward, one()).message, {"input 0 is expanded", "output 0 at"}));
  expect(Cause::Layout, sine_with(BACKWARD(g[0].view(-1).view_as(x[0]).mul(x[0].cos()))), one());
  // A forward that refuses a layout is not silently wrong.
  expect(Cause::None, planted(FORWARD(x[0].view(-1).sin()), BACKWARD(g[0].view_as(x[0]).mul(x[0].cos()))), one());
}

TEST_CASE("a saved intermediate that spoils the second derivative is named") {
  struct Cube : Function<Cube> {
    static Tensor forward(AutogradContext* context, const Tensor& x) {
      context->save_for_backward({x.square()});
      return x.pow(3);
    }
    static variable_list backward(AutogradContext* context, variable_list grads) {
      return {context->get_saved_variables()[0].mul(grads[0]).mul(3)};
    }
  };
  const auto report = expect(Cause::NotDifferentiable, FORWARD(Cube::apply(x[0])), one(), 2);
  CHECK(mentions(report.message, {"square (gradcheck_test.cpp:", "compute it again in backward"}));
}

TEST_CASE("captured parameters are checked in place, and left as they were") {
  const Tensor weight = sample({3}).requires_grad_(), bias = sample({3}, 2).requires_grad_();
  expect(
      Cause::None, [&](const variable_list&) { return weight.mul(bias).sin(); }, {weight, bias}, 2);
  expect(Cause::Detached, [&](const variable_list&) { return weight.mul(bias.detach()); }, {weight, bias});
  CHECK((same_bits(weight, sample({3})) && weight.requires_grad() && bias.requires_grad() && !weight.grad().defined()));
}

TEST_CASE("unusual inputs and outputs") {
  const Tensor x = sample({3}).requires_grad_(), index = constant({2, 0}).to(kLong);
  expect(Cause::None, FORWARD(x[0].mul(x[1])), {x, x}, 2);
  expect(Cause::None, FORWARD(x[0].mul(x[1])), {x.exp(), x.expand({2, 3})});
  expect(Cause::None, FORWARD(x[0].index_select(0, x[1]), x[1], Tensor(), x[0]), {x, index}, 2);
  expect(Cause::None, [](const Tensor& a) { return a.sort(); }, {x});
  expect(Cause::None, FORWARD(x[0].mul(x[0].detach().clone().bernoulli_())), one());
  expect(Cause::None, FORWARD(x[0].sin()), {sample({0, 2})}, 2);
}

TEST_CASE("misuse is refused") {
  const auto sine = [](const Tensor& x) { return x.sin(); };
  CHECK_REFUSED(gradcheck(sine, two()), ValueError, "takes 1", "2 inputs");
  CHECK_REFUSED(gradcheck(sine, {sample({2}).to(kLong)}), TypeError, "floating");
  CHECK_REFUSED(gradcheck(FORWARD(x[0].gt(0)), one()), TypeError, "no floating");
  CHECK_REFUSED(gradcheck(sine, one(), GradcheckOptions().order(9)), ValueError, "order is 9");
  CHECK_REFUSED(gradcheck(sine, one(), GradcheckOptions().eps(0)), ValueError, "eps");
  CHECK_FALSE(gradcheck(FORWARD(x[0].detach()), one(), GradcheckOptions().raise_exception(false)));
}

TEST_CASE("the matcher passes right gradients and explains wrong ones") {
  const auto product = [](const Tensor& x, const Tensor& w) { return x.mm(w).tanh(); };
  REQUIRE_THAT(product, HasCorrectGradients(sample({2, 3}), sample({3, 2}, 2)).order(2));

  const auto wrong = sine_with(BACKWARD(g[0].mul(x[0].cos()).neg()));
  const HasCorrectGradients matcher(one());
  CHECK_THAT(wrong, !matcher);
  CHECK(mentions(matcher.describe(), {"should have", "order 1, but", "input 0 at [0, 0]", "wrong sign"}));

  Tensor (*const pointer)(const Tensor&, const Tensor&) = product;
  CHECK(Catch::Detail::stringify(product) == "the function");
  CHECK(Catch::Detail::stringify(wrong) == "the function");
  CHECK(Catch::Detail::stringify(pointer) == "the function");
  CHECK(Catch::Detail::stringify(*pointer) == "the function");
}
