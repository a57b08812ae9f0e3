#pragma once

#include <cmath>
#include <cstdint>

#include "functors/special_functions.h"

/// The gamma distribution of shape `a`: its two tails, how its quantiles move with `a`, and draws from it.
namespace pullback::kernels::special {

/// From this shape on, expansions in `1 / a` replace the sums, whose length grows as its root.
inline constexpr double kLargeShape = 1e5;

/// `x / a - 1 - log(x / a)`.
PULLBACK_PORTABLE inline double gamma_deviance(double a, double x) {
  const double excess = (x - a) / a;
  if (std::fabs(excess) > 0.25) return excess - std::log(x / a);
  double sum = 0;
  for (int k = 28; k >= 2; --k) sum = 1.0 / k - excess * sum;
  return excess * excess * sum;
}

/// `lgamma(1 + a)`, without rounding a small `a` away.
PULLBACK_PORTABLE inline double lgamma1p(double a) {
  const double rounded = 1 + a;
  return lgamma(rounded) + (a - (rounded - 1)) * digamma(rounded) +
         (a - (rounded - 1)) * (a - (rounded - 1)) * (kPi * kPi / 12);
}

/// `x ^ a exp(-x) / gamma(a + 1)`. For a large shape, Stirling's series takes out what would cancel.
PULLBACK_PORTABLE inline double gamma_weight(double a, double x) {
  if (a < 10) return std::exp(a * std::log(x) - x - lgamma(a + 1));
  double series = 0;
  for (int k = 8; k > 0; --k) series = series / (a * a) + bernoulli(k) / (2 * k * (2 * k - 1));
  return std::exp(-a * gamma_deviance(a, x) - series / a) / std::sqrt(2 * kPi * a);
}

/// A value, and the derivative of its logarithm by the shape.
struct TailFactor {
  double value, log_slope;
};

/// The lower tail over `gamma_weight`, as a series. For `x` below `a + 1`.
PULLBACK_PORTABLE inline TailFactor lower_tail_factor(double a, double x) {
  double term = 1, sum = 1, harmonic = 0, slope = 0;
  for (int k = 1; term > 0x1p-56 * sum; ++k) {
    const double inverse = 1 / (a + k);
    sum += term *= x * inverse;
    slope -= term * (harmonic += inverse);
  }
  return {sum, slope / sum};
}

/// The upper tail over `a * gamma_weight`: Legendre's continued fraction, by Lentz's method. For the other finite `x`.
PULLBACK_PORTABLE inline TailFactor upper_tail_factor(double a, double x) {
  // The ratios of successive numerators and of successive denominators, inverted, and their logarithms' derivatives.
  double b = x - a + 1, c = 0, d = 1 / b, c_slope = 0, d_slope = d;
  TailFactor factor{d, d_slope};
  for (int k = 1; k < 5000; ++k) {
    const double numerator = k * (a - k);
    b += 2;
    const double next_c = 1 / (b + numerator * c), next_d = 1 / (b + numerator * d);
    c_slope = (1 - c * (k + numerator * c_slope)) * next_c, d_slope = (1 - d * (k + numerator * d_slope)) * next_d;
    c = next_c, d = next_d;
    factor.value *= d / c, factor.log_slope += d_slope - c_slope;
    if (std::fabs(d - c) <= 0x1p-52 * c && std::fabs(d_slope - c_slope) <= 0x1p-50 * std::fabs(factor.log_slope)) break;
  }
  return factor;
}

/// The probability below `x`, or above it.
[[gnu::noinline]] PULLBACK_PORTABLE inline double incomplete_gamma(double a, double x, bool upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || std::isinf(a)))) return kNan;
  if (a == 0 || std::isinf(x)) return !upper;
  if (x == 0 || std::isinf(a)) return upper;
  if (a >= kLargeShape) {
    // Temme's uniform expansion. Beyond the range of its polynomials the tail underflows.
    const double deviance = gamma_deviance(a, x), eta = std::copysign(std::sqrt(2 * deviance), x - a);
    if (!(std::fabs(eta) < 0.2)) return upper == (x < a);
    const double first =
        -1. / 3 + eta * (1. / 12 + eta * (-2. / 135 + eta * (1. / 864 + eta * (1. / 2835 - eta * 139 / 777600))));
    const double second = -1. / 540 + eta * (-1. / 288 + eta / 378), side = upper ? 1 : -1;
    return std::erfc(side * eta * std::sqrt(a / 2)) / 2 +
           side * std::exp(-a * deviance) / std::sqrt(2 * kPi * a) * (first + second / a);
  }
  if (x >= a + 1) {
    const double tail = a * gamma_weight(a, x) * upper_tail_factor(a, x).value;
    return upper ? tail : 1 - tail;
  }
  if (upper && a < 1) {
    // The lower tail may round to one, so that is taken off first.
    double term = 1, sum = 0;
    for (int k = 1; k < 26; ++k) sum += (term *= -x / k) / (a + k);
    const double exponent = a * std::log(x) - lgamma1p(a);
    return -std::expm1(exponent) - std::exp(exponent) * a * sum;
  }
  const double tail = gamma_weight(a, x) * lower_tail_factor(a, x).value;
  return upper ? 1 - tail : tail;
}

/// The derivative of `log_x` by the shape, where the probability below `x` stays the same. `x` itself may underflow.
[[gnu::noinline]] PULLBACK_PORTABLE inline double log_quantile_slope(double a, double log_x) {
  const double x = std::exp(log_x);
  if (!(a > 0 && a < kInfinity && x < kInfinity)) return kNan;
  if (a >= kLargeShape && std::fabs(x - a) < 0.1 * a) {
    const double excess = (x - a) / a;
    return (excess == 0 ? 1 : std::log1p(excess) / excess) * (1 + 1 / (6 * a)) / a;
  }
  if (x < a + 1) {
    const TailFactor factor = lower_tail_factor(a, x);
    return factor.value * (digamma(a + 1) - log_x - factor.log_slope) / a;
  }
  const TailFactor factor = upper_tail_factor(a, x);
  return factor.value * (log_x - digamma(a) + factor.log_slope);
}

/// One attempt of Marsaglia and Tsang's method, from four random words: the logarithm of a draw, or NaN if it fails.
PULLBACK_PORTABLE inline double log_gamma_draw(double a, const uint32_t* words) {
  const double radius = std::sqrt(-2 * std::log((words[0] + 0.5) * 0x1p-32));
  const double normal = radius * std::cos(2 * kPi * (words[1] + 0.5) * 0x1p-32);
  const double d = (a < 1 ? a + 1 : a) - 1. / 3, t = normal / (3 * std::sqrt(d));
  if (t <= -1) return kNan;
  // The chance of acceptance is exp(3 d (log1p(t) - t + t^2 / 2 - t^3 / 3)), which cancels for a small `t`.
  const double log_root = std::log1p(t);
  const double rest = std::fabs(t) < 1e-3 ? t * t * t * t * (-1. / 4 + t * (1. / 5 - t / 6))
                                          : log_root - t * (1 - t * (1. / 2 - t / 3));
  const double unit = static_cast<double>((uint64_t{words[3]} << 32 | words[2]) >> 11 | 1) * 0x1p-53;
  const double margin = std::log(unit) - 3 * d * rest;
  if (margin >= 0) return kNan;
  // Given success, the margin is the logarithm of a new uniform number, whose root lowers the shape by one.
  return std::log(d) + 3 * log_root + (a < 1 ? std::fmax(margin / a, -0x1p1000) : 0);
}

}  // namespace pullback::kernels::special
