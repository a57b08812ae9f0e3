#pragma once

#include <cmath>

#include "functors/special_functions.h"

/// The modified Bessel functions and Airy's. Those of the first and second kind are libm's.
namespace pullback::kernels::special {

/// `I(order, x)`, times `exp(-|x|)` if `scaled`.
[[gnu::noinline]] PULLBACK_PORTABLE inline double bessel_i(int order, double x, bool scaled) {
  const double a = std::fabs(x), sign = order % 2 ? std::copysign(1.0, x) : 1;
  double term = 1, sum = 1;
  if (a < 20 + 0.5 * order * order) {
    for (int k = 1; term > 0x1p-55 * sum; ++k) sum += term *= a * a / (4.0 * k * (k + order));
    for (int k = 1; k <= order; ++k) sum *= a / (2 * k);
    return sign * (scaled ? sum * std::exp(-a) : sum);
  }
  if (std::isinf(a)) return sign * (scaled ? 0 : a);
  // The asymptotic series, whose terms fall below the last digit before they grow again.
  for (int k = 1; k < 40 + order && std::fabs(term) > 0x1p-55; ++k)
    sum += term *= ((2.0 * k - 1) * (2 * k - 1) - 4.0 * order * order) / (8.0 * k) / a;
  sum *= sign / (std::sqrt(2 * kPi) * std::sqrt(a));
  // In halves, since the result is finite a little further than the exponential.
  return scaled ? sum : sum * std::exp(a / 2) * std::exp(a / 2);
}

/// `exp(x) K(order, x)` for a finite `x` above zero: the integral of `exp(-x (cosh t - 1)) cosh(order t)` from zero.
/// The trapezoid rule's error on it falls exponentially with the number of points.
[[gnu::noinline]] PULLBACK_PORTABLE inline double scaled_bessel_k(double order, double x) {
  const double step = 0.6 / std::sqrt(7 + 2 * order + x);
  double sum = 0.5, term = 1;
  for (int k = 1; term > 0x1p-56 * sum; ++k) {
    const double t = k * step, half = std::sinh(t / 2);
    sum += term = std::exp(order * t - x * half * half * 2) * (order == 0 ? 1 : (1 + std::exp(-2 * order * t)) / 2);
  }
  return sum * step;
}

/// `K(order, x)`, times `exp(x)` if `scaled`.
PULLBACK_PORTABLE inline double bessel_k(int order, double x, bool scaled) {
  if (!(x > 0)) return x == 0 ? kInfinity : kNan;
  if (std::isinf(x)) return 0;
  // The leading term is exact here, where the integral would take many steps.
  if (x < 1e-10) {
    double value = order == 0 ? std::numbers::ln2 - std::numbers::egamma - std::log(x) : 1 / x;
    for (int k = 1; k < order; ++k) value *= 2 * k / x;
    return scaled ? value * std::exp(x) : value;
  }
  return scaled_bessel_k(order, x) * (scaled ? 1 : std::exp(-x));
}

/// `Ai(x)`, or its derivative.
[[gnu::noinline]] PULLBACK_PORTABLE inline double airy(double x, bool derivative) {
  if (!(x > -kInfinity)) return kNan;
  if (x > 110) return 0;
  const double root = std::sqrt(std::fabs(x)), zeta = 2 * std::fabs(x) * root / 3;
  if (x > 1)
    return (derivative ? -x : root) * std::numbers::inv_sqrt3 / kPi * std::exp(-zeta) *
           scaled_bessel_k(derivative ? 2. / 3 : 1. / 3, zeta);
  if (x < -10) {
    // The even and the odd terms of the asymptotic series, each with alternating signs.
    double sums[2] = {1, 0}, term = 1;
    for (int k = 1; k < 40 && term > 0x1p-55; ++k) {
      term *= (6.0 * k - 5) * (6 * k - 1) / (72.0 * k) / zeta;
      sums[k % 2] += (k % 4 < 2 ? term : -term) * (derivative ? (6.0 * k + 1) / (1 - 6 * k) : 1);
    }
    const double sine = std::sin(zeta - kPi / 4), cosine = std::cos(zeta - kPi / 4);
    return std::numbers::inv_sqrtpi * (derivative ? (sine * sums[0] - cosine * sums[1]) * std::sqrt(root)
                                                  : (cosine * sums[0] + sine * sums[1]) / std::sqrt(root));
  }
  // Follows y'' = x y from zero by Taylor series, in steps too short for their terms to cancel.
  double value = 0.35502805388781723926, slope = -0.25881940379280679841;
  for (double at = 0; at != x;) {
    const double next = std::fmax(x, at - 1), h = next - at;
    double coefficients[3] = {0, value, slope}, power = h;
    value += slope * h;
    for (int k = 2; k < 32; ++k) {
      const double coefficient = (at * coefficients[1] + coefficients[0]) / (k * (k - 1));
      slope += k * coefficient * power;
      value += coefficient * (power *= h);
      coefficients[0] = coefficients[1], coefficients[1] = coefficients[2], coefficients[2] = coefficient;
    }
    at = next;
  }
  return derivative ? slope : value;
}

}  // namespace pullback::kernels::special
