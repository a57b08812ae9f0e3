#include "pullback/ops/losses.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

#include "pullback/engine/autograd.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "support/slopes.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using Reduction::Mean;
using Reduction::None;
using Reduction::Sum;

namespace {

constexpr double kInf = std::numeric_limits<double>::infinity(), kNan = std::numeric_limits<double>::quiet_NaN();
const double kLn2 = std::log(2.0);

Tensor labels(const Values& values, OptionalIntArrayRef sizes = {}) { return constant(values, sizes).to(kLong); }

/// What `action` writes to standard error.
std::string log_of(FunctionRef<void()> action) {
  std::FILE* file = std::tmpfile();
  REQUIRE(file);
  const int outer = dup(STDERR_FILENO);
  dup2(fileno(file), STDERR_FILENO);
  action();
  std::fflush(stderr);
  dup2(outer, STDERR_FILENO), ::close(outer);
  std::rewind(file);
  std::string text(4096, ' ');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  std::fclose(file);
  return text;
}

/// Adds up every path through `probabilities`, `[T, C]`, that spells `target` once repeats and blanks are dropped.
double chance_of(const Values& target, const Tensor& probabilities) {
  const Values table = values_of(probabilities);
  const int64_t steps = probabilities.size(0), classes = probabilities.size(1);
  double total = 0;
  for (int64_t path = 0; path < std::llround(std::pow(classes, steps)); ++path) {
    Values spelled;
    double chance = 1;
    for (int64_t t = 0, rest = path, previous = 0; t < steps; ++t, previous = rest % classes, rest /= classes) {
      chance *= table[t * classes + rest % classes];
      if (rest % classes != 0 && rest % classes != previous) spelled.push_back(static_cast<double>(rest % classes));
    }
    if (spelled == target) total += chance;
  }
  return total;
}

}  // namespace

TEST_CASE("likelihood losses weigh, ignore and smooth") {
  const Tensor scores = constant({-1, -2, -3, -4, -5, -6}, {3, 2}), target = labels({1, 7, 0}),
               weight = constant({3, 1});
  CHECK(holds(nll_loss(scores, target, {}, None, 7), {2, 0, 5}));
  CHECK(holds(nll_loss(scores, target, {}, Mean, 7), {3.5}));
  CHECK(holds(nll_loss(scores, target, weight, Mean, 7), {17.0 / 4}));
  CHECK(holds(nll_loss(scores[1], labels({1})[0], weight, Sum), {4}));
  CHECK(holds(nll_loss2d(scores.t().view({1, 2, 3, 1}), target.view({1, 3, 1}), {}, None, 7), {2, 0, 5}));

  const Tensor logits = constant({0.25, 0.75}, {1, 2}).log().add(40);
  const double first = 2 * kLn2, second = -std::log(0.75);
  CHECK(holds(cross_entropy_loss(logits, labels({0})), {first}));
  CHECK(holds(cross_entropy_loss(logits, labels({0}), {}, Mean, -100, 0.2), {0.9 * first + 0.1 * second}));
  CHECK(holds(cross_entropy_loss(logits, labels({0}), weight, Mean, -100, 0.2), {(2.7 * first + 0.1 * second) / 3}));
  CHECK(holds(cross_entropy_loss(logits, constant({0.5, 0.5}, {1, 2}), weight), {1.5 * first + 0.5 * second}));
}

TEST_CASE("ignored rows teach nothing, whatever they hold") {
  const Tensor logits = constant({0, 0, -kInf, kNan}, {2, 2});
  for (const Tensor& weight : {Tensor(), constant({2, 2})})
    for (const double smoothing : {0.0, 1.0}) {
      const Function some = AT(cross_entropy_loss(x, labels({1, -100}), weight, Mean, -100, smoothing));
      const Function none = AT(cross_entropy_loss(x, labels({-100, -100}), weight, Mean, -100, smoothing));
      const double pull = (1 - smoothing) / 2;
      CHECK((holds(some(logits), {kLn2}) && holds(slope(some, logits), {pull, -pull, 0, 0})));
      CHECK((holds(none(logits), {kNan}) && holds(slope(none, logits), {0, 0, 0, 0})));
    }
}

TEST_CASE("cross-entropy over many classes matches its definition, to the second derivative") {
  const Tensor logits = sample({5, 300}) * 20, target = labels({7, -100, 299, 0, 7}), weight = sample({300}) + 2;
  logits[0][3] = -kInf, logits[1][5] = kNan;
  for (const Tensor& weights : {Tensor(), weight})
    for (const int64_t reduction : {None, Mean, Sum}) {
      const Function fused = AT(cross_entropy_loss(x, target, weights, reduction).square().sum());
      const Function plain = AT(nll_loss(x.log_softmax(1), target, weights, reduction).square().sum());
      CHECK((close(fused(logits), plain(logits), 1e-12) && close(slope(fused, logits), slope(plain, logits), 1e-12)));
      const auto curvature = [&](const Function& f) {
        const Tensor x = logits.clone().requires_grad_();
        return autograd::grad({autograd::grad({f(x)}, {x}, {}, true, true)[0].square().sum()}, {x})[0];
      };
      CHECK(close(curvature(fused).index_select(0, labels({0, 2, 3, 4})),
                  curvature(plain).index_select(0, labels({0, 2, 3, 4})), 1e-10));
      CHECK(curvature(fused)[1].count_nonzero().item<int64_t>() == 0);
    }
}

