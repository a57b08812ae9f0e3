#include "pullback/core/dtype.h"

#include <atomic>
#include <ostream>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/visit_dtype.h"

namespace pullback {
namespace {

struct Names {
  const char *libtorch, *plain, *cpp;
};

const Names& names_of(ScalarType type) {
  static constexpr Names kNames[] = {{"Byte", "uint8", "unsigned char"},
                                     {"Char", "int8", "signed char"},
                                     {"Short", "int16", "short int"},
                                     {"Int", "int32", "int"},
                                     {"Long", "int64", "long int"},
                                     {"Half", "float16", "c10::Half"},
                                     {"Float", "float32", "float"},
                                     {"Double", "float64", "double"},
                                     {"Bool", "bool", "bool"},
                                     {"BFloat16", "bfloat16", "c10::BFloat16"},
                                     {"UInt16", "uint16", "short unsigned int"},
                                     {"ComplexFloat", "complex64", "c10::complex<float>"},
                                     {"ComplexDouble", "complex128", "c10::complex<double>"},
                                     {"Undefined", "undefined", "nullptr (uninitialized)"}};
  return kNames[std::min(static_cast<uint8_t>(type), static_cast<uint8_t>(ScalarType::Undefined))];
}

constinit std::atomic<ScalarType> default_dtype{kFloat};

}  // namespace

ScalarType promoteTypes(ScalarType a, ScalarType b) {
  if (a == b || b == kBool) return a;
  if (a == kBool) return b;
  if (isComplexType(a) || isComplexType(b)) return toComplexType(promoteTypes(toRealValueType(a), toRealValueType(b)));
  if (isFloatingType(a) != isFloatingType(b)) return isFloatingType(a) ? a : b;
  if (elementSize(a) < elementSize(b)) std::swap(a, b);
  if (isFloatingType(a)) return elementSize(a) == elementSize(b) ? kFloat : a;
  const bool holds_both = elementSize(a) > elementSize(b) && (isSignedType(a) || !isSignedType(b));
  return holds_both ? a : elementSize(a) == 1 ? kShort : kInt;
}

const char* toString(ScalarType type) { return names_of(type).libtorch; }
const char* dtype_name(ScalarType type) { return names_of(type).plain; }
std::string_view TypeMeta::name() const { return names_of(type_).cpp; }
std::string describe(ScalarType type) { return dtype_name(type); }
std::string describe(TypeMeta type) { return dtype_name(type); }
std::ostream& operator<<(std::ostream& stream, ScalarType type) { return stream << toString(type); }
std::ostream& operator<<(std::ostream& stream, TypeMeta type) { return stream << type.name(); }

void set_default_dtype(ScalarType type) {
  PULLBACK_CHECK(isFloatingType(type), TypeError, "set_default_dtype takes a floating type, not {}.", type);
  default_dtype.store(type, std::memory_order_relaxed);
}

ScalarType get_default_dtype_as_scalartype() { return default_dtype.load(std::memory_order_relaxed); }

void throw_unsupported_dtype(ScalarType type) {
  fail<TypeError>("{} tensors are not supported here. Convert with .to(dtype) first.", type);
}

}  // namespace pullback
