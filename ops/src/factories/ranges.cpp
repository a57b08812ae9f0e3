#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "complex/parts.h"
#include "factories/creation.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/arrange.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/factories.h"

namespace pullback {
namespace {

enum class End { Excluded, Included };

// The dtype that `kernels::sequence` computes in, on the way to `dtype`.
ScalarType sequence_dtype(ScalarType dtype, bool whole_numbers) {
  PULLBACK_CHECK(dtype != kBool, TypeError, "a range of numbers cannot be bool. Ask for another dtype.");
  return dtype == kFloat ? kFloat : whole_numbers && !isFloatingType(dtype) ? kLong : kDouble;
}

Tensor stepped(const Scalar& start, const Scalar& end, const Scalar& step, End last, const TensorOptions& options) {
  const bool whole = !start.isFloatingPoint() && !end.isFloatingPoint() && !step.isFloatingPoint();
  PULLBACK_CHECK(std::isfinite(start.toDouble()) && std::isfinite(end.toDouble()) && std::isfinite(step.toDouble()),
                 ValueError, "the range from {} to {} in steps of {} must be finite.", start, end, step);
  PULLBACK_CHECK(step.toDouble() != 0, ValueError, "the step is 0, so {} never gets to {}.", start, end);
  const double steps = (end.toDouble() - start.toDouble()) / step.toDouble();
  const __int128 distance = whole ? __int128{end.toLong()} - start.toLong() : 0;
  PULLBACK_CHECK(whole ? distance * step.toLong() >= 0 : steps >= 0, ValueError,
                 "steps of {} lead from {} away from {}. Change the step's sign.", step, start, end);
  PULLBACK_CHECK(steps < 0x1p59, ShapeError, "the range from {} to {} in steps of {} has over 2^59 elements.", start,
                 end, step);
  const bool lands_on_end = whole ? distance % step.toLong() == 0 : steps == std::floor(steps);
  const int64_t count = (whole ? static_cast<int64_t>(distance / step.toLong()) : static_cast<int64_t>(steps)) +
                        (last == End::Included || !lands_on_end);
  Tensor values = allocate(count, sequence_dtype(options.dtype(), whole), resolve(options.device()));
  kernels::sequence(raw(values), start, step, 0);
  return creation::finished(std::move(values), options);
}

// Each half is measured from its own end, so that both ends are exact.
Tensor evenly_spaced(double start, double end, int64_t steps, ScalarType dtype, Device device) {
  PULLBACK_CHECK(steps >= 0, ValueError, "the number of steps, {}, is negative.", steps);
  Tensor values = allocate(steps, dtype, resolve(device));
  const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  const int64_t upper = steps / 2, lower = steps - upper;
  kernels::sequence(raw(values).restrided(lower, 1), start, step, 0);
  kernels::sequence(raw(values).restrided(upper, 1, lower), end, step, 1 - upper);
  return values;
}

enum class Side { Below, Above };

// Of the elements on a diagonal or to one side of it.
Tensor triangle_coordinates(int64_t rows, int64_t columns, int64_t offset, Side side, const TensorOptions& options) {
  if (checked_numel({rows, columns}) == 0) rows = 0;
  offset = std::clamp(offset, -rows, columns);
  const auto first = [&](int64_t row) {
    return side == Side::Below ? 0 : std::clamp<int64_t>(row + offset, 0, columns);
  };
  const auto end = [&](int64_t row) {
    return side == Side::Above ? columns : std::clamp<int64_t>(row + offset + 1, 0, columns);
  };
  // Only the rows that the triangle meets are visited, and each has one element more or less than the last, or all.
  const int64_t top = side == Side::Below ? std::max<int64_t>(-offset, 0) : 0;
  const int64_t bottom = side == Side::Above ? std::min(rows, columns - offset) : rows;
  const int64_t shortest = top >= bottom ? 0 : side == Side::Below ? end(top) : columns - first(bottom - 1);
  const int64_t sloped = std::min(bottom - top, columns - shortest);
  const int64_t count =
      top >= bottom ? 0 : sloped * (2 * shortest + sloped - 1) / 2 + (bottom - top - sloped) * columns;

  const Tensor coordinates = allocate({2, count}, kLong, kCPU);
  kernels::write_constants(raw(coordinates), [&] {
    int64_t* next = coordinates.data_ptr<int64_t>();
    for (int64_t row = top; row < bottom; next += end(row) - first(row), ++row) {
      std::fill_n(next, end(row) - first(row), row);
      std::iota(next + count, next + count + (end(row) - first(row)), first(row));
    }
  });
  return creation::finished(coordinates, creation::or_dtype(options, kLong));
}

// `shape` of each element's position, from 0 to 1. A periodic window stops one step short.
Tensor window(int64_t length, bool periodic, const TensorOptions& options, FunctionRef<Tensor(const Tensor&)> shape) {
  PULLBACK_CHECK(isFloatingType(options.dtype()), TypeError, "a window must be floating, not {}.", options.dtype());
  if (length <= 1) return ones(length, options);
  const double end = periodic ? 1 - 1 / static_cast<double>(length) : 1;
  return creation::finished(
      shape(evenly_spaced(0, end, length, options.dtype() == kDouble ? kDouble : kFloat, options.device())), options);
}

Tensor wave(const Tensor& position, double turns, double height) {
  return position.mul(2 * std::numbers::pi * turns).cos_().mul_(height);
}

// Bessel's I0 over exp(x), by Laplace's integral, for which the midpoint rule converges faster than any power.
double scaled_bessel_i0(double x) {
  const int points = 24 + static_cast<int>(5 * std::sqrt(x));
  double sum = 0;
  for (int i = 0; i < points; ++i)
    sum += std::exp(-2 * x * std::pow(std::sin(std::numbers::pi * (i + 0.5) / (2 * points)), 2));
  return sum / points;
}

Scalar number_in(const Tensor& end) {
  PULLBACK_CHECK(end.dim() == 0, ShapeError, "an end of the range must have no dimensions, unlike {}.", end);
  return end.item();
}

}  // namespace

Tensor arange(const Scalar& end, TensorOptions options) { PULLBACK_FORWARD(arange(0, end, 1, options)); }

Tensor arange(const Scalar& start, const Scalar& end, TensorOptions options) {
  PULLBACK_FORWARD(arange(start, end, 1, options));
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options) {
  PULLBACK_OP("arange");
  const bool real = start.isFloatingPoint() || end.isFloatingPoint() || step.isFloatingPoint();
  return stepped(start, end, step, End::Excluded, real ? options : creation::or_dtype(options, kLong));
}

Tensor range(const Scalar& start, const Scalar& end, TensorOptions options) {
  PULLBACK_FORWARD(range(start, end, 1, options));
}

Tensor range(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options) {
  PULLBACK_OP("range");
  return stepped(start, end, step, End::Included, options);
}

Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps, TensorOptions options) {
  PULLBACK_OP("linspace");
  if (start.isComplex() || end.isComplex()) {
    options = creation::or_dtype(options, get_default_complex_dtype());
    PULLBACK_CHECK(isComplexType(options.dtype()), TypeError, "complex ends need a complex dtype, not {}.",
                   options.dtype());
    const auto between = [&](double from, double to) {
      return evenly_spaced(from, to, steps, toRealValueType(options.dtype()), options.device());
    };
    return creation::finished(
        complexes::joined(between(start.real().toDouble(), end.real().toDouble()), between(start.imag(), end.imag())),
        options);
  }
  const ScalarType dtype = sequence_dtype(options.dtype(), false);
  return creation::finished(evenly_spaced(start.toDouble(), end.toDouble(), steps, dtype, options.device()), options);
}