TEST_CASE("a class that never occurs costs nothing, even if it is impossible") {
  const Tensor scores = constant({0, 0, -kInf}, {1, 3}), shares = constant({0.25, 0.75, 0}, {1, 3});
  const double divergence = 0.25 * std::log(0.5) + 0.75 * std::log(1.5);
  const Function soft = AT(cross_entropy_loss(x, shares)), plain = AT(kl_div(x.log_softmax(1), shares, Sum)),
                 logarithmic = AT(kl_div(x.log_softmax(1), shares.log(), Sum, true));
  CHECK(
      (holds(soft(scores), {kLn2}) && holds(plain(scores), {divergence}) && holds(logarithmic(scores), {divergence})));
  for (const Function& loss : {soft, plain, logarithmic}) CHECK(holds(slope(loss, scores), {0.25, -0.25, 0}));
  CHECK(holds(kl_div(scores, shares.flip({1}), Sum), {kInf}));
}

TEST_CASE("labels in the user's buffer may be overwritten before backward") {
  int64_t buffer[] = {1, 0};
  const Tensor x = leaf({0, 0, 0, 0}, {2, 2}), target = from_blob(buffer, 2, kLong);
  const Tensor picked = nll_loss(x, target, {}, Sum), entropy = cross_entropy_loss(x, target, {}, Sum);
  buffer[0] = 0, buffer[1] = 1 << 30;
  CHECK(holds(autograd::grad({picked}, {x})[0], {0, -1, -1, 0}));
  CHECK(holds(autograd::grad({entropy}, {x})[0], {0.5, -0.5, -0.5, 0.5}));
}

TEST_CASE("regression losses follow their definitions") {
  const Tensor x = constant({1, -3, 0.5}), zero = constant({0, 0, 0});
  CHECK(holds(mse_loss(x, zero, Sum), {10.25}));
  CHECK(holds(l1_loss(x, zero), {1.5}));
  CHECK(holds(huber_loss(x, zero, None, 2), {0.5, 4, 0.125}));
  CHECK(holds(smooth_l1_loss(x, zero, None, 2), {0.25, 2, 0.0625}));
  CHECK(holds(smooth_l1_loss(x, zero, Sum, 0), {4.5}));
  CHECK(holds(huber_loss(constant({kNan, kInf}), constant({0, 0}), None), {kNan, kInf}));
  CHECK(holds(mse_loss(x.to(kFloat), zero.to(kLong), Sum), {10.25}));
  CHECK(holds(kl_div(constant({-1, -2}), constant({0, 0.5}), None), {0, 1 - kLn2 / 2}));
  CHECK(holds(poisson_nll_loss(constant({0, 0}), constant({1, 2}), true, true, 0, None),
              {1, 2 * kLn2 - 1 + std::log(4 * std::acos(-1.0)) / 2}));
  CHECK(holds(mse_loss(x.narrow(0, 0, 0), x.narrow(0, 0, 0)), {kNan}));
  CHECK(slope(AT(huber_loss(x, x.detach())), sample({0, 2})).numel() == 0);
}

TEST_CASE("a column against a row warns once, and harmless broadcasts do not") {
  const Tensor column = sample({3, 1}), row = sample({3});
  const auto mistake = [&] { mse_loss(column, row); };
  CHECK(mentions(log_of(mistake), {"mse_loss", "[3, 1]", "[3, 3]"}));
  CHECK(log_of(mistake).empty());
  CHECK(log_of([&] { l1_loss(column.t(), row), huber_loss(row, constant({0})); }).empty());
}

TEST_CASE("binary losses stay finite at certainty") {
  for (const ScalarType dtype : {kFloat, kDouble}) {
    const Tensor target = constant({0, 1, 0, 1}).to(dtype), logits = constant({-kInf, kInf, 500, -500}).to(dtype);
    const Function loss = AT(binary_cross_entropy_with_logits(x, target, {}, constant({3}), None));
    CHECK((holds(loss(logits), {0, 0, 500, 1500}) && holds(slope(loss, logits), {0, 0, 1, -3})));
    const Tensor certain = constant({0, 1, 1, 0}).to(dtype);
    CHECK(holds(binary_cross_entropy(certain, target, {}, None), {0, 0, 100, 100}));
    CHECK(holds(slope(AT(binary_cross_entropy(x, target, {}, Sum)), certain), {0, 0, 1e12, -1e12}, 1e-6));
  }
  CHECK(holds(binary_cross_entropy_with_logits(constant({0, kNan}), constant({1, 0}), constant({2}), {}, None),
              {2 * kLn2, kNan}));
}

