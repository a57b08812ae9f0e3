// The rules of docs/engine.md on lifetimes, views and in-place writes.
#include <cmath>

#include "engine/fixtures.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/gradcheck.h"
#include "pullback/ops/normalization.h"

using namespace pullback;
using namespace testing;

TEST_CASE("rule 9: a saved result has second derivatives and is no cycle") {
  Tracker tracker;
  {
    const Tensor x = tracker.make(0.25).requires_grad_();
    const Tensor slope = grad({(x * tracker.make(2)).exp()}, {x}, {}, true, true)[0];
    CHECK(holds(grad({slope}, {x}, {}, true)[0], {4 * std::exp(0.5)}));
  }
  CHECK(tracker.live() == 0);
}

TEST_CASE("rule 10: a base, its views and its detached twin share one version, and data() does not") {
  const Tensor base = sample({2, 2});
  base.t()[0].zero_();
  base.detach().add_(1);
  {
    const NoGradGuard no_grad;
    base.mul_(2);
  }
  base.data().fill_(3);
  CHECK(base._version() == 3);
  CHECK(holds(base, {3, 3, 3, 3}));
}

TEST_CASE("rule 10: the error names the op that saved a value and the write that spoiled it") {
  const Tensor x = leaf({1, 2}).clone(), w = leaf({3, 4});
  const auto [y, used] = std::pair(w * x, LINE_HERE());
  const std::string written = (x[1].sub_(1), LINE_HERE());
  CHECK_REFUSED(y.sum().backward(), AutogradError, "backward of mul", used, "second operand", "float64 [2]", "sub_",
                written);
}

TEST_CASE("rule 10: batch norm's statistics count as written, yet one layer may run twice") {
  const Tensor mean = zeros({2}, kDouble), variance = ones({2}, kDouble), x = sample({5, 2}).requires_grad_();
  const auto normalise = [&](bool training) {
    return batch_norm(x, {}, {}, mean, variance, training, 0.5, 0x1p-60, false);
  };
  const Tensor frozen = normalise(false), stale = x * mean;
  const Tensor both = frozen + normalise(true) + normalise(true);
  CHECK(holds(grad({both.sum()}, {x})[0], Values(10, 1), 1e-9));
  CHECK_REFUSED(stale.sum().backward(), AutogradError, "batch_norm");
}

TEST_CASE("rule 11: saved values go as each node runs, and edges stay") {
  Tracker tracker;
  const Tensor x = leaf({1}), inner = x * tracker.make(2);
  const auto [outer, made] = std::pair(inner * tracker.make(3), LINE_HERE());
  int live_between = -1;
  inner.register_hook([&](const Tensor&) { live_between = tracker.live(); });
  outer.backward({}, true);
  CHECK(live_between == 2);
  const std::string freed = (outer.backward(), LINE_HERE());
  CHECK(live_between == 1);
  CHECK(tracker.live() == 0);
  CHECK(outer.grad_fn()->next_edge(0).function == inner.grad_fn());
  CHECK_REFUSED(outer.backward(), AutogradError, "mul", made, freed, "retain_graph");
}

TEST_CASE("rule 12: long chains die without recursion, whatever links them") {
  const Rule identity = [](const Tensor& g) { return g; };
  const std::function<Tensor(const Tensor&)> links[] = {
      [](const Tensor& y) { return y.sin(); }, [](const Tensor& y) { return y.view({1}).unbind()[0].unsqueeze(0); },
      [&](const Tensor& y) { return Tap::apply(y, identity); },
      [](const Tensor& y) {
        const Tensor buffer = zeros({2, 1}, kDouble);
        buffer[1] = y;
        return buffer[1];
      },
      [](const Tensor& y) {
        const Tensor next = leaf({1}) * 1;
        next.register_hook([y](const Tensor&) {});
        return next;
      }};
#ifdef __SANITIZE_THREAD__
  constexpr int kLength = 1000;  // One thread has no races to find, and the full length would take minutes.
#else
  constexpr int kLength = 60'000;
#endif
  for (const auto& link : links) {
    Tracker tracker;
    Tensor y = tracker.make(1).requires_grad_() * tracker.make(1);
    for (int i = 0; i < kLength; ++i) y = link(y);
    y.backward({}, true);
    y.reset();
    CHECK(tracker.live() == 0);
  }
}

TEST_CASE("rule 13: create_graph leaves no cycle, and a graph outlives its leaf") {
  Tracker tracker;
  Tensor orphan;
  {
    const Tensor x = tracker.make(2).requires_grad_();
    x.pow(3).backward({}, true, true);
    x.grad().backward({}, true, true);
    CHECK(holds(x.grad(), {24}));
    orphan = x + 1;
  }
  CHECK(tracker.live() == 0);
  CHECK(error_of([&] { orphan.backward(); }).empty());
}

