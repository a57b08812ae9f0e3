// The rest of the functions that functors may call on a `Pack`. Those of floats are vectorised where that pays; those
// of doubles mostly call libm for each lane. Include it after <hwy/foreach_target.h>.
#if defined(PULLBACK_CPU_SPECIAL_MATH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_SPECIAL_MATH_H
#undef PULLBACK_CPU_SPECIAL_MATH_H
#else
#define PULLBACK_CPU_SPECIAL_MATH_H
#endif

#include <cmath>
#include <numbers>

#include "cpu/simd/vector_math.h"
#include "functors/special_functions.h"

#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

using Floats = Pack<float>;
using Doubles = Pack<double>;

// The overloads for floats further down are preferred to these.
#define PULLBACK_BY_LANE(space, name)                                                                  \
  template <class T, class... Rest>                                                                    \
  HWY_INLINE Pack<T> name(Pack<T> x, Rest... rest) {                                                   \
    using Function = T (*)(T, typename Rest::Lane...);                                                 \
    const Function function = [](T a, typename Rest::Lane... b) -> T { return space::name(a, b...); }; \
    return each_lane<T>(function, x, rest...);                                                         \
  }
PULLBACK_BY_LANE(std, pow)
PULLBACK_BY_LANE(std, hypot)
PULLBACK_BY_LANE(std, tan)
PULLBACK_BY_LANE(std, asin)
PULLBACK_BY_LANE(std, acos)
PULLBACK_BY_LANE(std, atan)
PULLBACK_BY_LANE(std, atan2)
PULLBACK_BY_LANE(std, sinh)
PULLBACK_BY_LANE(std, cosh)
PULLBACK_BY_LANE(std, asinh)
PULLBACK_BY_LANE(std, acosh)
PULLBACK_BY_LANE(std, atanh)
PULLBACK_BY_LANE(std, erfc)
PULLBACK_BY_LANE(special, erfinv)
PULLBACK_BY_LANE(special, lgamma)
PULLBACK_BY_LANE(special, polygamma)
#undef PULLBACK_BY_LANE

template <class T>
HWY_INLINE Pack<T> fmod(Pack<T> x, Pack<T> y) {
  // While the quotient is an exact whole number, rounding makes it at most one too large, and the rest is exact.
  const Pack<T> a = abs(x), b = abs(y), quotient = trunc(a / b), rest = mul_add(-quotient, b, a);
  const Pack<T> result = copy_sign(select(rest < 0, rest + b, rest), x);
  const auto exact = quotient < kRounder<T> && is_finite(b);
  return HWY_UNLIKELY(any(!exact)) ? select(exact, result, each_lane<T>(std::fmod, x, y)) : result;
}

HWY_INLINE Doubles lower_half(Floats x) { return hn::PromoteTo(Doubles::Tag(), hn::LowerHalf(x.raw)); }
HWY_INLINE Doubles upper_half(Floats x) {
  return hn::PromoteTo(Doubles::Tag(), hn::UpperHalf(hn::Half<Floats::Tag>(), x.raw));
}

/// Computes in doubles, where a plain formula is accurate enough.
template <auto function, class... Packs>
HWY_INLINE Floats in_doubles(Packs... x) {
  const hn::Half<Floats::Tag> half;
  return hn::Combine(Floats::Tag(), hn::DemoteTo(half, function(upper_half(x)...).raw),
                     hn::DemoteTo(half, function(lower_half(x)...).raw));
}

HWY_INLINE Doubles plain_pow(Doubles x, Doubles y) { return exp(y * log(x)); }
HWY_INLINE Floats pow(Floats x, Floats y) {
  const Floats base = abs(x), magnitude = select(base == 1 || y == 0, 1, in_doubles<plain_pow>(base, y));
  const auto whole = trunc(y) == y, odd = whole && trunc(y * 0.5) * 2 != y;
  return select(x < 0 && is_finite(x) && !whole, NAN, select(odd, copy_sign(magnitude, x), magnitude));
}

HWY_INLINE Doubles plain_hypot(Doubles x, Doubles y) { return sqrt(mul_add(x, x, y * y)); }
HWY_INLINE Floats hypot(Floats x, Floats y) {
  return select(is_inf(x) || is_inf(y), INFINITY, in_doubles<plain_hypot>(x, y));
}

/// e^a / 2, for `a` from zero. It stays finite a little longer than e^a.
HWY_INLINE Floats half_exp(Floats a) {
  a = at_most(a, 90);
  const Floats rounded = mul_add(a, std::numbers::log2e, kExpRounder<float>), n = rounded - kExpRounder<float>;
  return scaled_exp(mul_add(n, -kLn2<float>.low, mul_add(n, -kLn2<float>.high, a)), rounded - 1);
}

