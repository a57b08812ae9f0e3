#include "debug/lines.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/function.h"
#include "pullback/ops/ops.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using autograd::DetectAnomalyGuard;
using Cause = GradExplanation::Cause;

namespace {

void expect(const GradExplanation& explanation, Cause cause, const std::string& line) {
  INFO(explanation.text);
  CHECK(explanation.cause == cause);
  CHECK(explanation.site.location() == line);
  CHECK(mentions(explanation.text, {line}));
}

struct Mute : autograd::Function<Mute> {
  static Tensor forward(autograd::AutogradContext*, const Tensor& x) { return x * 2; }
  static autograd::variable_list backward(autograd::AutogradContext*, const autograd::variable_list&) {
    return {Tensor()};
  }
};

// x^3, whose backward uses a square that forward made, or else makes it again.
struct Cube : autograd::Function<Cube> {
  enum class Keeps { Square, SquareInData, MaskAndInput };
  static inline std::string squared;

  static Tensor forward(autograd::AutogradContext* context, const Tensor& x, Keeps keeps) {
    AT(line, const Tensor square = x * x);
    squared = line;
    if (keeps == Keeps::SquareInData) context->saved_data["square"] = square;
    context->save_for_backward(keeps == Keeps::MaskAndInput ? std::vector{x, (square > 0).type_as(x) * square.sign()}
                                                            : std::vector{square});
    return square * x;
  }
  static autograd::variable_list backward(autograd::AutogradContext* context, autograd::variable_list grads) {
    const autograd::variable_list saved = context->get_saved_variables();
    const Tensor square = saved.size() == 2             ? saved[0].square() * saved[1]
                          : context->saved_data.empty() ? saved[0]
                                                        : context->saved_data["square"].toTensor();
    return {3 * square * grads[0], Tensor()};
  }
};

struct Product : autograd::Function<Product> {
  static Tensor forward(autograd::AutogradContext* context, const Tensor& x, const Tensor& w) {
    context->save_for_backward({x});
    return x.mm(w);
  }
  static autograd::variable_list backward(autograd::AutogradContext* context, autograd::variable_list grads) {
    return {Tensor(), context->get_saved_variables()[0].t().mm(grads[0])};
  }
};

Tensor without_grad(FunctionRef<Tensor()> compute) {
  const NoGradGuard no_grad;
  return compute();
}

}  // namespace

TEST_CASE("the tensor's own state is explained without anomaly mode") {
  AT(made, const Tensor plain = ones({2}));
  AT(unused_at, const Tensor unused = ones({2}).requires_grad_());
  const Tensor weight = ones({2}).requires_grad_();
  AT(computed, const Tensor inner = weight * plain);
  const Tensor loss = inner.sum();
  expect(explain_grad(loss, plain), Cause::RequiresGradOff, made);
  expect(explain_grad(loss, inner), Cause::NotALeaf, computed);
  expect(explain_grad(loss, unused), Cause::Unused, unused_at);
  CHECK(explain_grad(loss, weight).cause == Cause::BackwardNotRun);
  CHECK(explain_grad(weight).cause == Cause::BackwardNotRun);

  loss.backward();
  CHECK(explain_grad(loss, weight).cause == Cause::None);
  AT(cleared, weight.mutable_grad().reset());
  expect(explain_grad(loss, weight), Cause::Cleared, cleared);
  expect(explain_grad(weight), Cause::Cleared, cleared);
  CHECK_REFUSED(explain_grad(loss, Tensor()), TypeError, "undefined");
}

TEST_CASE("a Function that returns nothing is named") {
  const Tensor weight = leaf({1});
  AT(applied, const Tensor loss = Mute::apply(weight.sin()).cos());
  loss.backward();
  expect(explain_grad(loss, weight), Cause::FunctionReturnedNothing, applied);
  CHECK(explain_grad(weight).cause == Cause::FunctionReturnedNothing);
}