TEST_CASE("a leaf that changes dtype keeps its hooks, and takes gradients from an older graph") {
  const Tensor w = leaf({3}), old = w * w;
  w.register_hook([](const Tensor& g) { return g * 2; });
  w.set_data(w.detach().to(kFloat));
  old.backward();
  (w * 5).backward();
  CHECK(w.grad().scalar_type() == kFloat);
  CHECK(holds(w.grad(), {22}));
}

TEST_CASE("a slice of a result that set_data has changed is checked against the result's node") {
  const Tensor x = leaf({1, 2}), longer = x * 2, before = longer.sum();
  longer.set_data(zeros({1000}, kDouble));
  CHECK_REFUSED((before + longer[999]).backward(), AutogradError, "[1000]", "[2]");

  const Tensor narrower = x * 2, whole = narrower.sum();
  narrower.set_data(narrower.detach().to(kFloat));
  CHECK(holds(grad({whole + narrower[1]}, {x})[0], {2, 4}));
}

TEST_CASE("a former leaf that has changed shape can become a leaf again") {
  const Tensor x = leaf({1, 2});
  x.requires_grad_(false).mul_(leaf({3})).unsqueeze_(0).detach_().requires_grad_();
  x.sum().backward();
  CHECK(x.grad().sizes() == x.sizes());
}

TEST_CASE("views keep their history after their base has taken other memory") {
  const Tensor x = leaf({1, 2}), base = x * 1, view = base.view({2, 1});
  base.set_data(constant({3, 4}));
  const Tensor inner = view.view({2});
  base.mul_(2);
  CHECK(view.requires_grad());
  base.mul_(2);
  CHECK(holds(grad({inner.sum()}, {x})[0], {1, 1}));
}

TEST_CASE("rule 14: a write through a view gives the base a history, of any order") {
  const auto function = [](const variable_list& x) {
    const Tensor base = x[0].t() * 2, buffer = zeros({3, 2}, kDouble);
    base.select(1, 0).mul_(x[1]);
    base.slice(0, 1).tanh_();
    buffer.t()[1].copy_(base.select(1, 1) * base.select(1, 0));
    buffer[0].zero_();
    return variable_list{base + buffer};
  };
  const variable_list inputs{sample({2, 3}).requires_grad_(), sample({3}, 2).requires_grad_()};
  CHECK(autograd::gradcheck(function, inputs));
  CHECK(autograd::gradgradcheck(function, inputs));
}

TEST_CASE("rule 14: the op behind a write through a view is pruned") {
  const Rule forbidden = [](const Tensor&) -> Tensor { throw std::logic_error("pruned"); };
  const Tensor x = leaf({1, 2, 3}), base = x * 1;
  base.slice(0, 2).mul_(Tap::apply(leaf({4}), forbidden));
  CHECK(holds(grad({base.sum()}, {x})[0], {1, 1, 4}));
}

TEST_CASE("rule 15: a view follows later writes to its base") {
  const Tensor base = constant({1, 2, 3}), spread = base.slice(0, 1).expand({4, 2}), w = leaf({5, 6, 7});
  CHECK_FALSE(spread.requires_grad());
  base.mul_(w);
  CHECK(spread.requires_grad());
  CHECK(holds(grad({spread.sum()}, {w})[0], {0, 8, 12}));
}

TEST_CASE("rule 16: a write that cannot be recorded is refused, and changes nothing") {
  struct Same : Function<Same> {
    static Tensor forward(AutogradContext*, const Tensor& x) { return x; }
    static variable_list backward(AutogradContext*, variable_list grads) { return grads; }
  };
  const Tensor x = leaf({1, 2}), y = x * 1;
  const Tensor unrecorded = [&] {
    const NoGradGuard no_grad;
    return y.view({2});
  }();
  const std::pair<Tensor, const char*> cases[] = {{x, "a leaf"},
                                                  {x.view({1, 2})[0], "view of a leaf"},
                                                  {unrecorded, "no-grad"},
                                                  {unrecorded.slice(0, 1), "no-grad"},
                                                  {y.chunk(2)[0], "split"},
                                                  {y.unbind()[0].view({1}), "split"},
                                                  {Same::apply(y), "Function"}};
  for (const auto& entry : cases) {
    CHECK_REFUSED(entry.first.add_(1), AutogradError, "add_", entry.second);
    CHECK_REFUSED(entry.first.zero_(), AutogradError, "zero_", entry.second);
  }
  CHECK((holds(x, {1, 2}) && holds(y, {1, 2}) && x._version() == 0 && y._version() == 0));
  CHECK(holds(constant({1, 2}).chunk(2)[1].add_(1), {3}));

  const Tensor bypassed = Same::apply(y);
  y.mul_(2);
  CHECK_REFUSED(bypassed.sum(), AutogradError, "Same", "mul_");
}

