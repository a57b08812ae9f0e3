// Bessel's, Airy's, the zeta and the incomplete gamma functions, and the orthogonal polynomials. Each family is closed
// under differentiation, and works in float64 between two casts.
#include "elementwise/higher_functions.h"

#include <cstdlib>
#include <limits>
#include <numbers>

#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/kernels/internal/higher_functions.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/math.h"
#include "pullback/ops/special.h"

namespace pullback {
namespace higher {
namespace {

using kernels::HigherFunction;
using Kind = HigherFunction::Kind;

// Without history. `y` may be undefined.
Tensor evaluate(HigherFunction function, const Tensor& x, const Tensor& y = {}) {
  Tensor result = allocate(y.defined() ? broadcast_sizes(x.sizes(), y.sizes()) : Dims(x.sizes()), kDouble, x.device());
  const auto spread = [&](const Tensor& t) { return t.defined() ? t.detach().expand(result.sizes()).contiguous() : t; };
  kernels::map_higher(raw(result), raw(spread(x)), raw(spread(y)), function);
  return result;
}

ScalarType real_dtype(ScalarType dtype) { return isFloatingType(dtype) ? dtype : get_default_dtype_as_scalartype(); }

Tensor widened(const Tensor& operand, const Tensor& other) {
  return operand.to(operand.is_cpu() ? other.device() : operand.device(), kDouble);
}

// The derivative of each is the mean of its neighbours in order, with signs.
Tensor bessel(Kind kind, int order, const Tensor& x) {
  const auto formula = [kind, order](const Tensor& grad, const Tensor& x) {
    const bool oscillates = kind == Kind::BesselJ || kind == Kind::BesselY;
    const Tensor above = bessel(kind, order + 1, x);
    Tensor slope = oscillates ? -above : above;
    if (order > 0) slope = (slope + bessel(kind, order - 1, x)) / 2;
    if (kind == Kind::BesselK) slope = -slope;
    if (kind == Kind::ScaledBesselK) slope = bessel(kind, order, x) - slope;
    if (kind == Kind::ScaledBesselI) slope = slope - bessel(kind, order, x) * x.detach().sign();
    return grad * slope;
  };
  return record("BesselBackward0", evaluate({kind, order}, x), wrt(x, saving(x), formula));
}

Tensor airy(int order, const Tensor& x) {
  return record("SpecialAiryAiBackward0", evaluate({Kind::Airy, order}, x),
                wrt(x, saving(x), [order](const Tensor& grad, const Tensor& x) {
                  return grad * (order == 0 ? airy(1, x) : x * airy(0, x));
                }));
}

Tensor spherical_j0(const Tensor& x) {
  // Rounding the argument of sinc would move the zeros, so that serves only before the first.
  const Tensor size = x.detach().abs(), is_small = size < 1, is_infinite = size.isinf();
  const Tensor far = x.masked_fill(is_small | is_infinite, 1);
  return where(is_small, sinc(where(is_small, x, 0) / std::numbers::pi), far.sin() / far).masked_fill(is_infinite, 0);
}

Tensor zeta(const Tensor& s, const Tensor& q) {
  const auto by_s = [](const Tensor&) -> Tensor {
    fail<AutogradError>("zeta has no derivative by its exponent. Detach that.");
  };
  return record("SpecialZetaBackward0", evaluate({Kind::Zeta}, s, q), wrt(s, by_s),
                wrt(q, saving(s, q),
                    [](const Tensor& grad, const Tensor& s, const Tensor& q) { return -grad * s * zeta(s + 1, q); }));
}

Tensor incomplete_gamma(Kind kind, const Tensor& a, const Tensor& x) {
  const double sign = kind == Kind::LowerGamma ? 1 : -1;
  // Where `x` is zero or infinite the result is the same for every shape.
  const auto by_shape = [sign](const Tensor& grad, const Tensor& a, const Tensor& x) {
    const Tensor is_at_end = (x.detach() == 0) | x.detach().isposinf(), inner = x.masked_fill(is_at_end, 1);
    const Tensor log_x = inner.log(), log_density = a * log_x - inner - a.lgamma();
    return grad * (elementwise::log_quantile_slope(a, log_x) * log_density.exp()).masked_fill(is_at_end, 0) * -sign;
  };
  const auto by_bound = [sign](const Tensor& grad, const Tensor& a, const Tensor& x) {
    const Tensor is_infinite = x.detach().isposinf(), finite = x.masked_fill(is_infinite, 1);
    return grad * (xlogy(a - 1, finite) - finite - a.lgamma()).exp().masked_fill(is_infinite, 0) * sign;
  };
  return record(sign > 0 ? "IgammaBackward0" : "IgammacBackward0", evaluate({kind}, a, x),
                wrt(a, saving(a, x), by_shape), wrt(x, saving(a, x), by_bound));
}

Tensor polynomial(Kind family, int order, const Tensor& x, const Tensor& n) {
  PULLBACK_CHECK(order <= HigherFunction::kMaxPolynomialOrder, AutogradError,
                 "an orthogonal polynomial has derivatives up to order {}.", HigherFunction::kMaxPolynomialOrder);
  return record("PolynomialBackward0", evaluate({family, order}, x, n),
                wrt(x, saving(x, n),
                    [family, order](const Tensor& grad, const Tensor& x, const Tensor& n) {
                      return grad * polynomial(family, order + 1, x, n.detach());
                    }),
                wrt(n, elementwise::flat));
}

}  // namespace
}  // namespace higher

// The derivative by `log_x` follows from differentiating the equation of the quantile once more.
Tensor elementwise::log_quantile_slope(const Tensor& shape, const Tensor& log_x) {
  const auto by_shape = [](const Tensor&) -> Tensor {
    fail<AutogradError>("a gamma distribution has no second derivative by its shape. Detach that, or the first.");
  };
  const auto by_log = [](const Tensor& grad, const Tensor& a, const Tensor& log_x, const Tensor& slope) {
    return grad * (a.digamma() - log_x + slope * (log_x.exp() - a));
  };
  return record("StandardGammaGradBackward0", higher::evaluate({higher::Kind::LogQuantileSlope}, shape, log_x),
                wrt(shape, by_shape), wrt(log_x, saving(shape, log_x, kResult), by_log));
}

// Each takes the op's name, and its result in terms of the float64 operands `x` and `y`.
#define HIGHER_OF_ONE(name, ...)                             \
  Tensor name(const Tensor& self) {                          \
    PULLBACK_OP(#name, self);                                \
    using namespace higher;                                  \
    const Tensor x = widened(self, self);                    \
    return (__VA_ARGS__).to(real_dtype(self.scalar_type())); \
  }

#define HIGHER_OF_TWO(name, ...)                                     \
  Tensor name(const Tensor& self, const Tensor& other) {             \
    PULLBACK_OP(#name, or_cpu_scalar(self), or_cpu_scalar(other));   \
    using namespace higher;                                          \
    const Tensor x = widened(self, other), y = widened(other, self); \
    return (__VA_ARGS__).to(real_dtype(result_type(self, other)));   \
  }

#define HIGHER_WITH_NUMBERS(name, ...)                                                \
  HIGHER_OF_TWO(name, __VA_ARGS__)                                                    \
  Tensor name(const Tensor& self, const Scalar& other) {                              \
    PULLBACK_OP(#name, self);                                                         \
    const Tensor x = higher::widened(self, self);                                     \
    return name(x, x.new_full({}, other)).to(higher::real_dtype(self.scalar_type())); \
  }                                                                                   \
  Tensor name(const Scalar& self, const Tensor& other) {                              \
    PULLBACK_OP(#name, other);                                                        \
    const Tensor y = higher::widened(other, other);                                   \
    return name(y.new_full({}, self), y).to(higher::real_dtype(other.scalar_type())); \
  }

HIGHER_OF_TWO(igamma, incomplete_gamma(Kind::LowerGamma, x, y))
HIGHER_OF_TWO(igammac, incomplete_gamma(Kind::UpperGamma, x, y))
PULLBACK_COMPOSITE_FORMS(igamma, (const Tensor& other), (other))
PULLBACK_COMPOSITE_FORMS(igammac, (const Tensor& other), (other))
HIGHER_WITH_NUMBERS(special_zeta, zeta(x, y))

HIGHER_OF_ONE(special_bessel_j0, bessel(Kind::BesselJ, 0, x))
HIGHER_OF_ONE(special_bessel_j1, bessel(Kind::BesselJ, 1, x))
HIGHER_OF_ONE(special_bessel_y0, bessel(Kind::BesselY, 0, x))
HIGHER_OF_ONE(special_bessel_y1, bessel(Kind::BesselY, 1, x))
HIGHER_OF_ONE(special_spherical_bessel_j0, spherical_j0(x))
HIGHER_OF_ONE(i0, bessel(Kind::BesselI, 0, x))
PULLBACK_COMPOSITE_FORMS(i0, (), ())
HIGHER_OF_ONE(special_i1, bessel(Kind::BesselI, 1, x))
HIGHER_OF_ONE(special_i0e, bessel(Kind::ScaledBesselI, 0, x))
HIGHER_OF_ONE(special_i1e, bessel(Kind::ScaledBesselI, 1, x))
HIGHER_OF_ONE(special_modified_bessel_k0, bessel(Kind::BesselK, 0, x))
HIGHER_OF_ONE(special_modified_bessel_k1, bessel(Kind::BesselK, 1, x))
HIGHER_OF_ONE(special_scaled_modified_bessel_k0, bessel(Kind::ScaledBesselK, 0, x))
HIGHER_OF_ONE(special_scaled_modified_bessel_k1, bessel(Kind::ScaledBesselK, 1, x))
HIGHER_OF_ONE(special_airy_ai, airy(0, x))

HIGHER_WITH_NUMBERS(special_chebyshev_polynomial_t, polynomial(Kind::ChebyshevT, 0, x, y))
HIGHER_WITH_NUMBERS(special_chebyshev_polynomial_u, polynomial(Kind::ChebyshevU, 0, x, y))
HIGHER_WITH_NUMBERS(special_chebyshev_polynomial_v, polynomial(Kind::ChebyshevV, 0, x, y))
HIGHER_WITH_NUMBERS(special_chebyshev_polynomial_w, polynomial(Kind::ChebyshevW, 0, x, y))
HIGHER_WITH_NUMBERS(special_shifted_chebyshev_polynomial_t, polynomial(Kind::ChebyshevT, 0, x * 2 - 1, y))
HIGHER_WITH_NUMBERS(special_shifted_chebyshev_polynomial_u, polynomial(Kind::ChebyshevU, 0, x * 2 - 1, y))
HIGHER_WITH_NUMBERS(special_shifted_chebyshev_polynomial_v, polynomial(Kind::ChebyshevV, 0, x * 2 - 1, y))
HIGHER_WITH_NUMBERS(special_shifted_chebyshev_polynomial_w, polynomial(Kind::ChebyshevW, 0, x * 2 - 1, y))
HIGHER_WITH_NUMBERS(special_hermite_polynomial_h, polynomial(Kind::HermiteH, 0, x, y))
HIGHER_WITH_NUMBERS(special_hermite_polynomial_he, polynomial(Kind::HermiteHe, 0, x, y))
HIGHER_WITH_NUMBERS(special_laguerre_polynomial_l, polynomial(Kind::Laguerre, 0, x, y))
HIGHER_WITH_NUMBERS(special_legendre_polynomial_p, polynomial(Kind::Legendre, 0, x, y))

#undef HIGHER_WITH_NUMBERS
#undef HIGHER_OF_TWO
#undef HIGHER_OF_ONE

}  // namespace pullback