TEST_CASE("each tensor is given the cut that hid it, among several") {
  const DetectAnomalyGuard anomalies;
  const Tensor a = leaf({1}), b = leaf({2}), c = leaf({3}), d = leaf({4}), e = leaf({5}), f = leaf({6});
  const Tensor live = leaf({7}), unused = leaf({8}), inner = a.sin();
  AT(detached, const Tensor from_a = inner.detach());
  AT(data, const Tensor from_b = (b * 2).data());
  AT(no_grad, const Tensor from_c = without_grad([&] { return c * 2; }));
  AT(integer, const Tensor from_d = d.to(kLong));
  AT(derived, const Tensor from_e = autograd::grad({e * e}, {e})[0]);
  AT(in_place, const Tensor from_f = (f * 2).detach_());
  const Tensor buffer = zeros({2}, kDouble);
  buffer[0].add_((live * from_a)[0]);
  const Tensor loss = (cat({from_b, from_c, from_e, from_f}) * from_d).sum() + buffer.sum() + ones_like(unused);

  expect(explain_grad(loss, a), Cause::Detached, detached);
  expect(explain_grad(loss, b), Cause::Data, data);
  expect(explain_grad(loss, c), Cause::NoGrad, no_grad);
  expect(explain_grad(loss, d), Cause::IntegerResult, integer);
  expect(explain_grad(loss, e), Cause::NoCreateGraph, derived);
  expect(explain_grad(loss, f), Cause::Detached, in_place);
  expect(explain_grad(from_a), Cause::Detached, detached);
  CHECK(explain_grad(loss, unused).cause == Cause::Unused);
  CHECK(explain_grad(loss, live).cause == Cause::BackwardNotRun);

  CHECK_REFUSED(autograd::grad({loss}, {inner}), AutogradError, "detach (" + detached);
  CHECK_REFUSED(autograd::grad({loss}, {c}), AutogradError, no_grad, "NoGradGuard");
  CHECK_REFUSED(from_e.exp().backward(), AutogradError, derived, "create_graph");
}

TEST_CASE("a penalty on grad() is traced to its backward") {
  const DetectAnomalyGuard anomalies;
  const Tensor x = leaf({2});
  AT(first, (x * x).backward());
  CHECK_REFUSED(x.grad().pow(2).backward(), AutogradError, first, "create_graph");
}

TEST_CASE("a Function's forward is no cut") {
  const DetectAnomalyGuard anomalies;
  AT(cut, const Tensor loss = Mute::apply(leaf({1})).detach());
  const std::string text = error_of([&] { loss.backward(); });
  CHECK(mentions(text, {cut}));
  CHECK_FALSE(mentions(text, {"NoGradGuard", "too"}));
}

TEST_CASE("without anomaly mode, errors say how to find the cut") {
  CHECK_REFUSED(leaf({1}).detach().backward(), AutogradError, "PULLBACK_ANOMALY=1");
  const NoGradGuard no_grad;
  CHECK_REFUSED((leaf({1}) * 2).backward(), AutogradError, "NoGradGuard");
}

TEST_CASE("records keep no graph alive, through any number of cuts and leaves") {
  const DetectAnomalyGuard anomalies;
  const Tensor first = leaf({1});
  Tensor state = first.tanh();
  const int64_t before = memory_stats().in_use;
  for (int step = 0; step < 3000; ++step) state = (state.detach() * leaf({1})).tanh();
  CHECK(memory_stats().in_use - before <= 64);
  CHECK(explain_grad(state, first).cause == Cause::Detached);
}

TEST_CASE("a Function's backward may use a saved leaf that has died") {
  struct Square : autograd::Function<Square> {
    static Tensor forward(autograd::AutogradContext* context, const Tensor& x) {
      context->save_for_backward({x});
      return x * x;
    }
    static autograd::variable_list backward(autograd::AutogradContext* context, autograd::variable_list grads) {
      const Tensor x = context->get_saved_variables()[0];
      CHECK(explain_grad(x).cause == Cause::BackwardNotRun);
      return {x * 2 * grads[0]};
    }
  };
  const DetectAnomalyGuard anomalies;
  const Tensor y = Square::apply(leaf({3}));
  CHECK_NOTHROW(y.backward());
}

