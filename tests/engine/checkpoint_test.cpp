#include "pullback/ops/checkpoint.h"

#include <cmath>

#include "engine/fixtures.h"
#include "pullback/allocator/memory.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/random.h"

using namespace pullback;
using namespace testing;

namespace {

Tensor noisy_block(const Tensor& x, const Tensor& w) { return dropout((x * w).tanh(), 0.5, true).sin() * w; }

}  // namespace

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

TEST_CASE("a checkpoint refuses a second run that differs, though no saved weight was written") {
  for (const Device device : {Device(kCPU), Device(kSim, 0)}) {
    const Tensor x = sample({40'000}).to(device).requires_grad_(), shift = zeros_like(x);
    const auto [y, line] = std::pair(checkpoint([&](const Tensor& t) { return (t - shift).tanh(); }, x), LINE_HERE());
    const auto written = (shift.slice(0, 39'999).add_(1e-9), LINE_HERE());
    CHECK_REFUSED(y.sum().backward(), AutogradError, line, "add_", written);

    int64_t places = 1;
    const Tensor rolled = checkpoint([&](const Tensor& t) { return t.roll({places}, {0}).sin(); }, x);
    places = 2;
    CHECK_REFUSED(rolled.sum().backward(), AutogradError, "came out differently", "by value");
    CHECK_FALSE(x.grad().defined());
  }
}

TEST_CASE("a checkpoint allows a change that its saved values do not feel") {
  const Tensor x = leaf({1}), table = constant({2, 3});
  const Tensor y = checkpoint([&](const Tensor& t) { return (t + table[0]).exp() + empty({4}).mul(t).sum() * 0; }, x);
  table[1].fill_(7);
  CHECK(holds(grad({y}, {x})[0], {std::exp(3.0)}));
}

TEST_CASE("what a segment writes outside itself counts once, and its second run sees what the first saw") {
  const auto run = [](bool checkpointed, Device device) {
    const Tensor x = sample({4, 2}).to(device).requires_grad_(), count = zeros({}, x.options());
    const Tensor mean = zeros({2}, x.options()), variance = ones({2}, x.options()), centre = zeros({2}, x.options());
    const auto block = [&](const Tensor& t) {
      const Tensor y = (batch_norm(t, {}, {}, mean, variance, true, 0.1, 1e-5, false) - centre).tanh();
      const NoGradGuard no_grad;
      centre.lerp_(t.mean(0), 0.5), centre[1].add_(1), count.data().add_(1);
      return y;
    };
    const auto nested = [&](const Tensor& t) { return checkpoint(block, t.sin()); };
    const Tensor y = checkpointed ? checkpoint(nested, checkpoint(block, x)) : block(block(x).sin());
    const Tensor loss = (y * centre).square().sum();
    for (int round = 0; round < 2; ++round) loss.backward({}, true);
    return variable_list{x.grad(), mean, variance, centre, count};
  };
  for (const Device device : {Device(kCPU), Device(kSim, 0)}) {
    const variable_list plain = run(false, device), replayed = run(true, device);
    for (size_t i = 0; i < plain.size(); ++i) CHECK(same_bits(plain[i], replayed[i]));
    CHECK(holds(replayed[4], {2}));
  }
}

TEST_CASE("a tensor that a segment fills keeps the history of the first run") {
  const Tensor x = leaf({2}), cache = zeros({2}, kDouble);
  const Tensor y = checkpoint([&](const Tensor& t) { return cache.slice(0, 1).copy_(t * t), t.sin(); }, x);
  y.backward({}, true);
  CHECK(holds(grad({cache.sum()}, {x})[0], {4}));
}
