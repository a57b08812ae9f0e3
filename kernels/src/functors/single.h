#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "functors/portable.h"
#include "functors/special_functions.h"

namespace pullback::kernels {

/// One float, double or int64 with the vocabulary of `simd::Pack`, so that a functor is written once for both. A
/// literal takes the element's type, and integer arithmetic wraps around and never traps. `kFused` says that the
/// processor multiplies and adds with one rounding.
template <class T, bool kFused = false>
struct Single {
  using Lane = T;
  static constexpr bool kIsInteger = std::is_integral_v<T>;
  using Wrapping = std::conditional_t<kIsInteger, uint64_t, T>;

  struct Mask {
    bool raw;

    friend PULLBACK_PORTABLE Mask operator&&(Mask a, Mask b) { return {a.raw && b.raw}; }
    friend PULLBACK_PORTABLE Mask operator||(Mask a, Mask b) { return {a.raw || b.raw}; }
    friend PULLBACK_PORTABLE Mask operator^(Mask a, Mask b) { return {a.raw != b.raw}; }
    friend PULLBACK_PORTABLE Mask operator!(Mask a) { return {!a.raw}; }
  };

  T raw;

  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  PULLBACK_PORTABLE Single(Number number) : raw(static_cast<T>(number)) {}

  friend PULLBACK_PORTABLE Single operator+(Single a, Single b) { return Wrapping(a.raw) + Wrapping(b.raw); }
  friend PULLBACK_PORTABLE Single operator-(Single a, Single b) { return Wrapping(a.raw) - Wrapping(b.raw); }
  friend PULLBACK_PORTABLE Single operator*(Single a, Single b) { return Wrapping(a.raw) * Wrapping(b.raw); }
  friend PULLBACK_PORTABLE Single operator-(Single a) { return -Wrapping(a.raw); }
  friend PULLBACK_PORTABLE Single operator/(Single a, Single b) {
    if (kIsInteger && (b.raw == 0 || b.raw == -1)) return a * b;
    return a.raw / b.raw;
  }
  friend PULLBACK_PORTABLE Single mul_add(Single a, Single b, Single c) {
    if constexpr (kFused && !kIsInteger)
      return std::fma(a.raw, b.raw, c.raw);
    else
      return a * b + c;
  }

  friend PULLBACK_PORTABLE Mask operator==(Single a, Single b) { return {a.raw == b.raw}; }
  friend PULLBACK_PORTABLE Mask operator!=(Single a, Single b) { return {a.raw != b.raw}; }
  friend PULLBACK_PORTABLE Mask operator<(Single a, Single b) { return {a.raw < b.raw}; }
  friend PULLBACK_PORTABLE Mask operator<=(Single a, Single b) { return {a.raw <= b.raw}; }
  friend PULLBACK_PORTABLE Mask operator>(Single a, Single b) { return {a.raw > b.raw}; }
  friend PULLBACK_PORTABLE Mask operator>=(Single a, Single b) { return {a.raw >= b.raw}; }
  friend PULLBACK_PORTABLE Mask is_nan(Single a) { return {std::isnan(a.raw)}; }
  friend PULLBACK_PORTABLE Mask is_inf(Single a) { return {std::isinf(a.raw)}; }
  friend PULLBACK_PORTABLE Mask is_finite(Single a) { return {std::isfinite(a.raw)}; }
  friend PULLBACK_PORTABLE Mask sign_bit(Single a) { return {std::signbit(a.raw)}; }

  friend PULLBACK_PORTABLE Single select(Mask mask, Single yes, Single no) { return mask.raw ? yes.raw : no.raw; }
  friend PULLBACK_PORTABLE Single zero_if(Mask mask, Single no) { return select(mask, 0, no); }
  friend PULLBACK_PORTABLE Single zero_unless(Mask mask, Single yes) { return select(mask, yes, 0); }
  friend PULLBACK_PORTABLE Single at_least(Single a, Single bound) { return select(bound > a, bound, a); }
  friend PULLBACK_PORTABLE Single at_most(Single a, Single bound) { return select(bound < a, bound, a); }

  friend PULLBACK_PORTABLE Single abs(Single a) { return kIsInteger ? select(a < 0, -a, a) : std::fabs(a.raw); }
  friend PULLBACK_PORTABLE Single floor(Single a) { return kIsInteger ? a : std::floor(a.raw); }
  friend PULLBACK_PORTABLE Single ceil(Single a) { return kIsInteger ? a : std::ceil(a.raw); }
  friend PULLBACK_PORTABLE Single trunc(Single a) { return kIsInteger ? a : std::trunc(a.raw); }
  friend PULLBACK_PORTABLE Single round_to_even(Single a) { return kIsInteger ? a : std::nearbyint(a.raw); }
  friend PULLBACK_PORTABLE Single fmod(Single a, Single b) {
    return kIsInteger ? a - a / b * b : std::fmod(a.raw, b.raw);
  }
  friend PULLBACK_PORTABLE Single pow(Single a, Single b) {
    if constexpr (kIsInteger)
      return special::integer_power(a.raw, b.raw);
    else
      return std::pow(a.raw, b.raw);
  }
  friend PULLBACK_PORTABLE Single copy_sign(Single magnitude, Single sign) {
    return std::copysign(magnitude.raw, sign.raw);
  }
  friend PULLBACK_PORTABLE Single hypot(Single a, Single b) { return std::hypot(a.raw, b.raw); }
  friend PULLBACK_PORTABLE Single atan2(Single a, Single b) { return std::atan2(a.raw, b.raw); }
  friend PULLBACK_PORTABLE Single polygamma(Single order, Single x) { return special::polygamma(order.raw, x.raw); }

#define PULLBACK_FROM(space, name) \
  friend PULLBACK_PORTABLE Single name(Single x) { return space::name(x.raw); }
  PULLBACK_FROM(std, sqrt)
  PULLBACK_FROM(std, exp)
  PULLBACK_FROM(std, exp2)
  PULLBACK_FROM(std, expm1)
  PULLBACK_FROM(std, log)
  PULLBACK_FROM(std, log2)
  PULLBACK_FROM(std, log10)
  PULLBACK_FROM(std, log1p)
  PULLBACK_FROM(std, sin)
  PULLBACK_FROM(std, cos)
  PULLBACK_FROM(std, tan)
  PULLBACK_FROM(std, asin)
  PULLBACK_FROM(std, acos)
  PULLBACK_FROM(std, atan)
  PULLBACK_FROM(std, sinh)
  PULLBACK_FROM(std, cosh)
  PULLBACK_FROM(std, tanh)
  PULLBACK_FROM(std, asinh)
  PULLBACK_FROM(std, acosh)
  PULLBACK_FROM(std, atanh)
  PULLBACK_FROM(std, erf)
  PULLBACK_FROM(std, erfc)
  PULLBACK_FROM(special, erfinv)
  PULLBACK_FROM(special, lgamma)
#undef PULLBACK_FROM
};

}  // namespace pullback::kernels