HWY_INLINE Floats sinh(Floats x) {
  const Floats a = abs(x), z = a * a;
  const Floats near = mul_add(a * z, polynomial(z, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800), a);
  const Floats half = half_exp(a);
  return copy_sign(select(a < 1.25, near, half - 0.25 / half), x);
}

HWY_INLINE Floats cosh(Floats x) {
  const Floats half = half_exp(abs(x));
  return half + 0.25 / half;
}

HWY_INLINE Doubles plain_asinh(Doubles a) { return log(a + sqrt(mul_add(a, a, 1))); }
HWY_INLINE Floats asinh(Floats x) { return select(abs(x) < 0x1p-12, x, copy_sign(in_doubles<plain_asinh>(abs(x)), x)); }

HWY_INLINE Doubles plain_acosh(Doubles x) { return log(x + sqrt(mul_add(x, x, -1))); }
HWY_INLINE Floats acosh(Floats x) { return select(x < 1, NAN, in_doubles<plain_acosh>(x)); }

HWY_INLINE Doubles plain_atanh(Doubles x) { return log((1 + x) / (1 - x)) * 0.5; }
HWY_INLINE Floats atanh(Floats x) { return select(abs(x) < 0x1p-12, x, in_doubles<plain_atanh>(x)); }

HWY_INLINE Floats tan(Floats x) {
  const ReducedAngle<float> angle = reduce_angle(x);
  const Floats r = angle.high, z = r * r;
  const Floats series =
      polynomial(z, 0.333333343, 0.133332148, 0.0539980531, 0.0215931833, 0.0100591071, 0.00103205757, 0.00393312704);
  const Floats tail = mul_add(r * z, series, mul_add(angle.low, z, angle.low)), t = r + tail;
  // The cotangent is corrected for the roundings of t and of the division.
  const Floats inverse = -1 / t, error = mul_add(inverse, (r - t) + tail, mul_add(inverse, t, 1));
  return with_large_angles<float>(std::tan, x,
                                  select(x == 0, x, select(angle.is_odd(), mul_add(inverse, error, inverse), t)));
}

/// asin(a) up to one half, and above it asin(sqrt((1 - a) / 2)), which is half of acos(a).
HWY_INLINE Floats folded_asin(Floats a) {
  const auto folds = a > 0.5;
  const Floats z = select(folds, mul_add(a, -0.5, 0.5), a * a), r = select(folds, sqrt(z), a);
  return mul_add(r * z,
                 polynomial(z, 0.166666657, 0.0750009418, 0.0445994027, 0.0311006624, 0.0171492379, 0.0336908475), r);
}

/// `quarters` times pi / 2, less `angle`.
HWY_INLINE Floats quarter_turns_less(double quarters, Floats angle) {
  return (quarters * kHalfPi<float>.high - angle) + quarters * kHalfPi<float>.low;
}

HWY_INLINE Floats asin(Floats x) {
  const Floats folded = folded_asin(abs(x));
  return copy_sign(select(abs(x) > 0.5, quarter_turns_less(1, folded + folded), folded), x);
}

HWY_INLINE Floats acos(Floats x) {
  const Floats folded = folded_asin(abs(x)), twice = folded + folded;
  return select(x > 0.5, twice,
                select(x < -0.5, quarter_turns_less(2, twice), quarter_turns_less(1, copy_sign(folded, x))));
}

/// The angle of a point in the first quadrant, unless both coordinates are zero or infinite.
HWY_INLINE Floats first_quadrant_angle(Floats y, Floats x) {
  const auto steep = y > x;
  const Floats t = select(steep, x, y) / select(steep, y, x), z = t * t;
  const Floats tail = t * z *
                      polynomial(z, -0.333333313, 0.199997395, -0.142785683, 0.110337645, -0.0865688026, 0.0625016913,
                                 -0.0358715393, 0.0135077713, -0.00238699722);
  return select(steep, (kHalfPi<float>.high - t) + (kHalfPi<float>.low - tail), t + tail);
}

HWY_INLINE Floats atan(Floats x) { return copy_sign(first_quadrant_angle(abs(x), 1), x); }

