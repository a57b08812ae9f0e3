// The gradients of weights that a chain uses many times, which products add in place.
#include "engine/fixtures.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/products.h"
#include "pullback/ops/shapes.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int kSteps = 40;

struct Recurrence {
  explicit Recurrence(int64_t batch = 64, ScalarType dtype = kFloat)
      : weight((sample({64, 64}) / 8).to(dtype).requires_grad_()),
        bias(sample({64}, 1).to(dtype).requires_grad_()),
        start(sample({batch, 64}, 2).to(dtype)) {}

  /// `between` may replace the state after each step.
  Tensor loss(const std::function<Tensor(int, Tensor)>& between = nullptr) const {
    Tensor state = start;
    for (int step = 0; step < kSteps; ++step) {
      state = linear(state, weight, bias).sin();
      if (between) state = between(step, state);
    }
    return state.sum();
  }

  Tensor weight, bias, start;
};

// A post-hook must see a node's own results, so the engine computes each term apart and then adds it.
Tensor watched(Tensor result) {
  result.grad_fn()->add_post_hook([](const variable_list&, const variable_list&) { return variable_list(); });
  return result;
}

// The identity on `x`, which depends on `weight` through `formula`.
template <class Formula>
Tensor touching(const Tensor& x, const Tensor& weight, Formula formula) {
  return record("TouchBackward", x.detach().clone(), wrt(x, [](const Tensor& g) { return g; }), wrt(weight, formula));
}

}  // namespace

TEST_CASE("a shared weight's gradient has the bits of adding its terms one by one, at any thread count") {
  for (const ScalarType dtype : {kFloat, kDouble, kBFloat16}) {
    for (const int64_t batch : {1, 3, 64, 300}) {
      const Recurrence net(batch, dtype);
      const auto term_by_term = [](int, const Tensor& state) {
        state.grad_fn()->next_edge(0).function->add_post_hook([](auto&, auto&) { return variable_list(); });
        return state;
      };
      const variable_list expected = grad({net.loss(term_by_term)}, {net.weight, net.bias});
      for (const int count : {1, 2, 8}) {
        const ThreadCount threads(count);
        const variable_list got = grad({net.loss()}, {net.weight, net.bias});
        CHECK(same_bits(got[0], expected[0]));
        CHECK(same_bits(got[1], expected[1]));
      }
    }
  }
}

TEST_CASE("a weight that is both factors, a slice's source or a joint op's input keeps the order of its terms") {
  const Recurrence net;
  const auto gradient = [&](int count, Tensor (*product)(Tensor)) {
    const ThreadCount threads(count);
    const auto between = [&](int step, const Tensor& state) {
      if (step % 7 == 0) return state + product(net.weight.mm(net.weight));
      if (step % 7 == 2) return state * net.weight[step];
      return step % 7 == 4 ? stack({state, net.weight}).mean(0) : state;
    };
    return grad({net.loss(between)}, {net.weight})[0];
  };
  const Tensor expected = gradient(1, watched);
  for (const int count : {1, 2, 8}) CHECK(same_bits(gradient(count, [](Tensor result) { return result; }), expected));
}

TEST_CASE("a hook runs on the calling thread, after all the work that precedes it") {
  const ThreadCount threads(2);
  const Recurrence net;
  int terms = 0;
  std::vector<int> seen;
  const auto note = [&, caller = std::this_thread::get_id()](const Tensor&) {
    seen.push_back(std::this_thread::get_id() == caller ? terms : -1);
  };
  const auto between = [&](int step, const Tensor& state) {
    if (step == 10) state.register_hook(note);
    return touching(state, net.weight, [&terms](const Tensor& g) { return ++terms, g; });
  };
  net.weight.register_hook(note);
  net.loss(between).backward();
  CHECK(seen == std::vector{kSteps - 10, kSteps});
}

TEST_CASE("the first error in the order wins") {
  const ThreadCount threads(2);
  const Recurrence net;
  const Rule later = [](const Tensor&) -> Tensor { throw std::logic_error("later"); };
  Tensor overwritten;
  const auto between = [&](int step, const Tensor& state) {
    if (step == 19) return record("FailBackward", state.detach().clone(), wrt(state, later));
    return step == 20 ? overwritten = state.clone() : state;
  };
  const Tensor loss = net.loss(between);
  overwritten.detach().zero_();
  CHECK_REFUSED(loss.backward(), AutogradError, "linear", "zero_ overwrote it");
  CHECK_FALSE(net.weight.grad().defined());
  net.loss().backward();
  CHECK(same_bits(net.weight.grad(), grad({net.loss()}, {net.weight})[0]));
}

TEST_CASE("a saved grad() is read before its leaf adds to it") {
  const Recurrence net;
  const auto gradient = [&](int count) {
    const ThreadCount threads(count);
    const Tensor shift = ones({64, 64}).requires_grad_();
    shift.square().sum().backward();
    const auto between = [&](int step, const Tensor& state) {
      return step == 10 ? state + shift : step == 11 ? shift.grad().mm(net.weight) + state : state;
    };
    net.weight.mutable_grad() = Tensor();
    net.loss(between).backward();
    return net.weight.grad();
  };
  CHECK(same_bits(gradient(2), gradient(1)));
}

TEST_CASE("the values that a shared weight's terms use are freed by backward, unless the graph is retained") {
  const ThreadCount threads(2);
  const Recurrence net;
  Tracker tracker;
  const Tensor loss = net.loss([&](int, const Tensor& state) {
    const Tensor scale = tracker.make(0.5);
    return record("ScaleBackward", state.detach().clone(), wrt(state, [](const Tensor& g) { return g; }),
                  wrt(net.weight, saving(scale), [](const Tensor& g, const Tensor& by) { return g * by; }));
  });
  const Tensor first = grad({loss}, {net.weight}, {}, true)[0];
  CHECK(tracker.live() == kSteps);
  CHECK(same_bits(grad({loss}, {net.weight})[0], first));
  CHECK(tracker.live() == 0);
  CHECK_REFUSED(loss.backward(), AutogradError, "retain_graph");
}
