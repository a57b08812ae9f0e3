#include "pullback/ops/random.h"
#include "cpu/simd/simd_choice.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "pullback/engine/autograd.h"
#include "pullback/kernels/internal/random.h"
#include "pullback/ops/factories.h"
#include "support/results.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int64_t kCount = 100000;

// Kolmogorov and Smirnov's statistic, which a true sample takes above 2 once in 1,500 times.
double misfit(const Tensor& sample, const std::function<double(double)>& cdf) {
  const Values sorted = values_of(sample.flatten().msort());
  const auto count = static_cast<double>(sorted.size());
  double worst = 0;
  for (size_t i = 0; i < sorted.size(); ++i)
    if (i + 1 == sorted.size() || sorted[i + 1] > sorted[i])
      worst = std::max(worst, std::abs((i + 1) / count - cdf(sorted[i])));
  return worst * std::sqrt(count);
}

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

std::function<double(double)> poisson_cdf(double rate) {
  return [rate](double x) {
    double total = 0;
    for (int k = 0; k <= x; ++k) total += std::exp(k * std::log(rate) - rate - std::lgamma(k + 1));
    return total;
  };
}

double mean_of(const Tensor& x) { return x.to(kDouble).mean().item<double>(); }

}  // namespace

TEST_CASE("Philox gives Random123's known answers on every SIMD target") {
  struct Known {
    kernels::PhiloxState philox_state;
    uint64_t block;
    std::vector<uint32_t> words;
  };
  const Known answers[] = {
      {{0, 0}, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
      {{~0ull, ~0ull}, ~0ull, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
      {{0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88, {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}};
  const Tensor normals = randn(1000, Generator(1));
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    pullback::kernels::choose_simd_target(target);
    for (const Known& known : answers)
      for (int lane = 0; lane < 8; ++lane) {
        uint32_t words[32];
        kernels::philox_blocks(known.philox_state, known.block - lane, 8, words);
        CHECK(std::equal(known.words.begin(), known.words.end(), words + 4 * lane));
      }
    CHECK(same_bits(randn(1000, Generator(1)), normals));
  }
  pullback::kernels::choose_simd_target();
}

TEST_CASE("an element depends on its position alone") {
  using Fill = Tensor& (*)(const Tensor&);
  const Fill fills[] = {[](const Tensor& x) -> Tensor& { return x.uniform_(0, 1, Generator(3)); },
                        [](const Tensor& x) -> Tensor& { return x.normal_(0, 1, Generator(3)); },
                        [](const Tensor& x) -> Tensor& { return x.bernoulli_(0.5, Generator(3)); },
                        [](const Tensor& x) -> Tensor& { return x.random_(99, Generator(3)); }};
  for (const Fill fill : fills)
    for (const ScalarType dtype : {kFloat, kDouble}) {
      const Tensor expected = fill(empty({201, 199}, dtype));
      const ThreadCount threads(3);
      CHECK((same_bits(fill(empty({199, 201}, dtype).t()), expected) &&
             same_bits(fill(empty(37, dtype)), expected[0].slice(0, 0, 37)) &&
             same_bits(fill(empty({201, 199}, device(kSim).dtype(dtype))).cpu(), expected)));
    }
}

TEST_CASE("a generator's state can be saved and restored") {
  Generator generator(5);
  const Tensor first = rand(8, generator), state = generator.get_state(), second = rand(8, generator);
  generator.set_state(state);
  CHECK((!same_bits(first, second) && same_bits(rand(8, generator), second)));
  manual_seed(5);
  CHECK(same_bits(rand(8), first));
}

TEST_CASE("samples follow their distributions") {
  manual_seed(1);
  for (const ScalarType dtype : {kFloat, kDouble}) {
    const auto blank = [&] { return empty(kCount, dtype); };
    const double misfits[] = {
        misfit(blank().uniform_(-3, 1), [](double x) { return (x + 3) / 4; }),
        misfit(blank().normal_(2, 3), [](double x) { return normal_cdf((x - 2) / 3); }),
        misfit(normal(full(kCount, 2, dtype), full(1, 3, dtype)), [](double x) { return normal_cdf((x - 2) / 3); }),
        misfit(blank().log_normal_(1, 0.5), [](double x) { return normal_cdf((std::log(x) - 1) / 0.5); }),
        misfit(blank().exponential_(4), [](double x) { return -std::expm1(-4 * x); }),
        misfit(blank().cauchy_(1, 2), [](double x) { return std::atan((x - 1) / 2) / std::numbers::pi + 0.5; }),
        misfit(blank().geometric_(0.3), [](double x) { return 1 - std::pow(0.7, x); }),
        misfit(blank().bernoulli_(0.3), [](double x) { return x == 0 ? 0.7 : 1; }),
        misfit(bernoulli(full(kCount, 0.3, dtype)), [](double x) { return x == 0 ? 0.7 : 1; }),
        misfit(poisson(full(kCount, 3.5, dtype)), poisson_cdf(3.5)),
        misfit(poisson(full(kCount, 42, dtype)), poisson_cdf(42)),
        misfit(randint(-3, 4, kCount, dtype), [](double x) { return (x + 4) / 7; }),
        misfit(randint(INT64_MIN, int64_t{1} << 62, kCount), [](double x) { return (x + 0x1p63) / 0x3p62; }),
        misfit(tensor({1, 0, 3, 4}, dtype).multinomial(kCount, true),
               [](double x) { return x == 0   ? 0.125
                                     : x == 2 ? 0.5
                                              : 1; }),
        // The second of two draws is 0 with probability 1/4 * 1/3 + 1/2 * 1/2.
        misfit(tensor({1, 1, 2}, dtype).expand({kCount, 3}).multinomial(2).select(1, 1),
               [](double x) { return (x + 1) / 3; }),
    };
    for (const double& value : misfits) {
      INFO("distribution " << &value - misfits << " in " << dtype_name(dtype));
      CHECK(value < 2);
    }
  }
}

TEST_CASE("float32 normals are independent and have their tails") {
  const Tensor x = randn(1 << 20, Generator(2));
  for (const int64_t lag : {1, 4, 16, 32}) {
    const Tensor a = x.slice(0, lag), b = x.slice(0, 0, -lag);
    CHECK((std::abs(mean_of(a.mul(b))) < 0.004 && std::abs(mean_of(a.mul(b).square()) - 1) < 0.02));
  }
  CHECK(std::abs(mean_of(x.abs().gt(3.5)) / (2 * normal_cdf(-3.5)) - 1) < 0.2);
}

TEST_CASE("every permutation is as likely as another") {
  const Generator generator(4);
  std::map<Values, int> seen;
  for (int i = 0; i < 3000; ++i) ++seen[values_of(randperm(3, generator))];
  CHECK(seen.size() == 6);
  for (const auto& entry : seen) CHECK(std::abs(entry.second - 500) < 80);
  CHECK(close(randperm(2000).msort(), arange(2000)));
}

TEST_CASE("rounding never reaches an excluded end") {
  for (const ScalarType dtype : {kFloat, kHalf, kBFloat16})
    for (const double high : {-100.0, 0.0, 1.0, 101.0})
      CHECK(empty(4 * kCount, dtype).uniform_(high - 1, high).max().item<double>() < high);
  check_results({{empty(2).uniform_(3, 3), {2}, {3, 3}},
                 {empty(kCount).bernoulli_(1).min(), {}, {1}},
                 {empty(kCount).bernoulli_(0).max(), {}, {0}},
                 {empty(kCount, kByte).random_().max(), {}, {255}},
                 {empty(2).geometric_(1), {2}, {1, 1}},
                 {poisson(zeros(2)), {2}, {0, 0}}});
}

TEST_CASE("dropout keeps the mean, and its gradient has the same mask") {
  manual_seed(6);
  const Tensor x = ones(kCount, requires_grad()), y = dropout(x, 0.75, true);
  CHECK((std::abs(mean_of(y) - 1) < 0.02 && y.max().item<float>() == 4));
  CHECK(same_bits(autograd::grad({y.sum()}, {x})[0], y));
  CHECK((dropout(x, 0.5, false).is_same(x) && mean_of(dropout(x, 1, true)) == 0));
  const Tensor channels = feature_dropout_(ones({8, 8, 3}), 0.5, true), selu = alpha_dropout(randn(kCount), 0.3, true);
  CHECK((close(channels.amin(2), channels.amax(2)) && channels.min().item<float>() == 0 &&
         channels.max().item<float>() == 2));
  CHECK((std::abs(mean_of(selu)) < 0.02 && std::abs(mean_of(selu.square()) - 1) < 0.02));
}

TEST_CASE("a sample passes back a zero gradient") {
  const Tensor x = leaf({0.5, 0.25});
  for (const Tensor& y : {normal(x, x), bernoulli(x), poisson(x), x.clone().uniform_()})
    CHECK(holds(autograd::grad({y.sum()}, {x})[0], {0, 0}));
}

TEST_CASE("bad parameters are refused, and draw nothing") {
  const Tensor x = zeros(3), state = default_generator().get_state();
  check_refusals({
      {CALL(x.uniform_(2, 1)), "lower end first"},
      {CALL(x.uniform_(0, INFINITY)), "does not fit"},
      {CALL(x.normal_(0, -2)), "-2"},
      {CALL(x.exponential_(0)), "positive"},
      {CALL(x.bernoulli_(NAN)), "nan"},
      {CALL(x.expand({2, 3}).normal_()), "share memory"},
      {CALL(leaf({1}).normal_()), "leaf"},
      {CALL(randn(2, kLong)), "randint"},
      {CALL(randint(3, 3, 1)), "excluded"},
      {CALL(randint(300, 1, kByte)), "299"},
      {CALL(randperm(300, kByte)), "300"},
      {CALL(bernoulli(tensor({0.5, 1.5}))), "1.5"},
      {CALL(normal(0, tensor({-3.}))), "-3"},
      {CALL(poisson(tensor({-1.}))), "-1"},
      {CALL(x.multinomial(1)), "adds up to 0"},
      {CALL(tensor({1.f, INFINITY}).multinomial(1)), "inf"},
      {CALL(ones(3).multinomial(4)), "replacement"},
      {CALL(dropout(x, 1.5, false)), "1.5"},
      {CALL(feature_dropout(x, 0.5, true)), "no channels"},
  });
  CHECK((holds(x, {0, 0, 0}) && close(default_generator().get_state(), state)));
}

TEST_CASE("binomial samples have their distribution, for few trials and for many") {
  const Generator generator(5);
  const auto draw = [&](double trials, double p) {
    return binomial(full(kCount / 5, trials, kDouble), full({}, p, kDouble), generator);
  };
  for (const auto& [n, p] : {std::pair{7.0, 0.3}, {25.0, 0.9}, {1000.0, 0.002}, {301.0, 0.5}, {500.0, 0.8}}) {
    INFO(n << " trials at " << p);
    CHECK(misfit(draw(n, p), [n = n, p = p](double x) {
            double total = 0;
            for (int k = 0; k <= x; ++k)
              total += std::exp(std::lgamma(n + 1) - std::lgamma(k + 1) - std::lgamma(n - k + 1) + k * std::log(p) +
                                (n - k) * std::log1p(-p));
            return total;
          }) < 2);
  }
  CHECK(misfit(draw(1e12, 0.5).sub(5e11).div(5e5), normal_cdf) < 2);
  check_results({{binomial(tensor({0., 3., 500., 500.}), tensor({0.5, 1., 1., 0.})), {4}, {0, 3, 500, 0}},
                 {binomial(ones({0, 2}), ones(2)), {0, 2}, {}}});
  check_refusals(
      {{CALL(binomial(full(2, -1.0), ones(2))), "a count must be"}, {CALL(binomial(ones(2), full(2, 1.5))), "1.5"}});
}

TEST_CASE("randint_like takes a generator") {
  const Tensor like = zeros({4, 5}, kLong);
  CHECK(same_bits(randint_like(like, 1000, Generator(3)), randint(1000, {4, 5}, Generator(3))));
  CHECK(same_bits(randint_like(like, -5, 9, Generator(3)), randint(-5, 9, {4, 5}, Generator(3))));
}
