// The rules of docs/engine.md on hooks and custom functions.
#include <cmath>

#include "engine/fixtures.h"
#include "pullback/engine/saved_tensor_hooks.h"
#include "support/standard_error.h"

using namespace pullback;
using namespace testing;

namespace {

// Returns x * w, x + w and x's sign, and notes what its backward is given.
struct Mixer : Function<Mixer> {
  static inline variable_list received;
  static inline bool wanted[2];

  static variable_list forward(AutogradContext* context, const Tensor& x, bool materialize, const Tensor& w) {
    const variable_list outputs{x * w, x + w, x.sign()};
    context->save_for_backward({x, w});
    context->mark_non_differentiable({outputs[2]});
    context->set_materialize_grads(materialize);
    return outputs;
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    received = grads;
    for (const int i : {0, 1}) wanted[i] = context->needs_input_grad(i);
    const variable_list saved = context->get_saved_variables();
    const Tensor direct = grads[1].defined() ? grads[1] : zeros_like(grads[0]);
    return {grads[0] * saved[1] + direct, Tensor(), grads[0] * saved[0] + direct};
  }
};

struct ExpInPlace : Function<ExpInPlace> {
  static Tensor forward(AutogradContext* context, const Tensor& x) {
    x.exp_();
    context->mark_dirty({x});
    context->save_for_backward({x});
    return x;
  }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    return {grads[0] * context->get_saved_variables()[0]};
  }
};

// The derivative of a square, by a loop over memory.
struct RawSquare : Function<RawSquare> {
  static Tensor forward(AutogradContext* context, const Tensor& x) { return context->save_for_backward({x}), x * x; }
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const Tensor x = context->get_saved_variables()[0], result = zeros_like(x);
    *result.data_ptr<double>() += 2 * *x.data_ptr<double>() * *grads[0].data_ptr<double>();
    return {result};
  }
};

// Returns `x` times the sum of some factors.
template <class List>
struct Scale : Function<Scale<List>> {
  static inline variable_list (*gradients)(const Tensor& grad);

  static Tensor forward(AutogradContext*, const List& factors, const Tensor& x) {
    return (factors[0] + factors[1]) * x;
  }
  static variable_list backward(AutogradContext*, const variable_list& grads) { return gradients(grads[0]); }
};

}  // namespace

TEST_CASE("rule 5: a Function gets zeros for a missing gradient unless it opts out") {
  for (const bool materialize : {true, false}) {
    const Tensor x = leaf({2}), w = leaf({3});
    const variable_list y = Mixer::apply(x, materialize, w);
    CHECK_FALSE(y[2].requires_grad());
    CHECK(holds(grad({y[0]}, {w})[0], {2}));
    CHECK((materialize ? holds(Mixer::received[1], {0}) : !Mixer::received[1].defined()));
    CHECK((!Mixer::wanted[0] && Mixer::wanted[1]));
  }
}

TEST_CASE("a Function is differentiable again, through its saved operands and results") {
  const Tensor x = leaf({0.5, 2}), y = x * 1;
  ExpInPlace::apply(y.slice(0, 0, 1));
  const Tensor slope = grad({Mixer::apply(y, true, y)[0].sum()}, {x}, {}, true, true)[0];
  CHECK(holds(slope, {2 * std::exp(1.0), 4}));
  CHECK(holds(grad({slope.sum()}, {x})[0], {4 * std::exp(1.0), 2}));
  Mixer::received.clear();
}

TEST_CASE("a Function's mistakes are named") {
  struct Careless : Function<Careless> {
    static Tensor forward(AutogradContext*, const Tensor& x, int) { return x * 1; }
    static variable_list backward(AutogradContext* context, variable_list grads) {
      if (grads[0].item<int>() == 3) context->saved_data["absent"].toInt();
      return grads[0].item<int>() == 1 ? grads : variable_list{grads[0], grads[0]};
    }
  };
  const auto [y, line] = std::pair(Careless::apply(leaf({1}), 0), LINE_HERE());
  const Tensor result = y;
  CHECK_REFUSED(result.backward(constant({1})), AutogradError, "Careless", line, "1 gradients for 2 arguments");
  CHECK_REFUSED(result.backward(constant({2})), AutogradError, "Careless", "gradient 2");
  CHECK_REFUSED(result.backward(constant({3})), TypeError, "saved_data", "nothing");
  CHECK(GradMode::is_enabled());
}