Tensor logspace(const Scalar& start, const Scalar& end, int64_t steps, double base, TensorOptions options) {
  PULLBACK_OP("logspace");
  const Tensor exponents = evenly_spaced(start.toDouble(), end.toDouble(), steps, kDouble, options.device());
  return creation::finished(exponents.new_full({}, base).pow(exponents), options);
}

Tensor linspace(const Tensor& start, const Tensor& end, int64_t steps, TensorOptions options) {
  PULLBACK_OP("linspace", on_any_device(start), on_any_device(end));
  return linspace(number_in(start), number_in(end), steps, options);
}

Tensor linspace(const Tensor& start, const Scalar& end, int64_t steps, TensorOptions options) {
  PULLBACK_OP("linspace", on_any_device(start));
  return linspace(number_in(start), end, steps, options);
}

Tensor linspace(const Scalar& start, const Tensor& end, int64_t steps, TensorOptions options) {
  PULLBACK_OP("linspace", on_any_device(end));
  return linspace(start, number_in(end), steps, options);
}

Tensor logspace(const Tensor& start, const Tensor& end, int64_t steps, double base, TensorOptions options) {
  PULLBACK_OP("logspace", on_any_device(start), on_any_device(end));
  return logspace(number_in(start), number_in(end), steps, base, options);
}

