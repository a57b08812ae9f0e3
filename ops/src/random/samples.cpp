// New tensors of random numbers.

#include <limits>
#include <utility>

#include "factories/creation.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/random.h"
#include "pullback/ops/random.h"
#include "random/draws.h"
#include "value_checks.h"

namespace pullback {
namespace {

using draws::checked_parameters;
using OptionalGenerator = std::optional<Generator>;
using OptionalFormat = std::optional<MemoryFormat>;

using mistakes::noted_as_draw;

constexpr const char* kReparameterise = "Write `mean + std * randn_like(mean)`";
constexpr const char* kPassStraight = "Write `p + (sample - p).detach()` to pass it straight through";

ScalarType dtype_for(const Tensor& like, const TensorOptions& options) {
  return options.dtype_opt().value_or(like.scalar_type());
}

Tensor checked_deviations(const Tensor& deviation) {
  return checked_parameters(deviation, compute_dtype(deviation.scalar_type()), std::numeric_limits<double>::infinity(),
                            "a standard deviation must be 0 or more");
}

// Outcomes in the shape and the dtype of `like`, to which `p` broadcasts.
Tensor coin_flips(const Tensor& like, const Tensor& p, const OptionalGenerator& generator) {
  const ScalarType dtype = compute_dtype(p.scalar_type());
  const Tensor chances = checked_parameters(p, dtype, 1, "a probability must be from 0 to 1");
  return rand(like.sizes(), generator, like.options().dtype(dtype)).lt(chances).to(like.scalar_type());
}

}  // namespace

Tensor rand(IntArrayRef sizes, TensorOptions options) { PULLBACK_FORWARD(rand(sizes, std::nullopt, options)); }

Tensor rand(IntArrayRef sizes, const OptionalGenerator& generator, TensorOptions options) {
  PULLBACK_OP("rand");
  return draws::fill(creation::blank(sizes, options), draws::uniform(options.dtype(), 0, 1), generator);
}

Tensor rand_like(const Tensor& self, TensorOptions options, OptionalFormat format) {
  PULLBACK_FORWARD(rand_like(self, std::nullopt, options, format));
}

Tensor rand_like(const Tensor& self, const OptionalGenerator& generator, TensorOptions options, OptionalFormat format) {
  PULLBACK_OP("rand_like", self);
  return draws::fill(creation::blank_like(self, options, format), draws::uniform(dtype_for(self, options), 0, 1),
                     generator);
}

Tensor randn(IntArrayRef sizes, TensorOptions options) { PULLBACK_FORWARD(randn(sizes, std::nullopt, options)); }

Tensor randn(IntArrayRef sizes, const OptionalGenerator& generator, TensorOptions options) {
  PULLBACK_OP("randn");
  return normal(0, 1, sizes, generator, options);
}

Tensor randn_like(const Tensor& self, TensorOptions options, OptionalFormat format) {
  PULLBACK_FORWARD(randn_like(self, std::nullopt, options, format));
}

Tensor randn_like(const Tensor& self, const OptionalGenerator& generator, TensorOptions options,
                  OptionalFormat format) {
  PULLBACK_OP("randn_like", self);
  return draws::fill(creation::blank_like(self, options, format), draws::normal(dtype_for(self, options), 0, 1),
                     generator);
}

Tensor randint(int64_t high, IntArrayRef sizes, TensorOptions options) {
  PULLBACK_FORWARD(randint(0, high, sizes, std::nullopt, options));
}

Tensor randint(int64_t high, IntArrayRef sizes, const OptionalGenerator& generator, TensorOptions options) {
  PULLBACK_FORWARD(randint(0, high, sizes, generator, options));
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, TensorOptions options) {
  PULLBACK_FORWARD(randint(low, high, sizes, std::nullopt, options));
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const OptionalGenerator& generator,
               TensorOptions options) {
  PULLBACK_OP("randint");
  options = creation::or_dtype(options, kLong);
  return draws::fill(creation::blank(sizes, options), draws::integers(options.dtype(), low, high), generator);
}

Tensor randint_like(const Tensor& self, int64_t high, TensorOptions options, OptionalFormat format) {
  PULLBACK_FORWARD(randint_like(self, 0, high, std::nullopt, options, format));
}

Tensor randint_like(const Tensor& self, int64_t high, const OptionalGenerator& generator, TensorOptions options,
                    OptionalFormat format) {
  PULLBACK_FORWARD(randint_like(self, 0, high, generator, options, format));
}

Tensor randint_like(const Tensor& self, int64_t low, int64_t high, TensorOptions options, OptionalFormat format) {
  PULLBACK_FORWARD(randint_like(self, low, high, std::nullopt, options, format));
}

Tensor randint_like(const Tensor& self, int64_t low, int64_t high, const OptionalGenerator& generator,
                    TensorOptions options, OptionalFormat format) {
  PULLBACK_OP("randint_like", self);
  return draws::fill(creation::blank_like(self, options, format), draws::integers(dtype_for(self, options), low, high),
                     generator);
}

Tensor randperm(int64_t n, TensorOptions options) { PULLBACK_FORWARD(randperm(n, std::nullopt, options)); }

Tensor randperm(int64_t n, const OptionalGenerator& generator, TensorOptions options) {
  PULLBACK_OP("randperm");
  options = creation::or_dtype(options, kLong);
  PULLBACK_CHECK(n <= 0 || n - 1 <= draws::last_whole_number(options.dtype()), ValueError,
                 "{} cannot hold every number below {}. Use a wider dtype.", options.dtype(), n);
  const auto kernel = [](const StridedView& out, kernels::PhiloxState philox_state, const draws::Draw&) {
    kernels::draw_permutation(out, philox_state);
  };
  return draws::fill(creation::blank(n, options), {kLong, kernel}, generator);
}

Tensor normal(double mean, double deviation, IntArrayRef sizes, const OptionalGenerator& generator,
              TensorOptions options) {
  PULLBACK_OP("normal");
  return draws::fill(creation::blank(sizes, options), draws::normal(options.dtype(), mean, deviation), generator);
}

Tensor normal(const Tensor& mean, double deviation, const OptionalGenerator& generator) {
  PULLBACK_OP("normal", mean);
  return noted_as_draw(
      record("NormalBackward1", normal(0, deviation, mean.sizes(), generator, mean.options()).add_(mean.detach()),
             wrt(mean, draws::kNoSlope)),
      kReparameterise);
}

Tensor normal(double mean, const Tensor& deviation, const OptionalGenerator& generator) {
  PULLBACK_OP("normal", deviation);
  const Tensor scale = checked_deviations(deviation);
  return noted_as_draw(
      record("NormalBackward2", randn(scale.sizes(), generator, deviation.options()).mul_(scale).add_(mean),
             wrt(deviation, draws::kNoSlope)),
      kReparameterise);
}

Tensor normal(const Tensor& mean, const Tensor& deviation, const OptionalGenerator& generator) {
  PULLBACK_OP("normal", mean, deviation);
  const Dims sizes = broadcast_sizes(mean.sizes(), deviation.sizes());
  const Tensor scale = checked_deviations(deviation);
  return noted_as_draw(
      record("NormalBackward3", randn(sizes, generator, mean.options()).mul_(scale).add_(mean.detach()),
             wrt(mean, draws::kNoSlope), wrt(deviation, draws::kNoSlope)),
      kReparameterise);
}

Tensor bernoulli(const Tensor& p, const OptionalGenerator& generator) {
  PULLBACK_OP("bernoulli", p);
  return noted_as_draw(record("BernoulliBackward0", coin_flips(p, p, generator), wrt(p, draws::kNoSlope)),
                       kPassStraight);
}

Tensor bernoulli(const Tensor& self, double p, const OptionalGenerator& generator) {
  PULLBACK_OP("bernoulli", self);
  const draws::Draw draw = draws::bernoulli(self.scalar_type(), p);
  return record("BernoulliBackward2", draws::fill(creation::blank(self.sizes(), self.options()), draw, generator),
                wrt(self, draws::kNoSlope));
}

Tensor& Tensor::bernoulli_(const Tensor& p, OptionalGenerator generator) const {
  PULLBACK_OP("bernoulli_", *this, or_cpu_scalar(p));
  PULLBACK_CHECK(broadcasts_to(p.sizes(), sizes()), ShapeError, "the probabilities {} do not broadcast to {}.", p,
                 *this);
  return write_in_place(*this, [&] {
    return record("BernoulliBackward1", coin_flips(*this, p, generator), wrt(*this, draws::kNoSlope));
  });
}

Tensor poisson(const Tensor& rates, const OptionalGenerator& generator) {
  PULLBACK_OP("poisson", rates);
  const Tensor checked = checked_parameters(rates, kDouble, 0x1p63, "a rate must be from 0 to 2^63");
  const Tensor counts = allocate(rates.sizes(), kDouble, rates.device());
  kernels::draw_poisson(raw(counts), take_philox_state(generator), raw(checked));
  return noted_as_draw(record("PoissonBackward0", counts.to(rates.scalar_type()), wrt(rates, draws::kNoSlope)),
                       kPassStraight);
}

Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement, const OptionalGenerator& generator) {
  PULLBACK_OP("multinomial", weights);
  PULLBACK_CHECK((weights.dim() == 1 || weights.dim() == 2) && weights.size(-1) > 0, ShapeError,
                 "the weights must be a vector or a matrix with at least one category, not {}.", weights);
  PULLBACK_CHECK(samples > 0, ValueError, "the number of samples must be positive, not {}.", samples);
  PULLBACK_CHECK(replacement || samples <= weights.size(-1), ValueError,
                 "{} different samples cannot come from {} categories. Draw with replacement.", samples,
                 weights.size(-1));
  const bool wide = weights.scalar_type() == kDouble;
  const double largest = wide ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const Tensor rows =
      checked_parameters(weights, wide ? kDouble : kFloat, largest, "a weight must be finite and not negative")
          .view({-1, weights.size(-1)});
  check_within(rows.sum(1), wide ? 0x1p-1074 : 0x1p-149, largest, [shown = raw(weights).geometry](double total) {
    fail<ValueError>("a row of the weights {} adds up to {}. Each needs a positive, finite sum.", *shown, total);
  });
  Tensor chosen;
  if (replacement || samples == 1) {
    chosen = allocate({rows.size(0), samples}, kLong, rows.device());
    kernels::draw_categories(raw(chosen), take_philox_state(generator), raw(rows));
  } else {
    // A race in which each category arrives after an exponential wait, at a rate of its weight. The rates are scaled
    // first, so that small ones do not round to zero.
    const Tensor rates = rows.div(rows.amax(1, true));
    chosen = std::get<1>(rates.div_(allocate_like(rows).exponential_(1, generator)).topk(samples));
  }
  return weights.dim() == 1 ? chosen.view(samples) : chosen;
}

Tensor Tensor::bernoulli(OptionalGenerator generator) const { PULLBACK_FORWARD(pullback::bernoulli(*this, generator)); }
Tensor Tensor::bernoulli(double p, OptionalGenerator generator) const {
  PULLBACK_FORWARD(pullback::bernoulli(*this, p, generator));
}
Tensor Tensor::multinomial(int64_t samples, bool replacement, OptionalGenerator generator) const {
  PULLBACK_FORWARD(pullback::multinomial(*this, samples, replacement, generator));
}

}  // namespace pullback
