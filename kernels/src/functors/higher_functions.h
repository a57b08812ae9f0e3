#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): jn and yn are POSIX's.

#include "functors/bessel.h"
#include "functors/gamma.h"
#include "pullback/kernels/internal/higher_functions.h"

namespace pullback::kernels::special {

[[gnu::noinline]] PULLBACK_PORTABLE inline double zeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (!(s > 1) || !(q > -kInfinity)) return kNan;
  const auto positive = [s](double from) {
    if (s < 64 || from > 8 + s) return hurwitz_zeta(s, from);
    double sum = 0;
    for (int k = 48; k >= 0; --k) sum += std::pow(from + k, -s);
    return sum;
  };
  if (q > 0) return std::isinf(q) ? 0 : positive(q);
  if (q == std::floor(q)) return kInfinity;
  if (s != std::floor(s)) return kNan;
  // The terms to the right of zero, and those to its left as a difference of two sums.
  const double left = positive(std::ceil(q) - q) - positive(1 - q);
  return positive(q - std::floor(q)) + (std::fmod(s, 2) == 0 ? left : -left);
}

/// `p(k + 1) = ((slope x + shift) p(k) - back p(k - 1)) / divisor`. Whole numbers keep the values at the ends exact.
struct Recurrence {
  double slope, shift, back, divisor = 1;
};

PULLBACK_PORTABLE inline Recurrence recurrence_of(HigherFunction::Kind family, double k) {
  using Kind = HigherFunction::Kind;
  switch (family) {
    case Kind::ChebyshevT:
      return {k == 0 ? 1. : 2., 0, 1};
    case Kind::ChebyshevV:
      return {2, k == 0 ? -1. : 0., 1};
    case Kind::ChebyshevW:
      return {2, k == 0 ? 1. : 0., 1};
    case Kind::HermiteH:
      return {2, 0, 2 * k};
    case Kind::HermiteHe:
      return {1, 0, k};
    case Kind::Laguerre:
      return {-1, 2 * k + 1, k, k + 1};
    case Kind::Legendre:
      return {2 * k + 1, 0, k, k + 1};
    default:
      return {2, 0, 1};
  }
}

[[gnu::noinline]] PULLBACK_PORTABLE inline double orthogonal_polynomial(HigherFunction function, double x, double n) {
  constexpr double kMaxDegree = 1 << 24;
  if (!(n <= kMaxDegree)) return kNan;
  if (n <= -1) return 0;
  // Each derivative, of this degree and of the one before.
  double now[HigherFunction::kMaxPolynomialOrder + 1] = {1}, before[HigherFunction::kMaxPolynomialOrder + 1] = {};
  for (int k = 0; k + 1 <= n && !std::isnan(now[function.order]); ++k) {
    const Recurrence r = recurrence_of(function.kind, k);
    for (int order = function.order; order >= 0; --order) {
      const double carried = order > 0 ? order * r.slope * now[order - 1] : 0;
      const double next = ((r.slope * x + r.shift) * now[order] + carried - r.back * before[order]) / r.divisor;
      before[order] = now[order], now[order] = next;
    }
  }
  return now[function.order];
}

PULLBACK_PORTABLE inline double evaluate(HigherFunction function, double x, double y) {
  using Kind = HigherFunction::Kind;
  const auto [kind, order] = function;
  switch (kind) {
    case Kind::BesselJ:
      return ::jn(order, x);
    case Kind::BesselY:
      return ::yn(order, x);
    case Kind::BesselI:
    case Kind::ScaledBesselI:
      return bessel_i(order, x, kind == Kind::ScaledBesselI);
    case Kind::BesselK:
    case Kind::ScaledBesselK:
      return bessel_k(order, x, kind == Kind::ScaledBesselK);
    case Kind::Airy:
      return airy(x, order == 1);
    case Kind::Zeta:
      return zeta(x, y);
    case Kind::LowerGamma:
    case Kind::UpperGamma:
      return incomplete_gamma(x, y, kind == Kind::UpperGamma);
    case Kind::LogQuantileSlope:
      return log_quantile_slope(x, y);
    default:
      return orthogonal_polynomial(function, x, y);
  }
}

}  // namespace pullback::kernels::special
