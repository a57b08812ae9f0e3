#pragma once

/// \file
/// What a kernel needs of its element type: its dtype, the wider types to compute in, and arithmetic on 16 bits.

#include <bit>
#include <complex>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>

#include "pullback/core/device.h"
#include "pullback/core/dtype.h"

namespace pullback {
namespace detail {

template <class T>
concept ReducedFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// The operands whose result has 16 bits too. With a float or a double, the built-in operators give that type.
template <class A, class B>
concept StaysReduced = (ReducedFloat<A> && (std::is_same_v<A, B> || std::is_integral_v<B>)) ||
                       (std::is_integral_v<A> && ReducedFloat<B>);

template <class T, int kDigits, int kMaxExponent>
struct ReducedFloatLimits {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false;
  static constexpr bool is_bounded = true, is_modulo = false, has_infinity = true, has_quiet_NaN = true;
  static constexpr int radix = 2, digits = kDigits, digits10 = (kDigits - 1) * 3 / 10, max_digits10 = digits10 + 2;
  static constexpr int max_exponent = kMaxExponent, min_exponent = 3 - kMaxExponent;

  static constexpr T denorm_min() { return from_bits(1); }
  static constexpr T min() { return from_bits(kFirstNormal); }
  static constexpr T max() { return from_bits(kInfinity - 1); }
  static constexpr T lowest() { return -static_cast<float>(max()); }
  static constexpr T epsilon() { return 1.0F / kFirstNormal; }
  static constexpr T round_error() { return 0.5F; }
  static constexpr T infinity() { return from_bits(kInfinity); }
  static constexpr T quiet_NaN() { return from_bits(kInfinity + kFirstNormal / 2); }

 private:
  static constexpr int kFirstNormal = 1 << (kDigits - 1), kInfinity = 0x8000 - kFirstNormal;
  static constexpr T from_bits(int bits) { return std::bit_cast<T>(static_cast<uint16_t>(bits)); }
};

}  // namespace detail

#define PULLBACK_REDUCED_OPERATOR(op)                                                 \
  template <class A, class B>                                                         \
  requires detail::StaysReduced<A, B>                                                 \
  constexpr std::conditional_t<detail::ReducedFloat<A>, A, B> operator op(A a, B b) { \
    return static_cast<float>(a) op static_cast<float>(b);                            \
  }                                                                                   \
  template <detail::ReducedFloat T>                                                   \
  constexpr T& operator op##=(T& a, std::type_identity_t<T> b) {                      \
    return a = a op b;                                                                \
  }
PULLBACK_REDUCED_OPERATOR(+)
PULLBACK_REDUCED_OPERATOR(-)
PULLBACK_REDUCED_OPERATOR(*)
PULLBACK_REDUCED_OPERATOR(/)
#undef PULLBACK_REDUCED_OPERATOR

template <detail::ReducedFloat T>
constexpr T operator-(T a) {
  return -static_cast<float>(a);
}

namespace impl {

template <ScalarType kType>
struct ScalarTypeToCPPType {
  using type = std::tuple_element_t<static_cast<size_t>(kType),
                                    std::tuple<uint8_t, int8_t, int16_t, int32_t, int64_t, Half, float, double, bool,
                                               BFloat16, uint16_t, std::complex<float>, std::complex<double>>>;
  static_assert(kDtypeOf<type> == kType);
};
template <ScalarType kType>
using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<kType>::type;

}  // namespace impl

template <class T>
struct CppTypeToScalarType : std::integral_constant<ScalarType, TypeMeta::Make<T>().toScalarType()> {};

/// The type for one op's arithmetic: float32 in place of 16 bits.
constexpr ScalarType toOpMathType(ScalarType type) { return isReducedFloatingType(type) ? kFloat : type; }
template <class T>
using opmath_type = std::conditional_t<detail::ReducedFloat<T>, float, T>;

/// The type for a long sum: also int64 for integers and, on the CPU, float64 for float32.
constexpr ScalarType toAccumulateType(ScalarType type, bool is_cuda) {
  if (type == kComplexFloat && !is_cuda) return kComplexDouble;
  return isIntegralType(type, false) ? kLong : type == kFloat && !is_cuda ? kDouble : toOpMathType(type);
}
constexpr ScalarType toAccumulateType(ScalarType type, DeviceType device) {
  return toAccumulateType(type, device != kCPU);
}
template <class T, bool kIsCuda>
using acc_type = impl::ScalarTypeToCPPTypeT<toAccumulateType(kDtypeOf<T>, kIsCuda)>;
template <class T, DeviceType kDevice>
using acc_type_device = acc_type<T, kDevice != kCPU>;

}  // namespace pullback

template <>
struct std::numeric_limits<pullback::Half> : pullback::detail::ReducedFloatLimits<pullback::Half, 11, 16> {};
template <>
struct std::numeric_limits<pullback::BFloat16> : pullback::detail::ReducedFloatLimits<pullback::BFloat16, 8, 128> {};
