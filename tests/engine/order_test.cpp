// The rules of docs/engine.md on order, pruning and gradient values.
#include "engine/fixtures.h"
#include "pullback/engine/internal/record.h"

using namespace pullback;
using namespace testing;

namespace {

// a * b, counting how often each formula runs.
Tensor counting_product(const Tensor& a, const Tensor& b, int* runs) {
  const Tensor product = a.detach() * b.detach();
  return record("ProductBackward", product,
                wrt(a, saving(b), [runs](const Tensor& g, const Tensor& b) { return ++runs[0], g * b; }),
                wrt(b, saving(a), [runs](const Tensor& g, const Tensor& a) { return ++runs[1], g * a; }));
}

}  // namespace

TEST_CASE("rule 1: the newest node runs first, and a leaf as soon as it is fed") {
  std::string order;
  variable_list ends;
  for (const char name : {'a', 'b', 'c'}) {
    const Tensor x = leaf({1}), y = x * 2;
    x.register_hook([&order, name](const Tensor&) { order += static_cast<char>(name - 'a' + 'A'); });
    y.register_hook([&order, name](const Tensor&) { order += name; });
    ends.push_back(y);
    ends.push_back(x * 0);
  }
  autograd::backward({ends[2], ends[0], ends[4]});
  CHECK(order == "cCbBaA");
}

TEST_CASE("rule 1: a node made on a fresh thread still runs before its operands") {
  const Tensor x = leaf({3});
  Tensor middle = x, y;
  for (int i = 0; i < 50; ++i) middle = middle * 1;
  std::thread([&] { y = middle * middle; }).join();
  CHECK(y.grad_fn()->sequence_nr() > middle.grad_fn()->sequence_nr());
  (y + middle).backward();
  CHECK(holds(x.grad(), {7}));
}