HWY_INLINE Floats atan2(Floats y, Floats x) {
  const Floats a = abs(y), b = abs(x);
  const Floats angle = select(a == b, zero_if(a == 0, std::numbers::pi / 4), first_quadrant_angle(a, b));
  return copy_sign(select(sign_bit(x), quarter_turns_less(2, angle), angle), y);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats a = at_most(abs(x), 4);
  const Floats near = polynomial(a * a, 0.128379166, -0.37612626, 0.112835944, -0.0268542115, 0.00518908724,
                                 -0.00080168643, 7.87587487e-05);
  // From 1, a power of a polynomial stands for erfc, and spares an exponential.
  const Floats eighth_root =
      polynomial(a - 1, 0.793580174, -0.261778533, -0.0404632203, 0.0187428985, 0.00254880358, -0.00122377661,
                 -7.94568623e-05, 7.6387485e-05, -1.12365015e-05, 5.55731276e-07);
  const Floats fourth_root = eighth_root * eighth_root, root = fourth_root * fourth_root;
  return copy_sign(select(a < 1, mul_add(a, near, a), mul_add(-root, root, 1)), x);
}

HWY_INLINE Doubles erf(Doubles x) {
  const Doubles a = at_most(abs(x), 6), square = a * a;
  const Doubles near =
      polynomial(square, 0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
                 0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
                 1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10);
  const Doubles ratio = polynomial(
      (a - 2) / (a + 2), 0.25539567631050575, -0.4271858474139585, 0.24165819424246585, -0.07897858101570611,
      0.0037328924043978336, 0.006997461736971578, -0.00084714325299195, -0.0009819769411038642, 4.355558686575482e-05,
      0.00017435947400205157, 2.7527175557227246e-05, -2.7562209161129353e-05, -1.3998283772784976e-05,
      1.3058577122278017e-06, 4.011749647325067e-06, 1.272567661840228e-06, -1.1352571477273627e-06);
  return copy_sign(select(a < 1, mul_add(a, near, a), mul_add(-exp(-square), ratio, 1)), x);
}

HWY_INLINE Floats erfc(Floats x) {
  const Floats a = at_most(abs(x), 10.5), square = a * a;
  // erfc(a) e^(a^2) (1 + 2a) - 1
  const Floats series =
      polynomial((a - 2) / (a + 2), 0.276978403, -0.0927639082, -0.166031405, 0.164053425, -0.0542045385,
                 -0.00804556534, 0.00863576028, 0.00127345521, -0.00124995841, -0.000362295483, 2.68610929e-05);
  // The roundings of the division and of the square would each cost digits, so both are corrected.
  const Floats inverse = 1 / mul_add(a, 2, 1), ratio = mul_add(series, inverse, inverse);
  const Floats rest = mul_add(ratio * -2, a, 1 - ratio) + series;
  const Floats tail = exp(-square) * (ratio + mul_add(rest, inverse, mul_add(-a, a, square) * ratio));
  return select(x < 0, 2 - tail, tail);
}

HWY_INLINE Floats erfinv(Floats x) {
  // Giles's change of variable.
  const Floats w = -log(mul_add(-x, x, 1));
  Floats ratio = polynomial(w - 2.5, 1.50140941, 0.24664028, -0.00417739293, -0.00125272642, 0.000218349393,
                            -4.9724199e-06, -3.46398519e-06, 4.68131361e-07, 2.33359678e-08, -8.93192631e-09);
  if (any(w > 5))
    ratio = select(w > 5,
                   polynomial(sqrt(w) - 3, 2.83297682, 1.00167501, 0.00944578927, -0.0076391343, 0.00568227423,
                              -0.00358768622, 0.00149837299, -7.66999365e-05, -0.000320954801, 0.000129998283),
                   ratio);
  return select(abs(x) == 1, INFINITY, ratio) * x;
}

/// From zero. Below 6.5 the recurrence leads to within one half of 2, and above it Stirling's series converges. The two
/// share their logarithm.
HWY_INLINE Doubles plain_lgamma(Doubles x) {
  const Doubles whole = round_to_even(x), t = x - whole;
  Doubles product = select(whole == 0, x * (x + 1), select(whole == 1, x, 1));
  for (int k = 2; k < 6; ++k) product = select(whole > k, product * (t + k), product);
  const auto far = whole > 6;
  const Doubles logarithm = log(select(far, x, product));
  const Doubles near =
      mul_add(t,
              polynomial(t, 0.42278433509845464, 0.32246703367426394, -0.06735230116555894, 0.020580788472357617,
                         -0.007385541938148104, 0.0028909541911510254, -0.0011929571494679637, 0.0005056679470193071,
                         -0.00022131724862260304, 0.00011498510533562276, -5.2069293669205516e-05),
              select(whole < 2, -logarithm, logarithm));
  if (!any(far)) return near;
  constexpr double kHalfLogTwoPi = 0.9189385332046728;
  const Doubles r = 1 / x,
                series = mul_add(r, polynomial(r * r, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680), kHalfLogTwoPi);
  return select(far, mul_add(x - 0.5, logarithm, series - x), near);
}

