// The elementary functions of vectors, within 2 ULP and right at NaN, infinities, signed zeros and denormals. A lane's
// result never depends on its neighbours. Include it after <hwy/foreach_target.h>.
//
// The coefficients come from tools/fit_polynomials.py. The algorithms rely on fused multiply-add, so a target without
// it calls libm.
#if defined(PULLBACK_CPU_VECTOR_MATH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_VECTOR_MATH_H
#undef PULLBACK_CPU_VECTOR_MATH_H
#else
#define PULLBACK_CPU_VECTOR_MATH_H
#endif

#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

template <class T>
inline constexpr bool kIsFloat = std::is_same_v<T, float>;
template <class T>
inline constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
template <class T>
inline constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
/// Adding this rounds to a whole number, which then stands in the low bits of the sum.
template <class T>
inline constexpr double kRounder = kIsFloat<T> ? 0x1.8p23 : 0x1.8p52;

/// A constant as the nearest `T`, and what that leaves out.
template <class T>
struct Split {
  constexpr Split(double nearest, double rest) : high(static_cast<T>(nearest)), low((nearest - high) + rest) {}
  double high, low;
};
template <class T>
inline constexpr Split<T> kLn2(std::numbers::ln2, 2.3190468138462996e-17);
template <class T>
inline constexpr Split<T> kHalfPi(std::numbers::pi / 2, 6.123233995736766e-17);

template <class T>
HWY_INLINE auto bits_of(Pack<T> x) {
  return hn::BitCast(hn::RebindToUnsigned<hn::ScalableTag<T>>(), x.raw);
}
template <class T, class Bits>
HWY_INLINE Pack<T> from_bits(Bits bits) {
  return hn::BitCast(hn::ScalableTag<T>(), bits);
}
/// The power of two whose biased exponent stands in the low bits.
template <class T, class Bits>
HWY_INLINE Pack<T> power_of_two(Bits biased) {
  return from_bits<T>(hn::ShiftLeft<kMantissaBits<T>>(biased));
}

/// Horner's rule on every other coefficient.
template <class T, class... Rest>
HWY_INLINE Pack<T> alternate_terms(Pack<T> square, double first, double /*skipped*/ = 0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0)
    return first;
  else
    return mul_add(alternate_terms(square, rest...), square, first);
}

/// From the lowest power. A long one is summed as two chains, since one would leave the processor waiting.
template <class T, class... Rest>
HWY_INLINE Pack<T> polynomial(Pack<T> x, double first, double second, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0)
    return mul_add(x, second, first);
  else if constexpr (sizeof...(Rest) < 4)
    return mul_add(polynomial(x, second, rest...), x, first);
  else
    return mul_add(mul_add(alternate_terms(x * x, rest...), x, alternate_terms(x * x, second, rest...)), x, first);
}

/// (e^r - 1 - r) / r^2, for |r| up to ln(2) / 2.
template <class T>
HWY_INLINE Pack<T> exp_series(Pack<T> r) {
  if constexpr (kIsFloat<T>)
    return polynomial(r, 0.5, 0.166666672, 0.041666463, 0.00833331142, 0.00139336602, 0.000198902562);
  else
    return polynomial(r, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326129, 0.0013888888888884583,
                      0.0001984126987484414, 2.4801587323329187e-05, 2.7557255370388127e-06, 2.7557276013511227e-07,
                      2.5105229411378484e-08, 2.0913811242218933e-09);
}

/// Leaves room for two exponents: a result that is denormal, or nearly too large, is scaled in two steps.
template <class T>
inline constexpr double kExpRounder = kRounder<T> + 2 * kExponentBias<T>;

/// e^r 2^n, where `rounded` is n + kExpRounder.
template <class T>
HWY_INLINE Pack<T> scaled_exp(Pack<T> r, Pack<T> rounded) {
  const auto both = bits_of(rounded), half = hn::ShiftRight<1>(both);
  return (mul_add(r * r, exp_series(r), r) + 1) * power_of_two<T>(half) * power_of_two<T>(hn::Sub(both, half));
}