TEST_CASE("rule 1: sums follow the graph's order, whichever branch ends first") {
  const ThreadCount threads(4);
  // In float64, (1 + 1e30) - 1e30 is 0, and any other order gives 1.
  const double terms[] = {-1e30, 1e30, 1};
  const Tensor x = zeros({50'000}, kDouble).requires_grad_();
  Rendezvous all(3);
  std::atomic<int> finished{0};
  std::vector<Rule> rules;
  for (int i = 0; i < 3; ++i)
    rules.emplace_back([&, i](const Tensor& g) {
      all.arrive();
      while (finished != i) std::this_thread::yield();
      const Tensor result = g * terms[i];
      ++finished;
      return result;
    });
  Tensor loss = zeros({}, kDouble);
  for (const Rule& rule : rules) loss = loss + Tap::apply(x, rule, true).sum();
  loss.backward();
  CHECK(all.met());
  CHECK(x.grad().abs().max().item<double>() == 0);
}

TEST_CASE("rule 1: gradients of the first three orders have the same bits at any thread count") {
  const auto gradients = [](int count) {
    const ThreadCount threads(count);
    const Tensor w = sample({40, 40}).to(kFloat).requires_grad_();
    Tensor value = zeros({});
    for (uint64_t branch = 0; branch < 8; ++branch)
      value = value + (sample({300, 40}, branch).to(kFloat).mm(w).tanh().mm(w.t())).sin().mean();
    variable_list all;
    for (int order = 0; order < 3; ++order) {
      all.push_back(grad({value}, {w}, {}, true, true)[0]);
      value = all.back().square().sum();
    }
    return all;
  };
  const variable_list expected = gradients(1);
  for (const int count : {2, 8}) {
    const variable_list got = gradients(count);
    for (size_t order = 0; order < got.size(); ++order) CHECK(same_bits(got[order], expected[order]));
  }
}

TEST_CASE("rule 2: every edge counts, and an undefined gradient is an arrival") {
  const Tensor x = leaf({5}), shared = x * 1;
  int runs = 0;
  shared.register_hook([&](const Tensor&) { ++runs; });
  const Rule nothing = [](const Tensor&) { return Tensor(); };
  (shared * shared + Tap::apply(shared, nothing).exp()).backward();
  CHECK(runs == 1);
  CHECK(holds(x.grad(), {10}));
}

TEST_CASE("rule 2: threads go backward through one subgraph and one leaf") {
  const Tensor x = leaf({2}), cube = x * x * x;
  on_threads(6, [&](int thread) {
    for (int i = 0; i < 100; ++i) (cube * thread).backward({}, true);
  });
  CHECK(holds(x.grad(), {12.0 * 15 * 100}));
}

TEST_CASE("rule 2: threads that race to free one graph get a gradient or an error") {
  for (int round = 0; round < 100; ++round) {
    const Tensor x = leaf({2}), square = x * x;
    std::atomic<int> succeeded{0};
    on_threads(3, [&](int) { succeeded += error_of([&] { square.backward(); }).empty(); });
    REQUIRE(succeeded >= 1);
    REQUIRE(holds(x.grad(), {4.0 * succeeded}));
  }
}

TEST_CASE("rule 3: grad runs only what leads to its inputs, and looks below them") {
  const Tensor a = leaf({2}), b = leaf({7});
  const Rule forbidden = [](const Tensor&) -> Tensor { throw std::logic_error("pruned"); };
  const Tensor inner = a * 3, y = inner.square() * Tap::apply(b, forbidden);
  inner.retain_grad();
  const variable_list grads = grad({y}, {inner, a});
  CHECK(holds(grads[0], {84}));
  CHECK(holds(grads[1], {252}));
  CHECK_FALSE((a.grad().defined() || b.grad().defined() || inner.grad().defined()));
}

TEST_CASE("rule 3: an unused input is refused before anything is freed") {
  const Tensor x = leaf({1, 2}), other = leaf({1, 2, 3});
  const variable_list halves = x.exp().chunk(2);
  CHECK_REFUSED(grad({halves[0]}, {x, other}), AutogradError, "input 2", "[3]", "allow_unused");
  CHECK_REFUSED(grad({halves[0]}, {halves[1]}), AutogradError, "allow_unused");
  CHECK(holds(grad({halves[0]}, {x})[0], {std::exp(1.0), 0}));
}

TEST_CASE("rule 3: backward with inputs fills those alone") {
  const Tensor a = leaf({2}), b = leaf({3}), c = b * b;
  (a * c).backward({}, false, false, variable_list{c});
  CHECK(holds(c.grad(), {2}));
  CHECK_FALSE((a.grad().defined() || b.grad().defined()));
}

TEST_CASE("rule 4: a formula runs only for the edges that the call wants") {
  int runs[2] = {};
  const Tensor a = leaf({2}), b = leaf({3}), y = counting_product(a, b, runs);
  CHECK(holds(grad({y}, {b}, {}, true)[0], {2}));
  CHECK((runs[0] == 0 && runs[1] == 1));
  y.backward();
  CHECK((runs[0] == 1 && runs[1] == 2));
}

TEST_CASE("rule 4: an operand is saved only for a gradient that may be wanted") {
  int runs[2] = {};
  const Tensor a = leaf({2}).clone(), y = counting_product(a, constant({3}), runs);
  a.detach().zero_();
  CHECK(error_of([&] { y.backward(); }).empty());
}

TEST_CASE("rule 6: a gradient that others can see is neither overwritten nor adopted") {
  const Tensor a = leaf({1, 2}), b = leaf({3, 4}), seed = constant({1, 10});
  for (int pass = 0; pass < 2; ++pass) (a.view({2}) + b + a).backward(seed);
  CHECK(holds(seed, {1, 10}));
  CHECK(holds(a.grad(), {4, 40}));
  CHECK(holds(b.grad(), {2, 20}));
}

TEST_CASE("rule 6: a gradient that nothing else can see is adopted without a copy") {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const void* made = nullptr;
  const Rule fresh = [&](const Tensor& g) {
    const Tensor result = g * 2;
    made = result.data_ptr();
    return result;
  };
  Tap::apply(x.view({4}), fresh).sum().backward();
  CHECK(x.grad().data_ptr() == made);
  CHECK_FALSE(x.grad().is_view());
}

TEST_CASE("rule 6: a backward or a hook that writes into its gradient harms no sibling") {
  const Rule scale = [](const Tensor& g) { return g.mul_(5); };
  const Tensor a = leaf({1, 1}), b = leaf({1, 1}), c = leaf({1, 1}), plain = c * 1, hooked = b * 1;
  hooked.register_hook(scale);
  (Tap::apply(a, scale) + hooked + plain).sum().backward();
  CHECK(holds(a.grad(), {5, 5}));
  CHECK(holds(b.grad(), {5, 5}));
  CHECK(holds(c.grad(), {1, 1}));
}

TEST_CASE("rule 7: seeds are checked before anything runs") {
  const Tensor x = leaf({1, 2}), y = x.exp();
  CHECK_REFUSED(y.backward(), AutogradError, "[2]", "sum()");
  CHECK_REFUSED(y.backward(constant({1, 2, 3})), ShapeError, "[2]", "[3]");
  CHECK_REFUSED(y.backward(constant({1, 2}).to("sim:0")), DeviceError, "cpu", "sim:0");
  CHECK_REFUSED(autograd::backward({y}, {y, y}), ValueError, "1 outputs", "2 seed");
  CHECK_REFUSED(y.detach().sum().backward(), AutogradError, "no history");
  y.backward(ones({2}, kLong));
  CHECK(close(x.grad(), y));
}

TEST_CASE("rule 7: a node's results are summed, cast, or refused") {
  const Tensor x = leaf({1, 2});
  Tensor answer = ones({4, 1, 2}, kFloat);
  const Rule rule = [&](const Tensor&) { return answer; };
  const Tensor y = Tap::apply(x, rule).sum();
  CHECK(same_bits(grad({y}, {x})[0], constant({4, 4})));
  answer = ones({5});
  CHECK_REFUSED(y.backward(), AutogradError, "Tap", "[5]", "[2]");
  answer = ones({2}, Device("sim:1"));
  CHECK_REFUSED(y.backward(), AutogradError, "Tap", "sim:1");
}

TEST_CASE("rule 8: grad has a dense parameter's strides, and is updated in place unless recorded") {
  const Tensor permuted = sample({2, 3, 4}).permute({2, 0, 1}).requires_grad_();
  const Tensor gapped = sample({3, 8}).slice(1, 0, 8, 3).requires_grad_();
  const auto loss = [&] { return permuted.contiguous().square().sum() + gapped.t().square().sum(); };
  loss().backward();
  const Tensor first = permuted.grad();
  loss().backward();
  CHECK(permuted.grad().is_same(first));
  loss().backward({}, true, true);
  CHECK(close(first, 4 * permuted));
  CHECK(close(permuted.grad(), 6 * permuted));
  CHECK(permuted.grad().strides() == permuted.strides());
  CHECK(gapped.grad().is_contiguous());
}

TEST_CASE("the gradients of slices go straight into their part of the sum") {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6}, {3, 2}), seed = constant({1, 1, 1, 1, 1, 1}, {3, 2});
  for (const bool create_graph : {false, true}) {
    const Tensor first = x[0] * 2, second = x.select(1, 1).slice(0, 1) * 10, whole = x + 0;
    CHECK(
        holds(grad({first.sum() + second.sum(), whole}, {x}, {{}, seed}, true, create_graph)[0], {3, 3, 1, 11, 1, 11}));
  }
  CHECK(holds(seed, Values(6, 1)));
}

TEST_CASE("derivatives of the sixth order are right") {
  const Tensor x = leaf({0.3});
  Tensor y = (2 * x).sin();
  for (int order = 0; order < 6; ++order) y = grad({y}, {x}, {}, true, true)[0];
  CHECK(holds(y, {-64 * std::sin(0.6)}));
}
