#include "pullback/core/scalar.h"

#include <cmath>
#include <limits>
#include <ostream>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/visit_dtype.h"

namespace pullback {

bool Scalar::fits(ScalarType type) const {
  if (isComplexType(type)) return real().fits(toRealValueType(type)) && Scalar(imag_).fits(toRealValueType(type));
  if (isComplex()) return type == kBool || (imag_ == 0 && real().fits(type));
  if (type == kBool || type == kDouble) return true;
  if (isFloatingType(type)) {
    const double largest = type == kFloat ? std::numeric_limits<float>::max() : type == kHalf ? 65504 : 0x1.fep127;
    return !std::isfinite(toDouble()) || std::abs(toDouble()) <= largest;
  }
  return visit_among<int64_t, int32_t, int16_t, int8_t, uint16_t, uint8_t>(type, [&]<class T> {
    constexpr int64_t kLowest = std::numeric_limits<T>::lowest(), kHighest = std::numeric_limits<T>::max();
    if (isFloatingPoint()) return real_ >= static_cast<double>(kLowest) && real_ < static_cast<double>(kHighest) + 1;
    return integer_ >= (std::is_signed_v<T> ? kLowest : -kHighest) && integer_ <= kHighest;
  });
}

void Scalar::check_fits(ScalarType type) const {
  PULLBACK_CHECK(fits(type), ValueError, "the number {} does not fit in {}.", *this, type);
}

Scalar Scalar::within(ScalarType type) const {
  check_fits(type == ScalarType::Undefined ? kLong : type);
  return !isComplex() || isComplexType(type) ? *this : type == kBool ? Scalar(!equal(0)) : real();
}

void Scalar::throw_not_real() const { fail<TypeError>("a real number is needed here, not the complex {}.", *this); }

std::string describe(const Scalar& value) {
  if (value.isComplex()) return message("{}{:+}i", value.real().toDouble(), value.imag());
  if (value.isBoolean()) return message("{}", value.toBool());
  return value.isFloatingPoint() ? message("{}", value.toDouble()) : message("{}", value.unchecked<int64_t>());
}

std::ostream& operator<<(std::ostream& stream, const Scalar& value) {
  if (value.isComplex()) return stream << '(' << value.real() << ',' << value.imag() << ')';
  return value.isFloatingPoint() ? stream << value.toDouble() : stream << describe(value);
}

}  // namespace pullback