TEST_CASE("rule 17: an overlapping operand is copied first, and a self-overlapping destination is refused") {
  const Tensor x = constant({1, 2, 3, 4});
  x.slice(0, 1).copy_(x.slice(0, 0, 3));
  CHECK(holds(x, {1, 1, 2, 3}));
  const Tensor square = x.view({2, 2});
  CHECK(holds(square.add_(square.t()), {2, 3, 3, 6}));

  const Tensor repeated = constant({1}).expand({3}), windows = x.unfold(0, 2, 1);
  CHECK_REFUSED(repeated.add_(1), ValueError, "add_", "share memory");
  CHECK_REFUSED(windows.copy_(zeros({3, 2})), ValueError, "share memory");
  CHECK(holds(repeated.fill_(7), {7, 7, 7}));
}

TEST_CASE("an in-place op keeps the old values that it needs, and no second copy of its result") {
  const Tensor x = leaf({2}), y = x.clone();
  y.mul_(y).sin_().backward();
  CHECK(holds(x.grad(), {4 * std::cos(4.0)}));

  const Tensor z = x.clone().exp_();
  z.detach().zero_();
  CHECK_REFUSED(z.backward(), AutogradError, "exp_", "its result");
}

TEST_CASE("tensors made under InferenceMode can be read, but neither saved nor written") {
  const Tensor w = leaf({2});
  const Tensor made = [&] {
    const InferenceMode inference;
    return (w * 3).add_(1);
  }();
  CHECK((made.is_inference() && made[0].is_inference() && !made.requires_grad() && GradMode::is_enabled()));
  CHECK(holds(grad({made + w}, {w})[0], {1}));
  CHECK_REFUSED(made * w, AutogradError, "mul", "InferenceMode");
  CHECK_REFUSED(made.zero_(), AutogradError, "InferenceMode");
  CHECK_REFUSED(made.requires_grad_(), AutogradError, "InferenceMode");
  CHECK(holds(grad({made.clone() * w}, {w})[0], {7}));
}

TEST_CASE("resizing keeps the leading elements, and queries of an undefined tensor throw") {
  const Tensor x = constant({1, 2, 3});
  CHECK(holds(x.resize_({2, 3})[0], {1, 2, 3}));
  CHECK(holds(x.resize_({2}), {1, 2}));
  CHECK_REFUSED(leaf({1}).resize_({4}), AutogradError, "resize_");
  CHECK_REFUSED(Tensor().device(), TypeError, "device", "undefined");
  CHECK_REFUSED(x.size(3), IndexError, "size(3)", "[2]");
  CHECK_REFUSED(x.data_ptr<float>(), TypeError, "float64", "float32");
  CHECK_REFUSED(x.item(), ShapeError, "item", "2 elements");
}

TEST_CASE("every tensor over some memory follows it when a resize outgrows it") {
  const Device device = GENERATE(Device(kCPU), Device(kSim, 0));
  const Tensor base = constant({1, 2, 3, 4}).to(device), view = base.narrow(0, 1, 2);
  const Tensor detached = base.detach(), data = base.data(), part_of_data = data[3];
  base.resize_({100000}).narrow(0, 2, 2).fill_(7);
  CHECK((holds(view, {2, 7}) && holds(detached, {1, 2, 7, 7}) && holds(data, {1, 2, 7, 7})));
  part_of_data.fill_(8);
  CHECK((view.is_view() && view._version() == 1 && part_of_data.is_view() && data._version() == 1));
  view.resize_({200000})[0].fill_(5);
  CHECK(holds(base.narrow(0, 0, 4), {1, 5, 7, 8}));
}

TEST_CASE("a resize keeps gradients right, and does not leave the user's buffer") {
  const Tensor x = leaf({2}), buffer = constant({3}), view = buffer[0], product = x * buffer;
  buffer.resize_({3}).copy_(x * 5);
  CHECK(holds(grad({product + view}, {x})[0], {8}));
  double numbers[2] = {};
  CHECK_REFUSED(from_blob(numbers, {2}, kDouble).resize_({3}), ValueError, "resize_", "from_blob", "[3]");
}