TEST_CASE("margin losses follow their definitions") {
  const Tensor signs = constant({1, -1, -1}), x = constant({0.5, 0.25, 2});
  CHECK(holds(hinge_embedding_loss(x, signs, 1, None), {0.5, 0.75, 0}));
  CHECK(holds(margin_ranking_loss(x, constant({1, 1, 1}), signs, 0.5, None), {1, 0, 1.5}));
  CHECK(holds(soft_margin_loss(constant({0, 1000}), constant({1, -1}), None), {kLn2, 1000}));
  const Tensor a = constant({3, 4, 3, 4}, {2, 2}), b = constant({1, 0, 1, 0}, {2, 2});
  CHECK(holds(cosine_embedding_loss(a, b, constant({1, -1}), 0.5, None), {0.4, 0.1}, 1e-9));
  CHECK(holds(triplet_margin_loss(constant({0, 0}), a[0], constant({3, 6}), 1, 1, 0, true), {6}));
  const Tensor scores = constant({0.1, 0.2, 0.4, 0.8}, {1, 4});
  CHECK(holds(multi_margin_loss(scores, labels({2}), 1, 0.25), {(0.05 + 0.65) / 4}));
  CHECK(holds(multilabel_margin_loss(scores, labels({3, 0, -1, 1}, {1, 4})), {(0.4 + 0.6 + 1.1 + 1.3) / 4}));
}

TEST_CASE("CTC adds up every alignment") {
  const Tensor log_probs = sample({5, 4, 3}, 1, -2, 2).log_softmax(2);
  const std::vector<Values> targets{{1, 1, 2}, {2}, {}, {2, 2}};
  const std::vector<int64_t> steps{5, 4, 3, 2}, lengths{3, 1, 0, 2};
  Values expected;
  for (int64_t n = 0; n < 4; ++n)
    expected.push_back(-std::log(chance_of(targets[n], log_probs.select(1, n).narrow(0, 0, steps[n]).exp())));
  const Tensor joined = labels({1, 1, 2, 2, 2, 2}), padded = labels({1, 1, 2, 2, -1, -1, 9, 9, 9, 2, 2, 9}, {4, 3});
  CHECK(holds(ctc_loss(log_probs, joined, steps, lengths, 0, None), expected));
  CHECK(holds(ctc_loss(log_probs, padded, tensor(steps), tensor(lengths), 0, Mean, true),
              {(expected[0] / 3 + expected[1] + expected[2]) / 4}));
  // Each step of a possible sequence spreads one unit of gradient over its classes.
  CHECK(holds(slope(AT(ctc_loss(x, joined, steps, lengths, 0, Sum)), log_probs).sum({0, 2}), {-5, -4, -3, 0}));
}

TEST_CASE("losses give the same bits at any thread count") {
  const Tensor target = sample({301, 257}, 2, 0, 1).to(kFloat), classes = target.argmax(1);
  for (const Function& f : {AT(cross_entropy_loss(x, classes)), AT(mse_loss(x, target)), AT(huber_loss(x, target)),
                            AT(binary_cross_entropy_with_logits(x, target))})
    CHECK(same_at_any_thread_count(f, sample({301, 257}).to(kFloat)));
}

TEST_CASE("losses refuse bad arguments") {
  const Tensor x = sample({2, 3}), target = labels({0, 1});
  CHECK_REFUSED(cross_entropy_loss(x, labels({0, 17})), IndexError, "17", "3 classes");
  CHECK_REFUSED(cross_entropy_loss(x, labels({0, 1, 2})), ShapeError, "[3]", "[2, 3]");
  CHECK_REFUSED(cross_entropy_loss(x, constant({0, 1})), TypeError, "kLong");
  CHECK_REFUSED(cross_entropy_loss(x, target, constant({1, 1})), ShapeError, "weight");
  CHECK_REFUSED(cross_entropy_loss(x, target, {}, Mean, -100, 1.5), ValueError, "1.5");
  CHECK_REFUSED(mse_loss(x, x, 9), ValueError, "9");
  CHECK_REFUSED(mse_loss(x, x.t()), ShapeError, "[3, 2]");
  CHECK_REFUSED(binary_cross_entropy(constant({1.25}), constant({1})), ValueError, "1.25", "logits");
  CHECK_REFUSED(binary_cross_entropy_with_logits(x, x[0]), ShapeError, "[3]");
  CHECK_REFUSED(multi_margin_loss(x, labels({0, -100})), IndexError, "-100");
  CHECK_REFUSED(ctc_loss(x, target, {3}, {2}), ValueError, "length 3");
}
