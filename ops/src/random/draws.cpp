// Distributions whose parameters are numbers, and the methods that overwrite a tensor with them.

#include "random/draws.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/random.h"
#include "value_checks.h"

namespace pullback {
namespace {

using draws::Draw;
using kernels::PhiloxState;

// The largest value of a floating dtype that is below `limit`.
double last_below(double limit, ScalarType dtype) {
  return visit_among<float, double, Half, BFloat16>(dtype, [&]<class T>() -> double {
    T nearest = static_cast<T>(limit);
    if (nearest < limit) return nearest;
    if constexpr (std::is_floating_point_v<T>) {
      return std::nextafter(nearest, -std::numeric_limits<T>::infinity());
    } else {
      nearest.x = nearest == 0 ? 0x8001 : nearest > 0 ? nearest.x - 1 : nearest.x + 1;
      return nearest;
    }
  });
}

void write(const Tensor& tensor, const Draw& draw, PhiloxState philox_state) {
  if (tensor.is_complex()) return write(as_pairs(tensor.detach()), draw, philox_state);
  if (tensor.is_contiguous() && tensor.scalar_type() == draw.kernel_dtype)
    return draw.kernel(raw(tensor), philox_state, draw);
  const Tensor values = allocate(tensor.sizes(), draw.kernel_dtype, tensor.device());
  draw.kernel(raw(values), philox_state, draw);
  kernels::copy(raw(tensor), raw(values));
}

Tensor& overwrite(const char* node, const Tensor& self, const Draw& draw, const std::optional<Generator>& generator) {
  if (records(self))
    return write_in_place(self, [&] {
      return record(node, draws::fill(allocate_like(self), draw, generator), wrt(self, draws::kNoSlope));
    });
  begin_write(self);
  write(self, draw, take_philox_state(generator));
  return as_result(self);
}

void check_positive(const char* name, double value) {
  PULLBACK_CHECK(value > 0, ValueError, "{} must be positive, not {}.", name, value);
}

}  // namespace

void draws::check_floating(ScalarType dtype) {
  PULLBACK_CHECK(isFloatingType(dtype), TypeError,
                 "this distribution needs a floating dtype, not {}. For whole numbers, use randint.", dtype);
}

void draws::check_probability(double p) {
  PULLBACK_CHECK(p >= 0 && p <= 1, ValueError, "a probability must be from 0 to 1, not {}.", p);
}

Tensor draws::checked_parameters(const Tensor& given, ScalarType dtype, double highest, const char* rule) {
  PULLBACK_CHECK(given.is_floating_point(), TypeError, "the parameters must be floating, not {}. Convert them with to.",
                 given);
  Tensor values = given.detach().to(dtype).contiguous();
  check_within(values, 0, highest, [rule, shown = raw(given).geometry](double bad) {
    fail<ValueError>("{} holds {}, but {}.", *shown, bad, rule);
  });
  return values;
}

int64_t draws::last_whole_number(ScalarType dtype) {
  if (isFloatingType(dtype))
    return int64_t{1} << (dtype == kDouble ? 53 : dtype == kFloat ? 24 : dtype == kHalf ? 11 : 8);
  return visit_among<int64_t, int32_t, int16_t, int8_t, uint16_t, uint8_t, bool>(
      dtype, []<class T>() -> int64_t { return std::numeric_limits<T>::max(); });
}

Draw draws::uniform(ScalarType dtype, double low, double high) {
  dtype = toRealValueType(dtype);
  check_floating(dtype);
  PULLBACK_CHECK(low <= high, ValueError, "the interval from {} to {} is empty. Give the lower end first.", low, high);
  PULLBACK_CHECK(std::isfinite(high - low) && Scalar(low).fits(dtype) && Scalar(high).fits(dtype) &&
                     Scalar(high - low).fits(compute_dtype(dtype)),
                 ValueError, "the interval from {} to {} does not fit in {}.", low, high, dtype);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_uniform(out, philox_state, draw.a.toDouble(), draw.b.toDouble(), draw.c.toDouble());
  };
  return {compute_dtype(dtype), kernel, low, high, std::max(low, last_below(high, dtype))};
}

Draw draws::normal(ScalarType dtype, double mean, double deviation) {
  // The parts of a complex number share its variance.
  if (isComplexType(dtype))
    return normal(toRealValueType(dtype), mean, deviation < 0 ? deviation : deviation * std::sqrt(0.5));
  check_floating(dtype);
  PULLBACK_CHECK(deviation >= 0, ValueError, "the standard deviation must be 0 or more, not {}.", deviation);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_normal(out, philox_state, draw.a.toDouble(), draw.b.toDouble());
  };
  return {compute_dtype(dtype), kernel, mean, deviation};
}

