#include <cmath>
#include <stdexcept>
#include <thread>

#include "debug/lines.h"
#include "pullback/engine/function.h"
#include "pullback/ops/ops.h"
#include "pullback/train/optim/first_order.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using autograd::AnomalyError;
using autograd::AnomalyMode;
using autograd::AnomalyOptions;
using autograd::AnomalyReport;
using autograd::DetectAnomalyGuard;
using Kind = autograd::OriginReport::Kind;

namespace {

AnomalyReport report_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const AnomalyError& error) {
    return error.report();
  }
  throw std::logic_error("no AnomalyError");
}

std::string line_of(const autograd::CallReport& call, size_t frame = 0) { return call.stack.at(frame).location(); }

[[gnu::noinline]] Tensor root_of(const Tensor& x) { return x.sqrt(); }

struct Spoiler : autograd::Function<Spoiler> {
  static Tensor forward(autograd::AutogradContext*, const Tensor& x) { return x * 1; }
  static autograd::variable_list backward(autograd::AutogradContext*, autograd::variable_list grads) {
    return {(grads[0] * -1).log()};
  }
};

}  // namespace

TEST_CASE("the mode follows its guards in any order, and set_enabled") {
  CHECK_FALSE(AnomalyMode::is_enabled());
  auto first = std::make_unique<DetectAnomalyGuard>();
  {
    const DetectAnomalyGuard second(false);
    first.reset();
    CHECK((AnomalyMode::is_enabled() && !AnomalyMode::should_check_nan()));
    CHECK_NOTHROW(leaf({-1}).log().backward());
  }
  CHECK_FALSE(AnomalyMode::is_enabled());
  AnomalyMode::set_enabled(true);
  CHECK_THROWS_AS(leaf({-1}).log().backward(), AnomalyError);
  AnomalyMode::set_enabled(false);
  CHECK_NOTHROW(leaf({-1}).log().backward());
}

TEST_CASE("a NaN loss gives its origin's stack, count, index and operands, on any device and dtype") {
  const DetectAnomalyGuard anomalies;
  for (const TensorOptions options :
       {TensorOptions(kDouble), TensorOptions(kHalf), TensorOptions(kFloat).device(kSim)}) {
    const Tensor x = constant({1, 4, 9, -2, 1, -3}, {{2, 3}}).to(options).requires_grad_();
    AT(called, const Tensor y = root_of(x));
    const AnomalyReport report = report_of([&] { (y.t() + 1).contiguous().sum().backward(); });
    REQUIRE(report.origins.size() == 1);
    const auto& origin = report.origins[0];
    CHECK((origin.kind == Kind::Forward && origin.call.op == "sqrt" && origin.count == 2));
    CHECK((origin.index == std::vector<int64_t>{1, 0} && origin.operands == Values{-2}));
    CHECK((origin.call.stack[0].function == "root_of" && line_of(origin.call, 1) == called));
    CHECK_FALSE(x.grad().defined());
  }
}

TEST_CASE("a NaN made in backward crosses devices and threads, through sums and views") {
  const DetectAnomalyGuard anomalies;
  for (const Device device : {Device(kCPU), Device("sim:1")}) {
    const Tensor x = leaf({0, 1}), squares = x.to(device) * x.to(device);
    AT(made, const Tensor y = squares[0].sqrt() + squares.sum());
    AnomalyReport report;
    std::thread([&] { report = report_of([&] { y.backward(); }); }).join();
    CHECK((report.node == "MulBackward0" && report.forward.op == "mul"));
    REQUIRE(report.origins.size() == 2);
    CHECK((report.origins[1].kind == Kind::Backward && !report.origins[1].is_nan));
    CHECK((report.origins[1].call.op == "sqrt" && line_of(report.origins[1].call) == made));
  }
}

TEST_CASE("a third derivative shows both calls that made its node") {
  const DetectAnomalyGuard anomalies;
  const Tensor x = leaf({0});
  AT(forward, const Tensor y = x.pow(2.5));
  AT(first, const Tensor slope = autograd::grad({y}, {x}, {}, true, true)[0]);
  AT(second, const Tensor bend = autograd::grad({slope}, {x}, {}, true, true)[0]);
  const AnomalyReport report = report_of([&] { (bend * bend).backward(); });
  REQUIRE(report.differentiations.size() == 2);
  CHECK(line_of(report.forward) == forward);
  CHECK((line_of(report.differentiations[0]) == second && line_of(report.differentiations[1]) == first));
}