Tensor logspace(const Tensor& start, const Scalar& end, int64_t steps, double base, TensorOptions options) {
  PULLBACK_OP("logspace", on_any_device(start));
  return logspace(number_in(start), end, steps, base, options);
}

Tensor logspace(const Scalar& start, const Tensor& end, int64_t steps, double base, TensorOptions options) {
  PULLBACK_OP("logspace", on_any_device(end));
  return logspace(start, number_in(end), steps, base, options);
}

Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset, TensorOptions options) {
  PULLBACK_OP("tril_indices");
  return triangle_coordinates(rows, columns, offset, Side::Below, options);
}

Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset, TensorOptions options) {
  PULLBACK_OP("triu_indices");
  return triangle_coordinates(rows, columns, offset, Side::Above, options);
}

#define WINDOW(name, shape)                                                                             \
  Tensor name(int64_t length, TensorOptions options) { PULLBACK_FORWARD(name(length, true, options)); } \
  Tensor name(int64_t length, bool periodic, TensorOptions options) {                                   \
    PULLBACK_OP(#name);                                                                                 \
    return window(length, periodic, options, [](const Tensor& x) -> Tensor { return shape; });          \
  }

WINDOW(hann_window, wave(x, 1, -0.5).add_(0.5))
WINDOW(hamming_window, wave(x, 1, -0.46).add_(0.54))
WINDOW(blackman_window, wave(x, 1, -0.5).add_(wave(x, 2, 0.08)).add_(0.42))
WINDOW(bartlett_window, x.minimum(x.neg().add(1)).mul(2))

Tensor hamming_window(int64_t length, bool periodic, double alpha, TensorOptions options) {
  PULLBACK_FORWARD(hamming_window(length, periodic, alpha, 0.46, options));
}

Tensor hamming_window(int64_t length, bool periodic, double alpha, double beta, TensorOptions options) {
  PULLBACK_OP("hamming_window");
  return window(length, periodic, options, [&](const Tensor& x) -> Tensor { return wave(x, 1, -beta).add_(alpha); });
}

Tensor kaiser_window(int64_t length, TensorOptions options) { PULLBACK_FORWARD(kaiser_window(length, true, options)); }

Tensor kaiser_window(int64_t length, bool periodic, TensorOptions options) {
  PULLBACK_FORWARD(kaiser_window(length, periodic, 12, options));
}

Tensor kaiser_window(int64_t length, bool periodic, double beta, TensorOptions options) {
  PULLBACK_OP("kaiser_window");
  constexpr double kLargestBeta = 1e6;
  PULLBACK_CHECK(std::abs(beta) <= kLargestBeta, ValueError, "beta is {}, but must be at most {}.", beta, kLargestBeta);
  return window(length, periodic, options, [&](const Tensor&) {
    const Tensor values = allocate(length, kDouble, kCPU);
    const double half = static_cast<double>(length - !periodic) / 2, peak = std::abs(beta),
                 top = scaled_bessel_i0(peak);
    kernels::write_constants(raw(values), [&] {
      for (int64_t i = 0; i < length; ++i) {
        const double x = peak * std::sqrt(1 - std::pow(static_cast<double>(i) / half - 1, 2));
        raw(values).as<double>()[i] = scaled_bessel_i0(x) / top * std::exp(x - peak);
      }
    });
    return values;
  });
}

}  // namespace pullback