HWY_INLINE Doubles reflected_lgamma(Doubles x) {
  const Doubles a = abs(x), value = plain_lgamma(a);
  if (!any(x < 0)) return value;
  const Doubles sine = sin(abs(a - round_to_even(a)) * std::numbers::pi);
  return select(x < 0, -log(a * sine * std::numbers::inv_pi) - value, value);
}

HWY_INLINE Floats lgamma(Floats x) {
  const Floats value = in_doubles<reflected_lgamma>(x);
  // The reflection cancels near the zeros that lie below -2.
  const auto hard = !is_finite(x) || (x < 0 && abs(value) < 0x1p-6);
  return HWY_UNLIKELY(any(hard)) ? select(hard, lgamma<float>(x), value) : value;
}

/// Of order 0 or 1, above zero: eight steps of the recurrence, two at a time, and then the asymptotic series.
HWY_INLINE Doubles low_polygamma(bool first_order, Doubles x) {
  Doubles inverses = 0, squares = 0;
  for (int step = 0; step < 4; ++step, x = x + 2) {
    const Doubles product = 1 / (x * (x + 1)), sum = mul_add(x, 2, 1) * product;
    inverses = inverses + sum, squares = squares + mul_add(sum, sum, product * -2);
  }
  const Doubles r = 1 / x, z = r * r;
  if (first_order) return squares + r + z * mul_add(r, polynomial(z, 1. / 6, -1. / 30, 1. / 42, -1. / 30), 0.5);
  const Doubles series = polynomial(z, 1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12);
  return log(x) - mul_add(z, series, mul_add(r, 0.5, inverses));
}

HWY_INLINE Doubles whole_power(Doubles x, int exponent) {
  Doubles power = exponent % 2 ? x : 1;
  while ((exponent /= 2) > 0) {
    x = x * x;
    if (exponent % 2) power = power * x;
  }
  return power;
}

/// The sum of (x + k)^-s over k from zero, for x above zero, by Euler and Maclaurin's formula.
HWY_INLINE Doubles hurwitz_zeta(int s, Doubles x) {
  Doubles sum = 0;
  for (int step = 0; step < 5 + s; ++step, x = x + 1) sum = sum + whole_power(1 / x, s);
  const Doubles r = 1 / x, z = r * r;
  Doubles factor = r * (0.5 * s), series = 0.5;
  for (int k = 1; k <= 6; ++k) {
    series = mul_add(factor, special::bernoulli(k), series);
    factor = factor * z * ((s + 2 * k - 1) * (s + 2 * k) * (1. / ((2 * k + 1) * (2 * k + 2))));
  }
  return mul_add(whole_power(r, s - 1), mul_add(series, r, 1. / (s - 1)), sum);
}

/// Away from the poles.
HWY_INLINE Doubles plain_polygamma(Doubles orders, Doubles x) {
  const auto order = static_cast<int>(hn::GetLane(orders.raw));
  const auto reflected = x < 0;
  const Doubles positive = select(reflected, 1 - x, x);
  if (order <= 1) {
    const Doubles value = low_polygamma(order == 1, positive);
    if (!any(reflected)) return value;
    const Doubles angle = (x - round_to_even(x)) * std::numbers::pi, cosecant = std::numbers::pi / sin(angle);
    return select(reflected, order == 1 ? cosecant * cosecant - value : value - cosecant * cos(angle), value);
  }
  double scale = -1;
  for (int k = 1; k <= order; ++k) scale *= -k;
  const Doubles sum = hurwitz_zeta(order + 1, positive);
  if (!any(reflected)) return sum * scale;
  // The terms to the right of zero, and those to its left as a difference of two sums.
  const Doubles right = hurwitz_zeta(order + 1, x - floor(x)), left = hurwitz_zeta(order + 1, ceil(x) - x);
  return select(reflected, order % 2 ? (right + left) - sum : (right - left) + sum, sum) * scale;
}

/// Every lane has the same order.
HWY_INLINE Floats polygamma(Floats order, Floats x) {
  constexpr float kHighestPlainOrder = 20;
  const auto plain = is_finite(x) && (x > 0 || floor(x) != x);
  if (hn::GetLane(order.raw) > kHighestPlainOrder) return polygamma<float>(order, x);
  const Floats value = in_doubles<plain_polygamma>(Floats(hn::GetLane(order.raw)), x);
  return HWY_UNLIKELY(any(!plain)) ? select(plain, value, polygamma<float>(order, select(plain, NAN, x))) : value;
}

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();
#endif

#endif
