#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// The special functions whose loops depend on their arguments. Vectors gain them nothing, so they are no functors, and
/// are compiled once.
namespace pullback::kernels {

/// A function of `x`, and perhaps of `y`.
struct HigherFunction {
  enum class Kind : uint8_t {
    // Of the whole `order`, which is not negative.
    BesselJ,
    BesselY,
    BesselI,
    ScaledBesselI,  ///< Times `exp(-|x|)`.
    BesselK,
    ScaledBesselK,  ///< Times `exp(x)`.

    Airy,        ///< Ai or, of `order` 1, its derivative.
    Zeta,        ///< The sum of `(y + k) ^ -x` from `k = 0`.
    LowerGamma,  ///< Regularised, of the shape `x` and up to `y`.
    UpperGamma,
    /// The derivative, by the shape `x`, of the logarithm `y` of a gamma distribution's quantile.
    LogQuantileSlope,

    // The derivatives of that `order` of the polynomials of degree `y`.
    ChebyshevT,
    ChebyshevU,
    ChebyshevV,
    ChebyshevW,
    HermiteH,
    HermiteHe,
    Laguerre,
    Legendre,
  };
  static constexpr int kMaxPolynomialOrder = 7;

  Kind kind;
  int order = 0;

  bool operator==(const HigherFunction&) const = default;
};

/// The views are contiguous float64 of one shape. `y` may be absent.
extern Kernel<void(Out out, In x, In y, HigherFunction function)> map_higher;

}  // namespace pullback::kernels
#pragma GCC visibility pop
