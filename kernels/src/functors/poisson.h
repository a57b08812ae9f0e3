#pragma once

#include <cmath>

#include "functors/portable.h"
#include "functors/special_functions.h"

/// Poisson counts from uniform numbers. Every back end uses these, so a seed gives the same counts on each.
namespace pullback::kernels {

/// Rejection holds from this rate on, and inversion serves those below.
inline constexpr double kMinRateForRejection = 10;

PULLBACK_PORTABLE inline double poisson_by_inversion(double rate, double unit) {
  double count = 0;
  for (double mass = std::exp(-rate); unit >= mass && mass > 0; mass *= rate / ++count) unit -= mass;
  return count;
}

/// One attempt of Hörmann's transformed rejection with squeeze, from two numbers strictly between zero and one.
/// Negative if it fails.
PULLBACK_PORTABLE inline double poisson_by_rejection(double rate, double unit, double v) {
  const double u = unit - 0.5, margin = 0.5 - std::fabs(u);
  const double b = 0.931 + 2.53 * std::sqrt(rate), a = -0.059 + 0.02483 * b;
  const double count = std::floor((2 * a / margin + b) * u + rate + 0.43);
  if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return count;
  if (count < 0 || (margin < 0.013 && v > margin)) return -1;
  const double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
  return std::log(height) <= count * std::log(rate) - rate - special::lgamma(count + 1) ? count : -1;
}

}  // namespace pullback::kernels