template <class T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
  // Where no lane is near overflow or underflow, adding to the exponent gives the same bits in fewer steps.
  if (HWY_LIKELY(all(abs(x) < (kIsFloat<T> ? 86 : 707)))) {
    const Pack<T> rounded = mul_add(x, std::numbers::log2e, kRounder<T>), n = rounded - kRounder<T>;
    const Pack<T> r = mul_add(n, -kLn2<T>.low, mul_add(n, -kLn2<T>.high, x));
    const auto power = hn::ShiftLeft<kMantissaBits<T>>(bits_of(rounded));
    return from_bits<T>(hn::Add(bits_of(mul_add(r * r, exp_series(r), r) + 1), power));
  }
  // Underflow is slow on x86, so lanes that vanish take no part.
  const auto vanishes = x < (kIsFloat<T> ? -104 : -746);
  x = at_most(zero_if(vanishes, x), kIsFloat<T> ? 89 : 710);
  const Pack<T> rounded = mul_add(x, std::numbers::log2e, kExpRounder<T>), n = rounded - kExpRounder<T>;
  return zero_if(vanishes, scaled_exp(mul_add(n, -kLn2<T>.low, mul_add(n, -kLn2<T>.high, x)), rounded));
}

template <class T>
HWY_INLINE Pack<T> exp2(Pack<T> x) {
  const auto vanishes = x < (kIsFloat<T> ? -151 : -1076);
  x = at_most(zero_if(vanishes, x), kExponentBias<T> + 1);
  const Pack<T> rounded = x + kExpRounder<T>, fraction = x - (rounded - kExpRounder<T>);
  return zero_if(vanishes, scaled_exp(mul_add(fraction, kLn2<T>.high, fraction * kLn2<T>.low), rounded));
}

template <class T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
  // Half of the result is computed, so that its scale cannot overflow.
  constexpr double kHalvingRounder = kRounder<T> + kExponentBias<T> - 1;
  const Pack<T> limited = at_most(at_least(x, -40), kIsFloat<T> ? 89 : 710);
  const Pack<T> rounded = mul_add(limited, std::numbers::log2e, kHalvingRounder), n = rounded - kHalvingRounder;
  const Pack<T> high = mul_add(n, -kLn2<T>.high, limited), low = n * -kLn2<T>.low, r = high + low;
  const Pack<T> scale = power_of_two<T>(bits_of(rounded));
  const Pack<T> half = mul_add(scale, mul_add(r * r, exp_series(r), low), mul_add(scale, high, scale - 0.5));
  return select(abs(x) < 0x1p-60, x, half + half);
}

/// x = mantissa * 2^exponent, with the mantissa from sqrt(1/2) up to sqrt(2).
template <class T>
struct Factored {
  Pack<T> mantissa, exponent;
};

template <class T>
HWY_INLINE Factored<T> factored(Pack<T> x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  using Raw = typename Pack<T>::Raw;
  // The forms without a mask read an undefined vector, of which GCC 12 warns.
  Pack<T> mantissa = 0, exponent = 0;
  if constexpr (kIsFloat<T>) {
    mantissa = Raw{_mm512_maskz_getmant_ps(0xffff, x.raw.raw, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero)};
    exponent = Raw{_mm512_maskz_getexp_ps(0xffff, x.raw.raw)};
  } else {
    mantissa = Raw{_mm512_maskz_getmant_pd(0xff, x.raw.raw, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero)};
    exponent = Raw{_mm512_maskz_getexp_pd(0xff, x.raw.raw)};
  }
  const auto large = mantissa >= std::numbers::sqrt2;
  return {select(large, mantissa * 0.5, mantissa), select(large, exponent + 1, exponent)};
#else
  constexpr double kWhole = kRounder<T> / 1.5;
  Pack<T> offset = kWhole + kExponentBias<T>;
  if (const auto denormal = x < std::numeric_limits<T>::min(); HWY_UNLIKELY(any(denormal))) {
    x = select(denormal, x * kWhole, x);
    offset = offset + zero_unless(denormal, kMantissaBits<T>);
  }
  const auto lowest = bits_of(Pack<T>(std::numbers::sqrt2 / 2));
  const auto bits = hn::Add(bits_of(x), hn::Sub(bits_of(Pack<T>(1)), lowest));
  const auto biased = hn::ShiftRight<kMantissaBits<T>>(bits);
  const Pack<T> exponent = from_bits<T>(hn::Or(biased, bits_of(Pack<T>(kWhole)))) - offset;
  return {from_bits<T>(hn::Add(hn::AndNot(bits_of(Pack<T>(-std::numeric_limits<double>::infinity())), bits), lowest)),
          exponent};
#endif
}