TEST_CASE("well-known causes come with what to write instead") {
  const DetectAnomalyGuard anomalies;
  const Tensor zero = leaf({0}), big = leaf({1000}), mixed = leaf({-1, 4});
  const std::pair<Tensor, std::vector<std::string>> cases[] = {
      {(zero * zero).sqrt(), {"backward of sqrt", "sqrt(x + 1e-12)"}},
      {(zero - 1).log(), {"log", "operand is -1", "clamp_min"}},
      {zero.log() * zero, {"Zero times infinity", "logarithm of zero"}},
      {zero / leaf({0}), {"operands are 0 and 0", "b + 1e-8"}},
      {big.exp() / big.exp(), {"overflowed", "operand is 1000", "logsumexp"}},
      {where(mixed > 0, mixed.sqrt(), zero), {"made by sqrt", "mask the operand too"}},
      {mixed.masked_fill(mixed < 9, -INFINITY).softmax(0), {"all -inf", "masked_fill"}},
      {(zero - 1).log_(), {"log_", "operand is -1"}},
      {mixed.slice(0, 0, 0).mean(), {"no elements"}},
  };
  for (const auto& [output, words] : cases) {
    const std::string text = error_of([&, output = output] { output.sum().backward(); });
    INFO(text);
    CHECK(mentions(text, words));
  }
}

TEST_CASE("a mask of -inf in the same tensor is not blamed for a later NaN") {
  const DetectAnomalyGuard anomalies;
  const Tensor scores = leaf({1, 2, 3}).masked_fill(constant({1, 0, 0}) > 0, -INFINITY);
  AT(guilty, const Tensor spoiled = scores / constant({1, 1, 0}) * constant({1, 1, 0}));
  const AnomalyReport report = report_of([&] { spoiled.softmax(0).sum().backward(); });
  CHECK((report.origins.at(0).call.op == "mul" && line_of(report.origins[0].call) == guilty));
  CHECK(report.origins[0].index == std::vector<int64_t>{2});
}

TEST_CASE("only NaNs that reach the result are blamed, and all of those") {
  const DetectAnomalyGuard anomalies;
  const Tensor roots = constant({-1, 1, 1}).sqrt(), logs = constant({1, -1, 1}).log();
  const std::string masked = explain_nan(where(roots.isnan(), logs, logs + roots));
  CHECK(mentions(explain_nan(roots + logs), {"by sqrt", "Another NaN", "by log"}));
  CHECK(mentions(masked, {"by log"}));
  CHECK_FALSE(mentions(explain_nan(where(roots.isnan(), logs, roots * 0 * 0 + 1) + logs), {"by sqrt"}));
  CHECK_FALSE(mentions(explain_nan(roots.clone().copy_(logs)), {"by sqrt"}));
  CHECK(mentions(explain_nan(roots.slice(0, 1)), {"no NaN and no infinity"}));
}

TEST_CASE("a write through a view carries its origin to the whole") {
  const DetectAnomalyGuard anomalies;
  const Tensor table = zeros({3, 2});
  AT(made, table[1] = zeros({2}) / 0);
  table[2] = 5;
  CHECK(mentions(explain_nan(table.mul_(2).sum()), {"by div", made}));
}

TEST_CASE("weights that the previous step spoiled name the step") {
  const DetectAnomalyGuard anomalies;
  const Tensor weight = leaf({0, 1});
  optim::SGD optimizer({weight}, 0.1);
  weight.sqrt().sum().backward();
  AT(stepped, optimizer.step());
  CHECK_REFUSED(weight.sqrt().sum().backward(), autograd::AnomalyError, "SGD::step", stepped, "learning rate",
                "backward of sqrt");
}

TEST_CASE("empty is filled with NaN, and blamed only for what nothing wrote") {
  const DetectAnomalyGuard anomalies;
  AT(made, const Tensor buffer = empty({2}));
  buffer.data_ptr<float>()[0] = 1;
  CHECK(mentions(explain_nan(buffer * 2), {"memory from empty", made}));
  buffer.data_ptr<float>()[1] = -1;
  CHECK(mentions(explain_nan(buffer.log()), {"made by log"}));
  CHECK_FALSE(mentions(explain_nan(buffer.log()), {"empty"}));
  buffer.data_ptr<float>()[1] = NAN;
  AT(entered, const std::string text = explain_nan(buffer + 1));
  CHECK(mentions(text, {"came with the data", entered}));
  CHECK_FALSE(mentions(text, {"empty"}));
}

TEST_CASE("explain_nan says what it can without anomaly mode") {
  AT(made, const Tensor logs = constant({1, -1}).log());
  CHECK(mentions(explain_nan(logs), {"at [1]", "log (" + made, "PULLBACK_ANOMALY=1"}));
  CHECK_REFUSED(explain_nan(Tensor()), TypeError, "undefined");
}

