// Binomial samples, exact for any number of trials, in a number of passes that hardly grows with it.

#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/random.h"
#include "random/draws.h"

namespace pullback {
namespace {

using OptionalGenerator = std::optional<Generator>;

// Up to this mean, counting up to the result costs less than splitting the trials.
constexpr double kSmallMean = 32;

// Gamma samples for a vector of shapes of at least one, by Marsaglia and Tsang's rejection method.
Tensor gamma_samples(const Tensor& shapes, const OptionalGenerator& generator) {
  const Tensor samples = empty_like(shapes);
  Tensor pending = arange(shapes.numel(), shapes.options().dtype(kLong)), d = shapes.sub(1.0 / 3);
  while (pending.numel() > 0) {
    const Tensor x = randn_like(d, generator), step = d.mul(9).rsqrt_().mul_(x);
    // v = (1 + step)^3. Its excess over one is formed directly, or large shapes would lose the test to rounding.
    const Tensor excess = step.add(3).mul_(step).add_(3).mul_(step);
    const Tensor bound = excess.log1p().sub_(excess).mul_(d).addcmul_(x, x, 0.5);
    const Tensor rejected = rand_like(d, generator).log_().lt(bound).logical_not_();
    samples.index_copy_(0, pending, d.addcmul(d, excess));
    pending = pending.masked_select(rejected);
    d = d.masked_select(rejected);
  }
  return samples;
}

// What is left to draw: each sample is `settled + sign * binomial(trials, p)`.
struct Remainder {
  Tensor settled, sign, trials, p;

  // Counts failures where they are the rarer outcome, and returns the largest mean.
  double count_rarer_outcome() {
    const Tensor flips = p.gt(0.5);
    if (func::across_examples(flips).any().item<bool>()) {
      settled = where(flips, settled.addcmul(sign, trials), settled);
      sign = where(flips, sign.neg(), sign);
      p = p.minimum(p.neg().add_(1));
    }
    return p.numel() == 0 ? 0 : func::across_examples(p.mul(trials)).max().item<double>();
  }

  // A trial succeeds if its uniform number is below `p`. The number of a given rank has a beta distribution, and
  // drawing it settles the trials on one side of it; those on the other are again uniform. At the rank of the mean, the
  // mean that is left is about its square root.
  void split(const OptionalGenerator& generator) {
    const Tensor rank = trials.mul(p).floor_().add_(1), above = trials.sub(rank).clamp_min_(0);
    const Tensor lower = gamma_samples(rank, generator);
    const Tensor cut = lower.div(gamma_samples(above.add(1), generator).add_(lower));
    const Tensor succeeds = cut.lt(p).logical_and_(trials.gt(0));
    settled = where(succeeds, settled.addcmul(sign, rank), settled);
    trials = where(succeeds, above, rank.sub(1));
    p = where(succeeds, p.sub(cut).div_(cut.neg().add_(1)), p.div(cut)).clamp_max_(1);
  }
};

// Takes the probabilities of 0, 1, ... successes from a uniform number until it is used up.
Tensor invert(const Tensor& uniform, const Tensor& trials, const Tensor& p) {
  constexpr int64_t kStepsAtOnce = 12;
  constexpr double kNegligible = 1e-25;  // Rounding may leave a little of the number for ever.
  const Tensor samples = zeros_like(p);
  Tensor pending = arange(p.numel(), p.options().dtype(kLong)), counts = zeros_like(p);
  Tensor mass = p.neg().log1p_().mul_(trials).exp_(), rest = uniform.sub(mass);
  // The probability of k is that of k - 1 times `offset + slope / k`.
  Tensor offset = p.div(p.sub(1)), slope = trials.add(1).mul_(offset).neg_();
  for (int64_t k = 1; pending.numel() > 0;) {
    for (const int64_t end = k + kStepsAtOnce; k < end; ++k) {
      counts.add_(rest.ge(0));
      rest.sub_(mass.mul_(offset.add(slope, 1 / static_cast<double>(k))));
    }
    const Tensor kept = rest.ge(0).logical_and_(mass.gt(kNegligible)).nonzero().squeeze(1);
    samples.index_copy_(0, pending, counts);
    if (kept.numel() < pending.numel())
      for (Tensor* state : {&pending, &counts, &mass, &rest, &offset, &slope}) *state = state->index_select(0, kept);
  }
  return samples.minimum(trials);
}

// Inversion makes many passes, so the CPU takes a block at a time, which stays in its cache.
Tensor by_inversion(const Tensor& trials, const Tensor& p, const OptionalGenerator& generator) {
  Tensor samples = rand_like(p, generator);
  const int64_t block = p.is_cpu() ? 1 << 14 : p.numel();
  for (int64_t first = 0; first < p.numel(); first += block) {
    const auto part = [&](const Tensor& whole) { return whole.slice(0, first, first + block); };
    part(samples).copy_(invert(part(samples), part(trials), part(p)));
  }
  return samples;
}

}  // namespace

Tensor binomial(const Tensor& trials, const Tensor& p, const OptionalGenerator& generator) {
  PULLBACK_OP("binomial", trials, p);
  const Dims sizes = broadcast_sizes(trials.sizes(), p.sizes());
  const auto flat = [&](const Tensor& parameters) { return parameters.expand(sizes).flatten(); };
  const Tensor counts =
      flat(draws::checked_parameters(trials, kDouble, 0x1p53, "a count must be from 0 to 2^53").floor());
  const Tensor chances = flat(draws::checked_parameters(p, kDouble, 1, "a probability must be from 0 to 1"));
  Remainder left{counts.new_zeros({}), counts.new_ones({}), counts, chances};
  while (left.count_rarer_outcome() > kSmallMean) left.split(generator);
  const Tensor successes = left.settled.addcmul(left.sign, by_inversion(left.trials, left.p, generator));
  return record("BinomialBackward0", successes.view(sizes).to(trials.scalar_type(), false, /*copy=*/true),
                wrt(trials, draws::kNoSlope), wrt(p, draws::kNoSlope));
}

}  // namespace pullback
