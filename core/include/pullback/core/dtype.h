#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#include "pullback/core/half.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The type of a tensor's elements.
enum class ScalarType : int8_t {
  Byte,
  Char,
  Short,
  Int,
  Long,
  Half,
  Float,
  Double,
  Bool,
  BFloat16,
  UInt16,
  ComplexFloat,
  ComplexDouble,
  Undefined
};
using Dtype = ScalarType;

inline constexpr ScalarType kBool = ScalarType::Bool;
inline constexpr ScalarType kByte = ScalarType::Byte, kUInt8 = kByte, kU8 = kByte;
inline constexpr ScalarType kUInt16 = ScalarType::UInt16, kU16 = kUInt16;
inline constexpr ScalarType kChar = ScalarType::Char, kInt8 = kChar, kI8 = kChar;
inline constexpr ScalarType kShort = ScalarType::Short, kInt16 = kShort, kI16 = kShort;
inline constexpr ScalarType kInt = ScalarType::Int, kInt32 = kInt, kI32 = kInt;
inline constexpr ScalarType kLong = ScalarType::Long, kInt64 = kLong, kI64 = kLong;
inline constexpr ScalarType kHalf = ScalarType::Half, kFloat16 = kHalf, kF16 = kHalf;
inline constexpr ScalarType kBFloat16 = ScalarType::BFloat16;
inline constexpr ScalarType kFloat = ScalarType::Float, kFloat32 = kFloat, kF32 = kFloat;
inline constexpr ScalarType kDouble = ScalarType::Double, kFloat64 = kDouble, kF64 = kDouble;
inline constexpr ScalarType kComplexFloat = ScalarType::ComplexFloat, kComplexDouble = ScalarType::ComplexDouble;

constexpr size_t elementSize(ScalarType type) {
  constexpr uint8_t kSizes[] = {1, 1, 2, 4, 8, 2, 4, 8, 1, 2, 2, 8, 16, 0};
  return kSizes[static_cast<int>(type)];
}
constexpr bool isReducedFloatingType(ScalarType type) { return type == kHalf || type == kBFloat16; }
constexpr bool isFloatingType(ScalarType type) {
  return type == kFloat || type == kDouble || isReducedFloatingType(type);
}
constexpr bool isComplexType(ScalarType type) { return type == kComplexFloat || type == kComplexDouble; }
/// Floating or complex: what can have a gradient.
constexpr bool isDifferentiableType(ScalarType type) { return isFloatingType(type) || isComplexType(type); }
/// The type of a complex type's parts. Any other stays as it is.
constexpr ScalarType toRealValueType(ScalarType type) {
  return type == kComplexFloat ? kFloat : type == kComplexDouble ? kDouble : type;
}
/// The narrowest complex type that holds a floating one.
constexpr ScalarType toComplexType(ScalarType type) {
  return toRealValueType(type) == kDouble ? kComplexDouble : kComplexFloat;
}
constexpr bool isIntegralType(ScalarType type, bool include_bool) {
  return type == kBool ? include_bool : !isDifferentiableType(type) && type != ScalarType::Undefined;
}
constexpr bool isSignedType(ScalarType type) { return type != kBool && type != kByte && type != kUInt16; }

/// The smallest type of the wider category that holds both.
ScalarType promoteTypes(ScalarType a, ScalarType b);
/// False where the cast would fall a category: complex to real, floating to integral, or anything else to bool.
constexpr bool canCast(ScalarType from, ScalarType to) {
  return isComplexType(to) ||
         (!isComplexType(from) && !(isFloatingType(from) && !isFloatingType(to)) && !(from != kBool && to == kBool));
}

/// libtorch's name, such as `Float`.
const char* toString(ScalarType type);
/// The name that messages use, such as `float32`.
const char* dtype_name(ScalarType type);
std::ostream& operator<<(std::ostream& stream, ScalarType type);

/// `std::complex`, or any type like it. Asking for its members keeps `<complex>` out of these headers.
template <class T>
concept ComplexNumber = std::is_floating_point_v<typename T::value_type> &&
                            sizeof(T) == 2 * sizeof(typename T::value_type) &&
                        requires(const T& z) {
  T(z.real(), z.imag());
};

/// The dtype whose elements are `T`s, or `Undefined`.
template <class T>
inline constexpr ScalarType kDtypeOf = std::is_same_v<T, bool>                          ? kBool
                                       : std::is_same_v<T, float>                       ? kFloat
                                       : std::is_same_v<T, double>                      ? kDouble
                                       : std::is_same_v<T, Half>                        ? kHalf
                                       : std::is_same_v<T, BFloat16>                    ? kBFloat16
                                       : std::is_same_v<T, uint8_t>                     ? kByte
                                       : std::is_same_v<T, uint16_t>                    ? kUInt16
                                       : ComplexNumber<T> && sizeof(T) == 8             ? kComplexFloat
                                       : ComplexNumber<T> && sizeof(T) == 16            ? kComplexDouble
                                       : !std::is_integral_v<T> || !std::is_signed_v<T> ? ScalarType::Undefined
                                       : sizeof(T) == 1                                 ? kChar
                                       : sizeof(T) == 2                                 ? kShort
                                       : sizeof(T) == 4                                 ? kInt
                                                                                        : kLong;

/// What `Tensor::dtype()` returns: a `ScalarType` with libtorch's accessors.
class TypeMeta {
 public:
  constexpr TypeMeta() = default;
  constexpr explicit TypeMeta(ScalarType type) : type_(type) {}
  template <class T>
  static constexpr TypeMeta Make() {
    static_assert(kDtypeOf<T> != ScalarType::Undefined, "no dtype has elements of this type");
    return TypeMeta(kDtypeOf<T>);
  }
  static constexpr TypeMeta fromScalarType(ScalarType type) { return TypeMeta(type); }

  template <class T>
  constexpr bool Match() const {
    return type_ == Make<T>().type_;
  }
  constexpr bool isScalarType(ScalarType type) const { return type_ == type; }
  constexpr operator ScalarType() const { return type_; }
  constexpr ScalarType toScalarType() const { return type_; }
  constexpr size_t itemsize() const { return elementSize(type_); }
  /// The C++ type's name, such as `float`.
  std::string_view name() const;

 private:
  ScalarType type_ = ScalarType::Undefined;
};
std::ostream& operator<<(std::ostream& stream, TypeMeta type);

constexpr ScalarType typeMetaToScalarType(TypeMeta type) { return type; }
constexpr TypeMeta scalarTypeToTypeMeta(ScalarType type) { return TypeMeta(type); }

/// The floating type of new tensors, for the whole process. It starts as float32.
void set_default_dtype(ScalarType type);
ScalarType get_default_dtype_as_scalartype();
inline TypeMeta get_default_dtype() { return TypeMeta(get_default_dtype_as_scalartype()); }
inline TypeMeta get_default_complex_dtype() { return TypeMeta(toComplexType(get_default_dtype_as_scalartype())); }

}  // namespace pullback
#pragma GCC visibility pop
