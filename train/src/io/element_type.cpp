#include "io/element_type.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

namespace pullback::serialize::detail {
namespace {

using enum ElementType::Encoding;
constexpr ScalarType kNoDtype = ScalarType::Undefined;

constexpr ElementType kTypes[] = {
    {"torch.float32", "torch.FloatStorage", "f4", "F32", 4, kFloat},
    {"torch.float64", "torch.DoubleStorage", "f8", "F64", 8, kDouble},
    {"torch.float16", "torch.HalfStorage", "f2", "F16", 2, kHalf},
    {"torch.bfloat16", "torch.BFloat16Storage", "", "BF16", 2, kBFloat16},
    {"torch.int64", "torch.LongStorage", "i8", "I64", 8, kLong},
    {"torch.int32", "torch.IntStorage", "i4", "I32", 4, kInt},
    {"torch.int16", "torch.ShortStorage", "i2", "I16", 2, kShort},
    {"torch.int8", "torch.CharStorage", "i1", "I8", 1, kChar},
    {"torch.uint8", "torch.ByteStorage", "u1", "U8", 1, kByte},
    {"torch.bool", "torch.BoolStorage", "b1", "BOOL", 1, kBool},
    {"torch.uint16", "torch.UInt16Storage", "u2", "U16", 2, kUInt16},
    {"torch.complex64", "torch.ComplexFloatStorage", "c8", "C64", 8, kComplexFloat},
    {"torch.complex128", "torch.ComplexDoubleStorage", "c16", "C128", 16, kComplexDouble},
    {"", "torch.storage.UntypedStorage", "", "", 1, kByte},
    {"torch.uint32", "torch.UInt32Storage", "u4", "U32", 4, kLong, Unsigned},
    {"torch.uint64", "torch.UInt64Storage", "u8", "U64", 8, kLong, Unsigned},
    {"torch.float8_e4m3fn", "torch.Float8_e4m3fnStorage", "", "F8_E4M3", 1, kFloat, E4M3},
    {"torch.float8_e5m2", "torch.Float8_e5m2Storage", "", "F8_E5M2", 1, kFloat, E5M2},
    {"torch.float8_e4m3fnuz", "torch.Float8_e4m3fnuzStorage", "", "F8_E4M3FNUZ", 1, kFloat, E4M3Fnuz},
    {"torch.float8_e5m2fnuz", "torch.Float8_e5m2fnuzStorage", "", "F8_E5M2FNUZ", 1, kFloat, E5M2Fnuz},
    {"torch.float8_e8m0fnu", "torch.Float8_e8m0fnuStorage", "", "F8_E8M0", 1, kFloat, E8M0},
    // Their widths are needed to step over them in PyTorch's older formats.
    {"torch.qint8", "torch.QInt8Storage", "", "", 1, kNoDtype},
    {"torch.quint8", "torch.QUInt8Storage", "", "", 1, kNoDtype},
    {"torch.qint32", "torch.QInt32Storage", "", "", 4, kNoDtype},
    {"torch.quint4x2", "torch.QUInt4x2Storage", "", "", 1, kNoDtype},
    {"torch.quint2x4", "torch.QUInt2x4Storage", "", "", 1, kNoDtype},
};

float float8_value(ElementType::Encoding encoding, int bits) {
  if (encoding == E8M0) return bits == 0xff ? NAN : std::ldexp(1.0F, bits - 127);
  const bool has_one_zero = encoding == E4M3Fnuz || encoding == E5M2Fnuz;
  const int digits = encoding == E4M3 || encoding == E4M3Fnuz ? 3 : 2, bias = (digits == 3 ? 7 : 15) + has_one_zero;
  const int magnitude = bits & 0x7f, exponent = magnitude >> digits, fraction = magnitude & ((1 << digits) - 1);
  if (has_one_zero ? bits == 0x80 : magnitude > (encoding == E4M3 ? 0x7e : 0x7c)) return NAN;
  const int significand = exponent == 0 ? fraction : fraction | 1 << digits;
  const float value = encoding == E5M2 && magnitude == 0x7c
                          ? INFINITY
                          : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - digits);
  return bits & 0x80 ? -value : value;
}

}  // namespace

const ElementType* element_type(std::string_view ElementType::*format, std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, format);
  return name.empty() || found == std::end(kTypes) ? nullptr : found;
}

const ElementType& element_type(ScalarType dtype) { return *std::ranges::find(kTypes, dtype, &ElementType::dtype); }

const ElementType* storage_element_type(std::string_view name) {
  if (!name.starts_with("torch.cuda.")) return element_type(&ElementType::storage, name);
  return element_type(&ElementType::storage, std::string("torch").append(name.substr(name.rfind('.'))));
}

void widen(const ElementType& type, uint8_t* elements, size_t count) {
  const uint8_t* narrow = elements + count * (elementSize(type.dtype) - type.width);
  if (type.dtype == kBool) {
    for (size_t i = 0; i < count; ++i) elements[i] = elements[i] != 0;
  } else if (type.encoding == Unsigned && type.width == sizeof(uint32_t)) {
    for (size_t i = 0; i < count; ++i) {
      uint64_t value = 0;
      std::memcpy(&value, narrow + i * sizeof(uint32_t), sizeof(uint32_t));
      std::memcpy(elements + i * sizeof value, &value, sizeof value);
    }
  } else if (type.encoding != Plain && type.encoding != Unsigned) {
    float values[256];
    for (int bits = 0; bits < 256; ++bits) values[bits] = float8_value(type.encoding, bits);
    for (size_t i = 0; i < count; ++i) std::memcpy(elements + i * sizeof(float), &values[narrow[i]], sizeof(float));
  }
}

}  // namespace pullback::serialize::detail
