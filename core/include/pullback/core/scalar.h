#pragma once

#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "pullback/core/dtype.h"

#pragma GCC visibility push(default)
namespace pullback {

/// A number passed to an op: a bool, a 64-bit integer, a double, or a complex number of two doubles.
class Scalar {
 public:
  constexpr Scalar() : Scalar(0) {}
  constexpr Scalar(bool value) : integer_(value), type_(kBool) {}
  // An unscoped enum would otherwise pass for a bool.
  template <class T>
  requires std::is_integral_v<T> ||(std::is_enum_v<T>&& std::is_convertible_v<T, int64_t>)constexpr Scalar(T value)
      : integer_(static_cast<int64_t>(value)), type_(kLong) {}
  template <class T>
  requires std::is_floating_point_v<T> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), type_(kDouble) {}
  template <ComplexNumber T>
  constexpr Scalar(const T& value) : real_(value.real()), imag_(value.imag()), type_(kComplexDouble) {}
  // A pointer, such as a string literal, would otherwise pass for a bool.
  Scalar(const void*) = delete;

  static constexpr Scalar from_parts(double real, double imag) {
    Scalar number(real);
    number.imag_ = imag, number.type_ = kComplexDouble;
    return number;
  }

  /// `kBool`, `kLong`, `kDouble` or `kComplexDouble`.
  constexpr ScalarType type() const { return type_; }
  constexpr bool isFloatingPoint() const { return type_ == kDouble; }
  constexpr bool isComplex() const { return type_ == kComplexDouble; }
  constexpr bool isBoolean() const { return type_ == kBool; }
  constexpr bool isIntegral(bool include_bool) const { return isIntegralType(type_, include_bool); }

  constexpr Scalar real() const { return isComplex() ? Scalar(real_) : *this; }
  constexpr double imag() const { return imag_; }
  constexpr Scalar conj() const { return isComplex() ? from_parts(real_, -imag_) : *this; }

  /// Whether converting to `type` stays within its range. Negative integers may wrap into an unsigned type. No
  /// real type but bool holds an imaginary part.
  bool fits(ScalarType type) const;
  /// Throws unless `fits(type)`.
  void check_fits(ScalarType type) const;

  /// The same value, real if `type` is. Throws unless it fits. `Undefined` stands for int64.
  Scalar within(ScalarType type) const;

  /// The value as a `T`, without a check of its range. A real `T` takes no complex number.
  template <class T>
  constexpr T unchecked() const {
    if constexpr (ComplexNumber<T>) {
      return T(real().template unchecked<typename T::value_type>(), static_cast<typename T::value_type>(imag_));
    } else {
      if (isFloatingPoint()) return static_cast<T>(real_);
      if (isComplex()) throw_not_real();
      return static_cast<T>(integer_);
    }
  }
  /// The value as a `T`. Throws if it is out of range.
  template <class T>
  T to() const {
    return within(kDtypeOf<T>).template unchecked<T>();
  }
  constexpr double toDouble() const { return unchecked<double>(); }
  constexpr bool toBool() const { return unchecked<bool>(); }
  float toFloat() const { return to<float>(); }
  Half toHalf() const { return to<Half>(); }
  BFloat16 toBFloat16() const { return to<BFloat16>(); }
  int64_t toLong() const { return to<int64_t>(); }
  int toInt() const { return to<int>(); }
  int16_t toShort() const { return to<int16_t>(); }
  int8_t toChar() const { return to<int8_t>(); }
  uint8_t toByte() const { return to<uint8_t>(); }

  constexpr bool equal(const Scalar& other) const {
    if (isIntegral(true) && other.isIntegral(true)) return integer_ == other.integer_;
    return real().toDouble() == other.real().toDouble() && imag_ == other.imag_;
  }
  constexpr Scalar operator-() const {
    if (isComplex()) return from_parts(-real_, -imag_);
    return isFloatingPoint() ? Scalar(-real_) : Scalar(0 - static_cast<uint64_t>(integer_));
  }

 private:
  [[noreturn, gnu::cold]] void throw_not_real() const;

  union {
    int64_t integer_;
    double real_;
  };
  double imag_ = 0;
  ScalarType type_;
};

std::ostream& operator<<(std::ostream& stream, const Scalar& value);

}  // namespace pullback
#pragma GCC visibility pop
