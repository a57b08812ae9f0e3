// The rules of docs/engine.md on hooks and custom functions, and checkpointing.
#include <cmath>

#include "engine/fixtures.h"
#include "pullback/allocator/memory.h"
#include "pullback/engine/saved_tensor_hooks.h"
#include "pullback/ops/checkpoint.h"
#include "pullback/ops/random.h"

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

Tensor noisy_block(const Tensor& x, const Tensor& w) { return dropout((x * w).tanh(), 0.5, true).sin() * w; }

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

TEST_CASE("rule 26: a checkpoint replays its random numbers, to the second order, and draws no more") {
  const auto run = [](bool checkpointed) {
    manual_seed(5);
    const Tensor x = sample({64}).requires_grad_(), w = sample({64}, 2).requires_grad_();
    const auto block = [&](const Tensor& input) { return noisy_block(input, w); };
    const auto nested = [&](const Tensor& input) { return checkpoint(block, checkpoint(block, input)); };
    const Tensor y = checkpointed ? checkpoint(nested, x) : block(block(x));
    const Tensor drawn_between = rand({4});
    const Tensor slope = grad({y.sum()}, {x}, {}, true, true)[0];
    slope.square().sum().backward();
    return variable_list{y, drawn_between, slope, x.grad(), w.grad(), rand({4})};
  };
  const variable_list plain = run(false), replayed = run(true);
  for (size_t i = 0; i < plain.size(); ++i) CHECK(same_bits(plain[i], replayed[i]));
}

TEST_CASE("a checkpoint keeps its input alone, and may take gradients itself") {
  const Tensor x = sample({100'000}).requires_grad_();
  const int64_t before = memory_stats().in_use;
  const Tensor y = checkpoint([](const Tensor& t) { return t.sin().sin().sin().sin().sum(); }, x);
  CHECK(memory_stats().in_use - before < static_cast<int64_t>(x.nbytes()) / 2);
  CHECK(same_bits(grad({y}, {x})[0], grad({x.sin().sin().sin().sin().sum()}, {x})[0]));

  const Tensor slope = checkpoint([](const Tensor& t) { return grad({t.sin().sum()}, {t}, {}, true, true)[0]; }, x);
  CHECK(close(grad({slope.sum()}, {x})[0], -x.sin()));
}

TEST_CASE("a checkpoint refuses changed weights and a segment that changes its mind") {
  const Tensor x = leaf({1}), w = constant({2});
  const Tensor y = checkpoint([&](const Tensor& t) { return t * w; }, x);
  w.add_(1);
  CHECK_REFUSED(y.backward(), AutogradError, "checkpoint", "add_");

  int runs = 0;
  const Tensor z = checkpoint([&](const Tensor& t) { return runs++ ? t.sin().sin() : t.sin(); }, x);
  CHECK_REFUSED(z.backward(), AutogradError, "checkpoint", "same ops");
}