/// log(1 + f) - f + small, where 1 + f is a mantissa.
template <class T>
HWY_INLINE Pack<T> log_tail(Pack<T> f, Pack<T> small) {
  if constexpr (kIsFloat<T>) {
    // Short chains side by side, since the processor would wait on one long one.
    const Pack<T> square = f * f;
    const Pack<T> low =
        mul_add(polynomial(f, 0.20000717, -0.166678086), square, polynomial(f, 0.333333313, -0.24999997));
    const Pack<T> high = mul_add(polynomial(f, 0.116857193, -0.114814773, 0.0697307065), square,
                                 polynomial(f, 0.142490089, -0.124254867));
    return mul_add(square * f, mul_add(high, square * square, low), mul_add(square, -0.5, small));
  } else {
    // log(1 + f) = 2 atanh(s)
    const Pack<T> s = f / (f + 2), z = s * s, half_square = f * f * 0.5;
    const Pack<T> series =
        polynomial(z, 0.3333333333333335, 0.19999999999949725, 0.14285714313000714, 0.11111105565280363,
                   0.09091444716878758, 0.07665855673336498, 0.07308288210822193);
    return mul_add(s, mul_add(z + z, series, half_square), -half_square) + small;
  }
}

/// `value` where `x` is finite and above zero, and the logarithm's limit elsewhere.
template <class T>
HWY_INLINE Pack<T> within_log_domain(Pack<T> x, Pack<T> value) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto ordinary = x > 0 && x < kInfinity;
  if (HWY_LIKELY(all(ordinary))) return value;
  return select(ordinary, value, select(x == 0, -kInfinity, select(x < 0, NAN, x)));
}

template <class T>
HWY_INLINE Pack<T> log(Pack<T> x) {
  const auto [mantissa, exponent] = factored(x);
  const Pack<T> f = mantissa - 1;
  return within_log_domain(x, mul_add(exponent, kLn2<T>.high, f + log_tail(f, exponent * kLn2<T>.low)));
}

template <class T>
HWY_INLINE Pack<T> log1p(Pack<T> x) {
  const Pack<T> sum = x + 1;
  const auto [mantissa, exponent] = factored(sum);
  const Pack<T> f = mantissa - 1, tail = log_tail(f, mul_add(exponent, kLn2<T>.low, (x - (sum - 1)) / sum));
  return select(sum == 1, x, within_log_domain(sum, mul_add(exponent, kLn2<T>.high, f + tail)));
}

/// The logarithm in the base in which e and 2 have these logarithms.
template <class T>
HWY_INLINE Pack<T> log_in_base(Pack<T> x, Split<T> of_e, Split<T> of_two) {
  const auto [mantissa, exponent] = factored(x);
  const Pack<T> head = mantissa - 1, tail = log_tail<T>(head, 0);
  const Pack<T> small = mul_add(tail, of_e.high, mul_add(head, of_e.low, exponent * of_two.low));
  return within_log_domain(x, mul_add(exponent, of_two.high, mul_add(head, of_e.high, small)));
}

template <class T>
HWY_INLINE Pack<T> log2(Pack<T> x) {
  return log_in_base<T>(x, {std::numbers::log2e, 2.0355273740931033e-17}, {1, 0});
}

template <class T>
HWY_INLINE Pack<T> log10(Pack<T> x) {
  return log_in_base<T>(x, {std::numbers::log10e, 1.098319650216765e-17},
                        {0.3010299956639812, -2.8037281277851704e-18});
}

/// An angle as `high + low`, within pi / 4 of zero, and a number of quarter turns that stands in the low bits of
/// `turns`.
template <class T>
struct ReducedAngle {
  Pack<T> high, low, turns;

  PULLBACK_SIMD typename Pack<T>::Mask is_odd() const {
    return sign_bit(from_bits<T>(hn::ShiftLeft<8 * sizeof(T) - 1>(bits_of(turns))));
  }
};

/// Three terms of pi / 2 are too few beyond this.
template <class T>
inline constexpr double kLargestAngle = kIsFloat<T> ? 3e4 : 1e9;

template <class T>
HWY_INLINE ReducedAngle<T> reduce_angle(Pack<T> x) {
  constexpr double kSecond = static_cast<T>(kHalfPi<T>.low);
  constexpr double kThird = kIsFloat<T> ? kHalfPi<T>.low - kSecond : -1.4973849048591698e-33;
  const Pack<T> turns = mul_add(x, 2 / std::numbers::pi, kRounder<T>), n = turns - kRounder<T>;
  const Pack<T> exact = mul_add(n, -kHalfPi<T>.high, x), second = n * kSecond, high = exact - second;
  return {high, ((exact - high) - second) + mul_add(n, -kThird, mul_add(n, -kSecond, second)), turns};
}

