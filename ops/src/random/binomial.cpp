// Binomial samples, exact for any number of trials, in a number of passes that grows with its logarithm.

#include "pullback/engine/internal/record.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/random.h"
#include "random/draws.h"

namespace pullback {
namespace {

using OptionalGenerator = std::optional<Generator>;

// Up to this many, making each trial costs less than halving them.
constexpr double kFewTrials = 24;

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

// A trial succeeds if its uniform number is below `p`. The median of `trials` such numbers has a beta distribution, and
// drawing it settles the trials on one side of it. Those on the other side are again uniform.
void settle_half(Tensor& successes, Tensor& trials, Tensor& p, const OptionalGenerator& generator) {
  const Tensor rank = trials.div(2).floor_().add_(1), above = trials.sub(rank).clamp_min_(0);
  const Tensor lower = gamma_samples(rank, generator);
  const Tensor median = lower.div(gamma_samples(above.add(1), generator).add_(lower));
  const Tensor succeeds = median.lt(p).logical_and_(trials.gt(0));
  successes.add_(where(succeeds, rank, 0));
  trials = where(succeeds, above, rank.sub(1));
  p = where(succeeds, p.sub(median).div_(median.neg().add_(1)), p.div(median));
}

}  // namespace

Tensor binomial(const Tensor& trials, const Tensor& p, const OptionalGenerator& generator) {
  PULLBACK_OP("binomial", trials, p);
  const Dims sizes = broadcast_sizes(trials.sizes(), p.sizes());
  const auto flat = [&](const Tensor& parameters) { return parameters.expand(sizes).flatten(); };
  Tensor left = flat(draws::checked_parameters(trials, kDouble, 0x1p53, "a count must be from 0 to 2^53").floor());
  Tensor chances = flat(draws::checked_parameters(p, kDouble, 1, "a probability must be from 0 to 1"));
  Tensor successes = zeros_like(left);

  const auto most_left = [&] { return left.numel() == 0 ? 0 : left.max().item<double>(); };
  while (most_left() > kFewTrials) settle_half(successes, left, chances, generator);
  for (auto trial = static_cast<int64_t>(most_left()); trial > 0; --trial)
    successes.add_(rand_like(left, generator).lt(chances).logical_and_(left.ge(trial)));
  return record("BinomialBackward0", successes.view(sizes).to(trials.scalar_type(), false, /*copy=*/true),
                wrt(trials, draws::kNoSlope), wrt(p, draws::kNoSlope));
}

}  // namespace pullback