TEST_CASE("a gradient of zeros is traced to the op at which it vanished") {
  const DetectAnomalyGuard anomalies;
  const auto check = [](const std::string& line, FunctionRef<Tensor(const Tensor&)> flat, const char* remedy) {
    const Tensor weight = leaf({0.3, 1.6}, {2, 1}), loss = (flat(weight * 2).t() - 5).square().sum();
    loss.backward();
    expect(explain_grad(loss, weight), Cause::Vanished, line);
    CHECK(mentions(explain_grad(weight).text, {line, remedy}));
  };
  // clang-format off
  check(HERE, [](const Tensor& x) { return x.round(); }, "straight through");
  check(HERE, [](const Tensor& x) { return x.softmax(1); }, "one element");
  check(HERE, [](const Tensor& x) { return (x - 9).relu(); }, "dead");
  check(HERE, [](const Tensor& x) { return (x + 99).sigmoid(); }, "saturated");
  check(HERE, [](const Tensor& x) { return (x - 40).sigmoid(); }, "all but vanished");
  check(HERE, [](const Tensor& x) { return x * zeros_like(x); }, "all zeros");
  check(HERE, [](const Tensor& x) { const Tensor y = x.sin(); return y.sub(y); }, "cancel");
  // clang-format on
}

TEST_CASE("a gradient that has another way, or that is merely small, has not vanished") {
  const DetectAnomalyGuard anomalies;
  const Tensor weight = leaf({0.3}), other = leaf({0.3}), steep = leaf({-30});
  const Tensor loss = weight.round() + weight + other * 1e-12 + steep.sigmoid().log();
  loss.backward();
  CHECK(explain_grad(loss, weight).cause == Cause::None);
  CHECK(explain_grad(loss, other).cause == Cause::None);
  CHECK(explain_grad(loss, steep).cause == Cause::None);
}

TEST_CASE("without anomaly mode, zeros are traced to a flat op on the way or to the call that wrote them") {
  const Tensor weight = leaf({0.3});
  AT(rounded, const Tensor loss = weight.tanh().round().exp());
  loss.backward();
  expect(explain_grad(loss, weight), Cause::Vanished, rounded);
  CHECK(mentions(explain_grad(weight).text, {"is zero", "PULLBACK_ANOMALY"}));
  AT(zeroed, weight.grad().zero_());
  expect(explain_grad(weight), Cause::Cleared, zeroed);
}

TEST_CASE("anomaly mode tells of a saved intermediate when a derivative needs its history, and only then") {
  const Tensor x = leaf({2}), seed = leaf({1});
  const auto log_of = [&](FunctionRef<Tensor()> cube, const Tensor& input) {
    const StandardError log;
    const DetectAnomalyGuard anomalies;
    autograd::grad(autograd::grad({cube() + x * x}, {x}, {seed}, true, true), {input});
    return log.text();
  };
  const auto kept = [&] { return Cube::apply(x, Cube::Keeps::Square); };
  CHECK(log_of(kept, seed).empty());
  CHECK(log_of([&] { return Cube::apply(x, Cube::Keeps::MaskAndInput); }, x).empty());
  CHECK(mentions(log_of(kept, x), {"[saved-intermediate]", "Cube", Cube::squared}));
  CHECK(mentions(log_of([&] { return Cube::apply(x, Cube::Keeps::SquareInData); }, x), {"[saved-intermediate]"}));
}

TEST_CASE("errors that come from autocast, inference mode or a checkpoint say so") {
  const Tensor x = ones({2, 2}), w = ones({2, 2}).requires_grad_();
  Tensor y, served;
  std::string guard;
  {
    AT(line, const AutocastGuard autocast(kHalf));
    guard = line;
    y = Product::apply(x, w);
    CHECK(mentions(explain_nan([&] {
                     const DetectAnomalyGuard anomalies;
                     return (x * 300).mm(x * 300);
                   }()),
                   {"autocast to float16"}));
  }
  CHECK_REFUSED(y.mm(w), TypeError, "autocast, which was turned on at " + guard);
  CHECK_REFUSED(y.sum().backward(), TypeError, "The forward of Product", "autocast");

  AT(
      made, served = [&] { return InferenceMode(), w * 2; }());
  CHECK_REFUSED(served.sum().backward(), AutogradError, "no history");
  CHECK_REFUSED(served.backward(x), AutogradError, "InferenceMode", made);
  CHECK_REFUSED(served * w, AutogradError, "InferenceMode", made);

  std::vector<Tensor> cache;
  const auto attend = [&](const Tensor& h) { return cache.push_back(h), cat(cache).exp() + h; };
  AT(segment, y = checkpoint(attend, w));
  CHECK_REFUSED(y.sum().backward(), ShapeError, "checkpoint (" + segment);
}