Draw draws::bernoulli(ScalarType dtype, double p, double value) {
  check_probability(p);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_bernoulli(out, philox_state, draw.a.toDouble(), draw.b.toDouble());
  };
  return {dtype == kDouble ? kDouble : kFloat, kernel, p, value};
}

Draw draws::integers(ScalarType dtype, int64_t low, std::optional<int64_t> high) {
  PULLBACK_CHECK(!high || low < *high, ValueError, "no number is at least {} and below {}. The upper end is excluded.",
                 low, *high);
  const int64_t last = last_whole_number(dtype), highest = high ? *high - 1 : last;
  const bool fits = isFloatingType(dtype) ? Scalar(low).fits(dtype) && Scalar(highest).fits(dtype)
                                          : low >= (isSignedType(dtype) ? -last - 1 : 0) && highest <= last;
  PULLBACK_CHECK(fits && low <= highest, ValueError, "the numbers from {} to {} do not fit in {}. Use a wider dtype.",
                 low, highest, dtype);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_integers(out, philox_state, draw.a.toLong(), draw.b.toLong());
  };
  return {kLong, kernel, low, highest};
}

Tensor draws::fill(Tensor tensor, const Draw& draw, const std::optional<Generator>& generator) {
  write(tensor, draw, take_philox_state(generator));
  return tensor;
}

Tensor& Tensor::uniform_(double from, double to, OptionalGenerator generator) const {
  PULLBACK_OP("uniform_", *this);
  return overwrite("UniformBackward0", *this, draws::uniform(scalar_type(), from, to), generator);
}

Tensor& Tensor::normal_(double mean, double deviation, OptionalGenerator generator) const {
  PULLBACK_OP("normal_", *this);
  return overwrite("NormalBackward0", *this, draws::normal(scalar_type(), mean, deviation), generator);
}

Tensor& Tensor::log_normal_(double mean, double deviation, OptionalGenerator generator) const {
  PULLBACK_OP("log_normal_", *this);
  check_positive("the standard deviation", deviation);
  const Draw exponent = draws::normal(scalar_type(), mean, deviation);
  return write_in_place(*this, [&] {
    const Tensor values = draws::fill(allocate_like(*this, exponent.kernel_dtype), exponent, generator).exp_();
    return record("LogNormalBackward0", values.to(scalar_type()), wrt(*this, draws::kNoSlope));
  });
}

Tensor& Tensor::exponential_(double rate, OptionalGenerator generator) const {
  PULLBACK_OP("exponential_", *this);
  draws::check_floating(scalar_type());
  check_positive("the rate", rate);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_exponential(out, philox_state, draw.a.toDouble());
  };
  return overwrite("ExponentialBackward0", *this, {compute_dtype(scalar_type()), kernel, rate}, generator);
}

Tensor& Tensor::cauchy_(double median, double sigma, OptionalGenerator generator) const {
  PULLBACK_OP("cauchy_", *this);
  draws::check_floating(scalar_type());
  check_positive("sigma", sigma);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_cauchy(out, philox_state, draw.a.toDouble(), draw.b.toDouble());
  };
  return overwrite("CauchyBackward0", *this, {kDouble, kernel, median, sigma}, generator);
}

Tensor& Tensor::geometric_(double p, OptionalGenerator generator) const {
  PULLBACK_OP("geometric_", *this);
  draws::check_probability(p);
  check_positive("the probability", p);
  const auto kernel = [](const StridedView& out, PhiloxState philox_state, const Draw& draw) {
    kernels::draw_geometric(out, philox_state, draw.a.toDouble());
  };
  return overwrite("GeometricBackward0", *this, {kDouble, kernel, p}, generator);
}

Tensor& Tensor::random_(OptionalGenerator generator) const {
  PULLBACK_FORWARD(random_(0, std::nullopt, std::move(generator)));
}

Tensor& Tensor::random_(int64_t to, OptionalGenerator generator) const {
  PULLBACK_FORWARD(random_(0, to, std::move(generator)));
}

Tensor& Tensor::random_(int64_t from, std::optional<int64_t> to, OptionalGenerator generator) const {
  PULLBACK_OP("random_", *this);
  return overwrite("RandomBackward0", *this, draws::integers(scalar_type(), from, to), generator);
}

Tensor& Tensor::bernoulli_(double p, OptionalGenerator generator) const {
  PULLBACK_OP("bernoulli_", *this);
  return overwrite("BernoulliBackward2", *this, draws::bernoulli(scalar_type(), p), generator);
}

PULLBACK_OP_NOTES(("normal", "uniform", "bernoulli", "random", "exponential"), .traits = kOverwrites);
PULLBACK_OP_NOTES(("normal", "bernoulli", "poisson"), .traits = kFlat,
                  .vanishing = "A random draw has no slope. For a normal one, write `mean + std * randn_like(mean)`.");

}  // namespace pullback
