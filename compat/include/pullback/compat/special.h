#pragma once

/// \file
/// `torch::special` and `at::special_...`: other names for ops.

#include "pullback/ops/arithmetic.h"
#include "pullback/ops/math.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/softmax.h"
#include "pullback/ops/special.h"

#define PULLBACK_CALL_AS(name, op)                                                   \
  template <class... Arguments>                                                      \
  [[gnu::always_inline]] inline decltype(auto) name(const Arguments&... arguments) { \
    return pullback::op(arguments...);                                               \
  }
#define PULLBACK_CALL_BOTH_AS(name, op) PULLBACK_CALL_AS(name, op) PULLBACK_CALL_AS(name##_out, op##_out)

// For an op that is `special_name`, for one that is `name`, and for one that is neither.
#define PULLBACK_PREFIXED(name)               \
  namespace special {                         \
  PULLBACK_CALL_BOTH_AS(name, special_##name) \
  }
#define PULLBACK_PLAIN(name)                  \
  namespace special {                         \
  using pullback::name, pullback::name##_out; \
  }                                           \
  PULLBACK_CALL_BOTH_AS(special_##name, name)
#define PULLBACK_RENAMED(name, op) PULLBACK_CALL_BOTH_AS(special_##name, op) PULLBACK_PREFIXED(name)

namespace pullback {

PULLBACK_PREFIXED(airy_ai)
PULLBACK_PREFIXED(bessel_j0)
PULLBACK_PREFIXED(bessel_j1)
PULLBACK_PREFIXED(bessel_y0)
PULLBACK_PREFIXED(bessel_y1)
PULLBACK_PREFIXED(chebyshev_polynomial_t)
PULLBACK_PREFIXED(chebyshev_polynomial_u)
PULLBACK_PREFIXED(chebyshev_polynomial_v)
PULLBACK_PREFIXED(chebyshev_polynomial_w)
PULLBACK_PREFIXED(entr)
PULLBACK_PREFIXED(erfcx)
PULLBACK_PREFIXED(hermite_polynomial_h)
PULLBACK_PREFIXED(hermite_polynomial_he)
PULLBACK_PREFIXED(i0e)
PULLBACK_PREFIXED(i1)
PULLBACK_PREFIXED(i1e)
PULLBACK_PREFIXED(laguerre_polynomial_l)
PULLBACK_PREFIXED(legendre_polynomial_p)
PULLBACK_PREFIXED(log_ndtr)
PULLBACK_PREFIXED(modified_bessel_k0)
PULLBACK_PREFIXED(modified_bessel_k1)
PULLBACK_PREFIXED(ndtr)
PULLBACK_PREFIXED(ndtri)
PULLBACK_PREFIXED(scaled_modified_bessel_k0)
PULLBACK_PREFIXED(scaled_modified_bessel_k1)
PULLBACK_PREFIXED(shifted_chebyshev_polynomial_t)
PULLBACK_PREFIXED(shifted_chebyshev_polynomial_u)
PULLBACK_PREFIXED(shifted_chebyshev_polynomial_v)
PULLBACK_PREFIXED(shifted_chebyshev_polynomial_w)
PULLBACK_PREFIXED(spherical_bessel_j0)
PULLBACK_PREFIXED(xlog1py)
PULLBACK_PREFIXED(zeta)

PULLBACK_PLAIN(digamma)
PULLBACK_PLAIN(erf)
PULLBACK_PLAIN(erfc)
PULLBACK_PLAIN(erfinv)
PULLBACK_PLAIN(exp2)
PULLBACK_PLAIN(expm1)
PULLBACK_PLAIN(i0)
PULLBACK_PLAIN(log1p)
PULLBACK_PLAIN(log_softmax)
PULLBACK_PLAIN(logit)
PULLBACK_PLAIN(logsumexp)
PULLBACK_PLAIN(polygamma)
PULLBACK_PLAIN(round)
PULLBACK_PLAIN(sinc)
PULLBACK_PLAIN(softmax)
PULLBACK_PLAIN(xlogy)

PULLBACK_RENAMED(expit, sigmoid)
PULLBACK_RENAMED(gammainc, igamma)
PULLBACK_RENAMED(gammaincc, igammac)
PULLBACK_RENAMED(gammaln, lgamma)
PULLBACK_RENAMED(modified_bessel_i0, i0)
PULLBACK_RENAMED(modified_bessel_i1, special_i1)
PULLBACK_RENAMED(multigammaln, mvlgamma)
PULLBACK_RENAMED(psi, digamma)

}  // namespace pullback

#undef PULLBACK_RENAMED
#undef PULLBACK_PLAIN
#undef PULLBACK_PREFIXED
#undef PULLBACK_CALL_BOTH_AS
#undef PULLBACK_CALL_AS
