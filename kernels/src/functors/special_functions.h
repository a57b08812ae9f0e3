#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "functors/portable.h"

/// The functions of one number that libm lacks.
namespace pullback::kernels::special {

inline constexpr double kPi = std::numbers::pi;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline constexpr int kBernoulliCount = 10;

// The Bernoulli number of index 2k. The table is local because a GPU cannot read the host's.
constexpr double bernoulli(int k) {
  constexpr double kNumbers[kBernoulliCount] = {1. / 6,       -1. / 30, 1. / 42,      -1. / 30,     5. / 66,
                                                -691. / 2730, 7. / 6,   -3617. / 510, 43867. / 798, -174611. / 330};
  return kNumbers[k - 1];
}

// For x above zero. The recurrence leads up to where the asymptotic series converges.
[[gnu::noinline]] PULLBACK_PORTABLE inline double digamma(double x) {
  constexpr double kRoot = 1.4616321449683622, kRootRest = 9.549995429965697e-17;
  constexpr int kSteps = 9;
  const double far = x < 10 ? x + kSteps : x, far_root = kRoot + kSteps;
  // The series at `far`, and its divided difference between there and `far_root`.
  const double z = 1 / (far * far), z_root = 1 / (far_root * far_root);
  double series = 0, difference = 0;
  for (int k = 8; k > 0; --k) {
    series += bernoulli(k) / (2 * k);
    difference = difference * z_root + series;
    series *= z;
  }
  if (x >= 10) return std::log(x) - (0.5 / x + series);
  // Taken as digamma(x) - digamma(root), every term has the sign of x - root, so none cancels another.
  const double offset = (x - kRoot) - kRootRest;
  double sum = 0.5 / (far * far_root) + difference * (far + far_root) * z * z_root;
  for (int k = kSteps - 1; k >= 0; --k) sum += 1 / ((x + k) * (kRoot + k));
  return offset * sum + std::log1p(offset / far_root);
}

// The sum of (x + k)^-s over k from zero, for x above zero, by Euler and Maclaurin's formula.
[[gnu::noinline]] PULLBACK_PORTABLE inline double hurwitz_zeta(double s, double x) {
  const auto inverse_power = [s](double y) { return s == 2 ? 1 / (y * y) : std::pow(y, -s); };
  const int steps = x < 8 + s ? static_cast<int>(9 + s - x) : 0;
  const double far = x + steps;
  double sum = 0, factor = s / (2 * far);
  for (int k = 1; k <= kBernoulliCount; ++k) {
    sum += bernoulli(k) * factor;
    factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * far * far);
  }
  sum = std::pow(far, 1 - s) * (1 / (s - 1) + (0.5 + sum) / far);
  for (int k = steps - 1; k >= 0; --k) sum += inverse_power(x + k);
  return sum;
}

/// Wraps around. A negative exponent gives the truncated reciprocal, and zero for a base of zero.
PULLBACK_PORTABLE inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, square *= square)
    if (exponent % 2) result *= square;
  return static_cast<int64_t>(result);
}

[[gnu::noinline]] PULLBACK_PORTABLE inline double erfinv(double x) {
  const double a = std::abs(x);
  if (!(a < 1)) return a == 1 ? x * kInfinity : kNan;
  constexpr double kSlope = 2 * std::numbers::inv_sqrtpi;
  if (a < 1e-9) return x / kSlope;
  // Winitzki's estimate has three digits, and each step of Halley's method trebles them.
  const double log_gap = std::log1p(-a * a), middle = 2 / (kPi * 0.147) + log_gap / 2;
  double y = a < 0.01 ? a / kSlope : std::sqrt(std::sqrt(middle * middle - log_gap / 0.147) - middle);
  for (int step = 0; step < (a < 0.99 ? 2 : 3); ++step) {
    const double excess = a < 0.5 ? std::erf(y) - a : (1 - a) - std::erfc(y);
    y -= excess / (kSlope * std::exp(-y * y) + y * excess);
  }
  return std::copysign(y, x);
}

/// Unlike `std::lgamma` on the host, this leaves the global `signgam` alone, so threads may call it at once.
template <class T>
PULLBACK_PORTABLE T lgamma(T x) {
#ifdef __CUDA_ARCH__
  return std::lgamma(x);
#else
  int sign = 0;
  if constexpr (std::is_same_v<T, float>)
    return lgammaf_r(x, &sign);
  else
    return lgamma_r(x, &sign);
#endif
}

/// The derivative of `lgamma` whose order is one above the whole number `order`.
[[gnu::noinline]] PULLBACK_PORTABLE inline double polygamma(double order, double x) {
  if (std::isnan(x)) return x;
  const double fraction = x - std::round(x);
  if (order == 0) {
    if (x > 0) return digamma(x);
    if (x == 0) return std::copysign(kInfinity, -x);
    return fraction == 0 ? kNan : digamma(1 - x) - kPi / std::tan(kPi * fraction);
  }
  const bool odd = std::fmod(order, 2) == 1;
  const double scale = order == 1 ? 1 : (odd ? 1 : -1) * std::tgamma(order + 1), s = order + 1;
  if (x > 0) return scale * hurwitz_zeta(s, x);
  if (x == -kInfinity) return kNan;
  if (fraction == 0) return scale * kInfinity;
  // The terms to the right of zero, and those to its left as a difference of two sums.
  const double right = hurwitz_zeta(s, x - std::floor(x));
  const double left = hurwitz_zeta(s, std::ceil(x) - x) - hurwitz_zeta(s, 1 - x);
  return scale * (odd ? right + left : right - left);
}

}  // namespace pullback::kernels::special
