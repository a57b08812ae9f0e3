#pragma once

#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "pullback/core/dtype.h"

#pragma GCC visibility push(default)
namespace pullback {

/// A number passed to an op: a bool, a 64-bit integer or a double.
class Scalar {
 public:
  constexpr Scalar() : Scalar(0) {}
  constexpr Scalar(bool value) : integer_(value), type_(kBool) {}
  template <class T>
  requires std::is_integral_v<T>
  constexpr Scalar(T value) : integer_(static_cast<int64_t>(value)), type_(kLong) {}
  template <class T>
  requires std::is_floating_point_v<T> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), type_(kDouble) {}
  // A pointer, such as a string literal, would otherwise pass for a bool.
  Scalar(const void*) = delete;

  /// `kBool`, `kLong` or `kDouble`.
  constexpr ScalarType type() const { return type_; }
  constexpr bool isFloatingPoint() const { return type_ == kDouble; }
  constexpr bool isBoolean() const { return type_ == kBool; }
  constexpr bool isIntegral(bool include_bool) const { return isIntegralType(type_, include_bool); }

  /// Whether converting to `type` stays within its range. Negative integers may wrap into an unsigned type.
  bool fits(ScalarType type) const;
  /// Throws unless `fits(type)`.
  void check_fits(ScalarType type) const;

  /// The value as a `T`, without a check of its range.
  template <class T>
  constexpr T unchecked() const {
    return isFloatingPoint() ? static_cast<T>(real_) : static_cast<T>(integer_);
  }
  /// The value as a `T`. Throws if it is out of range.
  template <class T>
  T to() const {
    if constexpr (!std::is_same_v<T, double>) check_fits(kDtypeOf<T> == ScalarType::Undefined ? kLong : kDtypeOf<T>);
    return unchecked<T>();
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
    return isFloatingPoint() || other.isFloatingPoint() ? toDouble() == other.toDouble() : integer_ == other.integer_;
  }
  constexpr Scalar operator-() const {
    return isFloatingPoint() ? Scalar(-real_) : Scalar(0 - static_cast<uint64_t>(integer_));
  }

 private:
  union {
    int64_t integer_;
    double real_;
  };
  ScalarType type_;
};

std::ostream& operator<<(std::ostream& stream, const Scalar& value);

}  // namespace pullback
#pragma GCC visibility pop