/// Replaces the lanes of `value` whose angle was too large to reduce.
template <class T>
HWY_INLINE Pack<T> with_large_angles(T (*function)(T), Pack<T> x, Pack<T> value) {
  const auto large = abs(x) > kLargestAngle<T>;
  return HWY_UNLIKELY(any(large)) ? select(large, each_lane(function, x), value) : value;
}

template <class T>
HWY_INLINE Pack<T> sine_of(ReducedAngle<T> angle) {
  const Pack<T> r = angle.high, z = r * r;
  Pack<T> odd = 0, even = 0;
  if constexpr (kIsFloat<T>) {
    odd = polynomial(z, -0.166666672, 0.00833333191, -0.000198400361, 2.7243409e-06);
    even = polynomial(z, -0.5, 0.0416666642, -0.0013888278, 2.45425636e-05);
  } else {
    odd = polynomial(z, -0.16666666666666666, 0.008333333333333331, -0.00019841269841264534, 2.7557319218930736e-06,
                     -2.5052106092079693e-08, 1.6058509605642e-10, -7.585413158756367e-13);
    even = polynomial(z, -0.5, 0.041666666666666664, -0.001388888888888723, 2.480158729851767e-05,
                      -2.755731714444461e-07, 2.0876120020701785e-09, -1.1380761312687717e-11);
  }
  const Pack<T> value =
      select(angle.is_odd(), mul_add(z, even, -(r * angle.low)) + 1, mul_add(r * z, odd, angle.low) + r);
  const auto half_turns = hn::ShiftLeft<8 * sizeof(T) - 1>(hn::ShiftRight<1>(bits_of(angle.turns)));
  return from_bits<T>(hn::Xor(bits_of(value), half_turns));
}

template <class T>
HWY_INLINE Pack<T> sin(Pack<T> x) {
  return with_large_angles<T>(std::sin, x, select(x == 0, x, sine_of(reduce_angle(x))));
}

template <class T>
HWY_INLINE Pack<T> cos(Pack<T> x) {
  ReducedAngle<T> angle = reduce_angle(x);
  angle.turns = angle.turns + 1;
  return with_large_angles<T>(std::cos, x, sine_of(angle));
}

template <class T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
  const Pack<T> a = at_most(abs(x), 20), z = a * a;
  Pack<T> series = 0;
  if constexpr (kIsFloat<T>)
    series = polynomial(z, -0.333333284, 0.133327693, -0.0538509078, 0.0209971797, -0.00609671418);
  else
    series = polynomial(z, -0.3333333333333333, 0.13333333333333042, -0.05396825396789699, 0.021869488519008305,
                        -0.008863235103240878, 0.0035921217511549622, -0.0014557754120478055, 0.0005896606577757043,
                        -0.0002375906496055562, 9.257116129556769e-05, -3.12011014257974e-05, 6.485163482793113e-06);
  // e^2a is far from overflow and underflow, so one scaling does.
  constexpr double kBiasedRounder = kRounder<T> + kExponentBias<T>;
  const Pack<T> rounded = mul_add(a, 2 * std::numbers::log2e, kBiasedRounder), n = rounded - kBiasedRounder;
  const Pack<T> r = mul_add(n, -kLn2<T>.low, mul_add(n, -kLn2<T>.high, a + a));
  const Pack<T> scale = power_of_two<T>(bits_of(rounded));
  const Pack<T> far = 1 - 2 / mul_add(mul_add(r * r, exp_series(r), r), scale, scale + 1);
  return copy_sign(select(a < 0.625, mul_add(a * z, series, a), far), x);
}

#else

#define PULLBACK_FROM_LIBM(name)       \
  template <class T>                   \
  HWY_INLINE Pack<T> name(Pack<T> x) { \
    return each_lane<T>(std::name, x); \
  }
PULLBACK_FROM_LIBM(exp)
PULLBACK_FROM_LIBM(exp2)
PULLBACK_FROM_LIBM(expm1)
PULLBACK_FROM_LIBM(log)
PULLBACK_FROM_LIBM(log1p)
PULLBACK_FROM_LIBM(log2)
PULLBACK_FROM_LIBM(log10)
PULLBACK_FROM_LIBM(sin)
PULLBACK_FROM_LIBM(cos)
PULLBACK_FROM_LIBM(tanh)
#undef PULLBACK_FROM_LIBM

#endif

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