TEST_CASE("rule 18: tensor hooks, retain_grad, pre-hooks, the formula and post-hooks run in that order") {
  const Tensor x = leaf({1}), y = x * 2;
  y.grad_fn()->add_post_hook([](const variable_list& results, const variable_list& grads) {
    return variable_list{results[0] + 1000 * grads[0]};
  });
  y.grad_fn()->add_pre_hook([](const variable_list& grads) { return variable_list{grads[0] + 1}; });
  y.retain_grad();
  y.register_hook([](const Tensor& g) { return g * 10; });
  Values accumulated;
  x.register_post_accumulate_grad_hook([&](const Tensor& leaf) { accumulated = values_of(leaf.grad()); });
  (y + y * 2).backward();
  CHECK(holds(y.grad(), {30}));
  CHECK(accumulated == Values{62 + 31'000});
}

TEST_CASE("hooks can be removed, even by themselves, and must keep the gradient's shape") {
  const Tensor x = leaf({1, 2}), y = x * 1;
  int calls = 0;
  unsigned own = 0;
  own = x.register_hook([&](const Tensor&) { ++calls, x.remove_hook(own); });
  const unsigned shrinking = y.register_hook([](const Tensor& g) { return g.sum(); });
  CHECK_REFUSED(y.sum().backward(), AutogradError, "hook", "[2]", "[]");
  y.remove_hook(shrinking);
  y.grad_fn()->remove_hook(y.grad_fn()->add_pre_hook([](const variable_list& g) { return variable_list{g[0] * 0}; }));
  for (int pass = 0; pass < 2; ++pass) y.sum().backward();
  CHECK(calls == 1);
  CHECK(holds(x.grad(), {2, 2}));
  CHECK_REFUSED(y.remove_hook(77), ValueError, "77");
  CHECK_REFUSED(constant({1}).register_hook([](const Tensor&) {}), AutogradError, "does not require grad");
}

TEST_CASE("rule 19: after a write, hooks stay with the old value and retain_grad follows the tensor") {
  const Tensor y = leaf({1, 1}) * 1;
  Values seen;
  y.register_hook([&](const Tensor& g) { seen = values_of(g); });
  y.retain_grad();
  y[0].mul_(4);
  (y * 3).sum().backward();
  CHECK(seen == Values{12, 3});
  CHECK(holds(y.grad(), {3, 3}));
}

TEST_CASE("rule 20: final callbacks run once, at the end of their own call, and never after an error") {
  const Tensor x = leaf({2}), y = x * x;
  std::string log;
  bool fail = false;
  y.register_hook([&](const Tensor&) {
    autograd::queue_callback([&] {
      log += x.grad().defined() ? "outer " : "early ";
      autograd::queue_callback([&] { log += "chained "; });
    });
    const AutoGradMode recording(true);
    const Tensor inner = leaf({1}) * 1;
    inner.register_hook([&](const Tensor&) { autograd::queue_callback([&] { log += "inner "; }); });
    inner.backward();
    if (fail) throw std::runtime_error("stop");
  });
  y.backward({}, true);
  CHECK(log == "inner outer chained ");
  log.clear(), fail = true;
  CHECK(error_of([&] { y.backward(); }) == "stop");
  CHECK(log == "inner ");
  CHECK_REFUSED(autograd::queue_callback([] {}), AutogradError, "queue_callback");
}

TEST_CASE("saved-tensor hooks decide how values are kept") {
  const Tensor x = leaf({0.5}).to("sim:0").detach().requires_grad_();
  int packed = 0;
  Tensor y;
  {
    const autograd::SavedTensorHooksGuard on_the_host(
        {[&](const Tensor& t) { return ++packed, std::any(t.cpu()); },
         [](const std::any& kept) { return std::any_cast<Tensor>(kept).to("sim:0"); }});
    y = x.exp();
  }
  CHECK(packed == 1);
  CHECK(holds(grad(grad({y}, {x}, {}, true, true), {x})[0], {std::exp(0.5)}));

  const autograd::SavedTensorHooksGuard broken(
      {[](const Tensor&) { return std::any(); }, [](const std::any&) { return zeros({9}); }});
  CHECK_REFUSED(x.exp().backward(), AutogradError, "unpack hook", "[9]");
}

TEST_CASE("a derivative through a gradient that lost its history is refused") {
  const Tensor x = leaf({2});
  for (const bool incoming_has_history : {true, false}) {
    const auto [y, line] = std::pair(RawSquare::apply(x), LINE_HERE());
    const Tensor slope = grad({(incoming_has_history ? y.square() : y) + x * x}, {x}, {}, true, true)[0];
    CHECK(holds(slope, {incoming_has_history ? 36.0 : 8.0}));
    CHECK_REFUSED(grad({slope}, {x}), AutogradError, "RawSquare", line, "without history");
  }
  const Rule cut = [](const Tensor& g) { return g.detach(); };
  const Tensor slope = grad({Tap::apply(x, cut).square() + x * x}, {x}, {}, true, true)[0];
  CHECK_REFUSED(slope.backward(), AutogradError, "Tap", "without history");
}

TEST_CASE("a gradient that is truly constant needs no history") {
  const Tensor x = leaf({2});
  const auto second = [&](const Tensor& y) { return grad({grad({y + x * x}, {x}, {}, true, true)[0]}, {x})[0]; };
  const Rule flat = [](const Tensor&g) { return zeros_like(g); }, linear = [](const Tensor&g) { return 3 * g; };
  CHECK(holds(second(Tap::apply(x, flat).square()), {2}));
  CHECK(holds(second(Tap::apply(x, linear)), {2}));
}

TEST_CASE("a vector of tensors is one argument of a Function, and a TensorList is many") {
  const Tensor x = leaf({1}), w = leaf({2});
  Scale<variable_list>::gradients = [](const Tensor& g) { return variable_list{Tensor(), 7 * g}; };
  CHECK(holds(grad({Scale<variable_list>::apply(variable_list{constant({2}), constant({5})}, x)}, {x})[0], {7}));

  const variable_list factors{w, constant({5})};
  const StandardError log;
  Scale<variable_list>::apply(factors, x).backward();
  CHECK(mentions(log.text(), {"extension_test.cpp", "get no gradient", "TensorList"}));

  const auto each = [](const Tensor& g) { return variable_list{g, g, 7 * g}; };
  Scale<variable_list>::gradients = Scale<TensorList>::gradients = each;
  CHECK_REFUSED(Scale<variable_list>::apply(factors, x).backward(), AutogradError, "TensorList");
  CHECK(holds(grad({Scale<TensorList>::apply(TensorList(factors), x)}, {w})[0], {1}));
}