TEST_CASE("infinities and forward NaNs stop a program only on request") {
  {
    const DetectAnomalyGuard anomalies;
    CHECK_NOTHROW(leaf({0}).sqrt().backward());
    CHECK_NOTHROW(constant({-1}).log() + 1);
  }
  const DetectAnomalyGuard anomalies(AnomalyOptions{.stop_on_infinity = true, .stop_in_forward = true});
  CHECK_REFUSED(leaf({0}).sqrt().backward(), autograd::AnomalyError, "SqrtBackward0", "an infinity");
  CHECK_NOTHROW(constant({1, 2}).masked_fill(constant({1, 0}) > 0, -INFINITY).softmax(0) + empty({2}, kDouble));
  AT(made, const Tensor logs = constant({-1}).log());
  CHECK_REFUSED(logs + 1, autograd::AnomalyError, "log (" + made);
  CHECK_NOTHROW(logs + 1);
}

TEST_CASE("seeds, hooks, sums and Functions are checked too") {
  const DetectAnomalyGuard anomalies;
  CHECK_REFUSED((leaf({1}) * 2).backward(constant({NAN})), autograd::AnomalyError, "seed");
  CHECK_NOTHROW((leaf({1, 1}) + constant({NAN, 1})).backward(constant({0, 1})));

  const Tensor hooked = leaf({1});
  AT(hook, hooked.register_hook([](const Tensor& grad) { return (-grad).sqrt(); }));
  CHECK_REFUSED((hooked * 2).backward(), autograd::AnomalyError, "hooks", hook);

  const Tensor zero = leaf({0});
  CHECK_REFUSED((zero.sqrt() - zero.sqrt()).backward(), autograd::AnomalyError, "summed", "backward of sqrt");

  AT(applied, const Tensor y = Spoiler::apply(leaf({1})));
  CHECK_REFUSED(y.backward(), autograd::AnomalyError, "Spoiler (" + applied, "made by log");
}

TEST_CASE("other exceptions keep their type, and ours gain the forward stack") {
  const DetectAnomalyGuard anomalies;
  AT(called, const Tensor y = root_of(leaf({1})));
  const unsigned id = y.register_hook([](const Tensor& grad) { return grad.view({7}); });
  CHECK_REFUSED(y.backward({}, true), ShapeError, "SqrtBackward0", "called from " + called);
  y.remove_hook(id);
  y.register_hook([](const Tensor&) { throw std::out_of_range("mine"); });
  CHECK_THROWS_AS(y.backward(), std::out_of_range);
}

TEST_CASE("the mode changes no bit and no history, and keeps no memory") {
  const auto run = [] {
    const Tensor x = sample({6, 6}).requires_grad_(), h = x.mm(x).tanh().clone();
    h[2].mul_(x[0]);
    const Tensor y = h.add_(1).t().reshape({36}).softmax(0).detach() * h.view({36});
    return std::pair(autograd::grad({y.sum()}, {x})[0], h.grad_fn()->name());
  };
  const auto plain = run();
  const DetectAnomalyGuard anomalies;
  const int64_t before = memory_stats().in_use;
  {
    const auto watched = run();
    CHECK((same_bits(watched.first, plain.first) && watched.second == plain.second));
  }
  CHECK(memory_stats().in_use == before);
}

TEST_CASE("the remedies of these messages work when they are followed") {
  const Tensor scores = ones({1, 2}, kHalf), barred = ones({1, 2}, kBool);
  const autograd::DetectAnomalyGuard anomalies;
  CHECK(mentions(explain_nan(scores.masked_fill(barred, -INFINITY).softmax(1)), {"-1e4"}));
  CHECK(holds(scores.masked_fill(barred, -1e4).softmax(1), {0.5, 0.5}));

  const Tensor query = ones({1, 4, 3, 2}), keys = ones({1, 2, 3, 2});
  CHECK_REFUSED(scaled_dot_product_attention(query, keys, keys), ShapeError, "enable_gqa = true");
  CHECK(close(scaled_dot_product_attention(query, keys, keys, {}, 0, false, {}, true), query, 1e-6));

  const Tensor logits = sample({2, 3, 5}), labels = ones({2, 3}, kLong);
  CHECK_REFUSED(cross_entropy_loss(logits, labels), ShapeError, "input.flatten(0, -2)", "input.movedim(-1, 1)");
  CHECK_REFUSED(cross_entropy_loss(logits, labels.flatten()), ShapeError, "input.flatten(0, -2)");
  CHECK(close(cross_entropy_loss(logits.flatten(0, -2), labels.flatten()),
              cross_entropy_loss(logits.movedim(-1, 1), labels)));
}
