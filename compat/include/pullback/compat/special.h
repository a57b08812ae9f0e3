#pragma once

/// \file
/// `torch::special`: other names for ops.

#include "pullback/ops/arithmetic.h"
#include "pullback/ops/math.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/softmax.h"

namespace pullback::special {

using pullback::digamma, pullback::erf, pullback::erfc, pullback::erfinv, pullback::exp2, pullback::expm1,
    pullback::log1p, pullback::log_softmax, pullback::logit, pullback::logsumexp, pullback::polygamma, pullback::round,
    pullback::sinc, pullback::softmax, pullback::xlogy;

inline constexpr Tensor (&expit)(const Tensor&) = sigmoid;
inline constexpr Tensor (&gammaln)(const Tensor&) = lgamma;
inline constexpr Tensor (&psi)(const Tensor&) = digamma;
inline constexpr Tensor (&entr)(const Tensor&) = special_entr;
inline constexpr Tensor (&erfcx)(const Tensor&) = special_erfcx;
inline constexpr Tensor (&ndtr)(const Tensor&) = special_ndtr;
inline constexpr Tensor (&log_ndtr)(const Tensor&) = special_log_ndtr;
inline constexpr Tensor (&ndtri)(const Tensor&) = special_ndtri;
inline constexpr Tensor (&multigammaln)(const Tensor&, int64_t) = mvlgamma;

template <class X, class Y>
[[gnu::always_inline]] inline Tensor xlog1py(const X& x, const Y& y) {
  return special_xlog1py(x, y);
}

}  // namespace pullback::special
