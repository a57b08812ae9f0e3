#pragma once

/// \file
/// The higher special functions. They compute in float64, and integers give the default floating dtype.

#include "pullback/ops/forms.h"

/// Declares a function of two operands, one of which may be a number.
#define PULLBACK_WITH_NUMBERS(name, first, second)                    \
  PULLBACK_WITH_OUT(name, const Tensor& first, const Tensor& second); \
  PULLBACK_WITH_OUT(name, const Tensor& first, const Scalar& second); \
  PULLBACK_WITH_OUT(name, const Scalar& first, const Tensor& second)

#pragma GCC visibility push(default)
namespace pullback {

/// The regularised incomplete gamma functions: the probability that a gamma draw of shape `self` lies below `other`,
/// and above it. By the shape they have a first derivative only.
PULLBACK_FORMS(igamma, const Tensor& other);
PULLBACK_FORMS(igammac, const Tensor& other);

/// Hurwitz's zeta function, the sum of `(q + k) ^ -s` from `k = 0`. It has no derivative by `s`.
PULLBACK_WITH_NUMBERS(special_zeta, s, q);

/// Bessel functions of the first and the second kind, and `sin(self) / self`.
PULLBACK_WITH_OUT(special_bessel_j0, const Tensor& self);
PULLBACK_WITH_OUT(special_bessel_j1, const Tensor& self);
PULLBACK_WITH_OUT(special_bessel_y0, const Tensor& self);
PULLBACK_WITH_OUT(special_bessel_y1, const Tensor& self);
PULLBACK_WITH_OUT(special_spherical_bessel_j0, const Tensor& self);

/// Modified Bessel functions of the first kind, and the same times `exp(-|self|)`.
PULLBACK_FORMS(i0);
PULLBACK_WITH_OUT(special_i1, const Tensor& self);
PULLBACK_WITH_OUT(special_i0e, const Tensor& self);
PULLBACK_WITH_OUT(special_i1e, const Tensor& self);

/// Modified Bessel functions of the second kind, and the same times `exp(self)`.
PULLBACK_WITH_OUT(special_modified_bessel_k0, const Tensor& self);
PULLBACK_WITH_OUT(special_modified_bessel_k1, const Tensor& self);
PULLBACK_WITH_OUT(special_scaled_modified_bessel_k0, const Tensor& self);
PULLBACK_WITH_OUT(special_scaled_modified_bessel_k1, const Tensor& self);

/// Airy's function Ai.
PULLBACK_WITH_OUT(special_airy_ai, const Tensor& self);

/// Orthogonal polynomials of degree `n`, which is rounded towards zero. They are zero for a negative degree, and NaN
/// for one above 2^24. The shifted ones are those of `2 x - 1`.
PULLBACK_WITH_NUMBERS(special_chebyshev_polynomial_t, x, n);
PULLBACK_WITH_NUMBERS(special_chebyshev_polynomial_u, x, n);
PULLBACK_WITH_NUMBERS(special_chebyshev_polynomial_v, x, n);
PULLBACK_WITH_NUMBERS(special_chebyshev_polynomial_w, x, n);
PULLBACK_WITH_NUMBERS(special_shifted_chebyshev_polynomial_t, x, n);
PULLBACK_WITH_NUMBERS(special_shifted_chebyshev_polynomial_u, x, n);
PULLBACK_WITH_NUMBERS(special_shifted_chebyshev_polynomial_v, x, n);
PULLBACK_WITH_NUMBERS(special_shifted_chebyshev_polynomial_w, x, n);
PULLBACK_WITH_NUMBERS(special_hermite_polynomial_h, x, n);
PULLBACK_WITH_NUMBERS(special_hermite_polynomial_he, x, n);
PULLBACK_WITH_NUMBERS(special_laguerre_polynomial_l, x, n);
PULLBACK_WITH_NUMBERS(special_legendre_polynomial_p, x, n);

}  // namespace pullback
#pragma GCC visibility pop

#undef PULLBACK_WITH_NUMBERS
