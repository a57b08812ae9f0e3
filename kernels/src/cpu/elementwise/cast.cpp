// Conversions between dtypes. Each dtype converts to and from float32, float64 and int64, and any other pair goes
// through one of those. The pairs that training leans on are vectorised.

#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/cast.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>

#include "cpu/elementwise/converted.h"
#include "cpu/elementwise/tile.h"
#include "cpu/simd/simd.h"
#include "pullback/core/internal/visit_dtype.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Ints = hn::RebindToSigned<Floats>;
using Doubles = hn::ScalableTag<double>;

template <class Tag, class Stored>
HWY_INLINE auto load_as(const void* from, int64_t index) {
  return hn::LoadU(hn::Rebind<Stored, Tag>(), static_cast<const Stored*>(from) + index);
}

template <class Tag, class Stored, class V>
HWY_INLINE void store_demoted(V value, void* to, int64_t index) {
  const hn::Rebind<Stored, Tag> tag;
  hn::StoreU(hn::DemoteTo(tag, value), tag, static_cast<Stored*>(to) + index);
}

// Highway's own conversion truncates.
HWY_INLINE hn::Vec<Ints> rounded_to_bfloat16(hn::Vec<Floats> x) {
  const auto bits = hn::BitCast(Words(), x), odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(Words(), 0x7fff)));
  return hn::BitCast(Ints(), hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(x)), hn::Set(Words(), 0x7fc0), rounded));
}

int64_t to_float(float* to, const void* from, ScalarType dtype, int64_t count) {
  const auto lanes = static_cast<int64_t>(dtype == kDouble ? hn::Lanes(Doubles()) : hn::Lanes(Floats()));
  const int64_t whole = count & -lanes;
  int64_t i = 0;
  if (dtype == kBool || dtype == kByte)
    for (; i < whole; i += lanes)
      hn::StoreU(hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), load_as<Floats, uint8_t>(from, i))), Floats(), to + i);
  else if (dtype == kInt)
    for (; i < whole; i += lanes)
      hn::StoreU(hn::ConvertTo(Floats(), load_as<Floats, int32_t>(from, i)), Floats(), to + i);
  else if (dtype == kHalf)
    for (; i < whole; i += lanes)
      hn::StoreU(hn::PromoteTo(Floats(), load_as<Floats, hwy::float16_t>(from, i)), Floats(), to + i);
  else if (dtype == kBFloat16)
    for (; i < whole; i += lanes)
      hn::StoreU(hn::PromoteTo(Floats(), load_as<Floats, hwy::bfloat16_t>(from, i)), Floats(), to + i);
  else if (dtype == kDouble)
    for (; i < whole; i += lanes) store_demoted<Doubles, float>(load_as<Doubles, double>(from, i), to, i);
  return i;
}

int64_t from_float(void* to, ScalarType dtype, const float* from, int64_t count) {
  const auto lanes = static_cast<int64_t>(dtype == kDouble ? hn::Lanes(Doubles()) : hn::Lanes(Floats()));
  const int64_t whole = count & -lanes;
  int64_t i = 0;
  if (dtype == kBool)
    for (; i < whole; i += lanes) {
      const auto zero = hn::RebindMask(Ints(), hn::Eq(hn::LoadU(Floats(), from + i), hn::Zero(Floats())));
      store_demoted<Floats, uint8_t>(hn::IfThenZeroElse(zero, hn::Set(Ints(), 1)), to, i);
    }
  else if (dtype == kHalf)
    for (; i < whole; i += lanes) store_demoted<Floats, hwy::float16_t>(hn::LoadU(Floats(), from + i), to, i);
  else if (dtype == kBFloat16)
    for (; i < whole; i += lanes)
      store_demoted<Floats, uint16_t>(rounded_to_bfloat16(hn::LoadU(Floats(), from + i)), to, i);
  else if (dtype == kDouble)
    for (; i < whole; i += lanes)
      hn::StoreU(hn::PromoteTo(Doubles(), load_as<Doubles, float>(from, i)), Doubles(), static_cast<double*>(to) + i);
  return i;
}

// For the pairs that Highway 1.0 cannot convert. Compilers vectorise a block of fixed length.
template <class To, class From>
HWY_NOINLINE int64_t cast_blocks(void* __restrict to, const void* __restrict from, int64_t count) {
  constexpr int64_t kBlock = 64;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    const From* given = static_cast<const From*>(from) + i;
    To* const block = static_cast<To*>(to) + i;
    for (int64_t j = 0; j < kBlock; ++j) block[j] = converted<To>(given[j]);
  }
  return i;
}

// Only AVX-512 converts floats to int64, but most fit in int32.
int64_t floats_to_long(int64_t* to, const float* from, int64_t count) {
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Floats()));
  const hn::Half<Ints> half;
  const hn::ScalableTag<int64_t> longs;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto x = hn::LoadU(Floats(), from + i);
    if (!hn::AllTrue(Floats(), hn::Lt(hn::Abs(x), hn::Set(Floats(), 0x1p31f)))) break;
    const auto whole = hn::ConvertTo(Ints(), x);
    hn::StoreU(hn::PromoteTo(longs, hn::LowerHalf(half, whole)), longs, to + i);
    hn::StoreU(hn::PromoteTo(longs, hn::UpperHalf(half, whole)), longs, to + i + kLanes / 2);
  }
  return i + cast_blocks<int64_t, float>(to + i, from + i, count - i);
}

template <class Other>
int64_t cast_with_long(void* to, const void* from, bool to_long, int64_t count) {
  return to_long ? cast_blocks<int64_t, Other>(to, from, count) : cast_blocks<Other, int64_t>(to, from, count);
}

// Returns how many elements it has converted.
int64_t cast_vectors(void* to, ScalarType to_dtype, const void* from, ScalarType from_dtype, int64_t count) {
  if (to_dtype == kLong || from_dtype == kLong) {
    const bool to_long = to_dtype == kLong;
    switch (to_long ? from_dtype : to_dtype) {
      case kFloat:
        return to_long ? floats_to_long(static_cast<int64_t*>(to), static_cast<const float*>(from), count)
                       : cast_blocks<float, int64_t>(to, from, count);
      case kDouble:
        return cast_with_long<double>(to, from, to_long, count);
      case kInt:
        return cast_with_long<int32_t>(to, from, to_long, count);
      case kShort:
        return cast_with_long<int16_t>(to, from, to_long, count);
      case kChar:
        return cast_with_long<int8_t>(to, from, to_long, count);
      case kByte:
        return cast_with_long<uint8_t>(to, from, to_long, count);
      case kBool:
        return to_long ? cast_blocks<int64_t, uint8_t>(to, from, count) : cast_blocks<bool, int64_t>(to, from, count);
      default:
        return 0;
    }
  }
  if (to_dtype == kBool && from_dtype == kDouble) return cast_blocks<bool, double>(to, from, count);
  if (to_dtype == kDouble && (from_dtype == kBool || from_dtype == kByte))
    return cast_blocks<double, uint8_t>(to, from, count);
  if (to_dtype == kFloat && from_dtype == kShort) return cast_blocks<float, int16_t>(to, from, count);
  if (to_dtype == kFloat && from_dtype == kChar) return cast_blocks<float, int8_t>(to, from, count);
  if (to_dtype == kFloat) return to_float(static_cast<float*>(to), from, from_dtype, count);
  return from_dtype == kFloat ? from_float(to, to_dtype, static_cast<const float*>(from), count) : 0;
}

#else

int64_t cast_vectors(void*, ScalarType, const void*, ScalarType, int64_t) { return 0; }

#endif

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(cast_vectors);

template <class To, class From>
void cast_each(void* to, const void* from, int64_t first, int64_t last) {
#pragma GCC unroll 4
  for (int64_t i = first; i < last; ++i) static_cast<To*>(to)[i] = converted<To>(static_cast<const From*>(from)[i]);
}

bool is_hub(ScalarType dtype) { return dtype == kFloat || dtype == kDouble || dtype == kLong; }

[[gnu::noinline]] void cast_through_hub(char* to, ScalarType to_dtype, const char* from, ScalarType from_dtype,
                                        int64_t count) {
  const bool fits_float = isFloatingType(to_dtype) || isFloatingType(from_dtype);
  const ScalarType hub = fits_float ? kFloat : kLong;
  BlockBuffer buffer;
  for (int64_t first = 0; first < count; first += kBlockElements) {
    const int64_t length = std::min(kBlockElements, count - first);
    cast_run(buffer.bytes, hub, from + first * elementSize(from_dtype), from_dtype, length);
    cast_run(to + first * elementSize(to_dtype), to_dtype, buffer.bytes, hub, length);
  }
}

}  // namespace

void cast_run(void* to, ScalarType to_dtype, const void* from, ScalarType from_dtype, int64_t count) {
  if (!is_hub(to_dtype) && !is_hub(from_dtype))
    return cast_through_hub(static_cast<char*>(to), to_dtype, static_cast<const char*>(from), from_dtype, count);
  const int64_t done = count < 8 ? 0 : PULLBACK_FOR_TARGET(cast_vectors)(to, to_dtype, from, from_dtype, count);
  if (done == count) return;
  const bool into_hub = is_hub(to_dtype);
  visit_among<float, double, int64_t>(into_hub ? to_dtype : from_dtype, [&]<class Hub> {
    visit_dtype(into_hub ? from_dtype : to_dtype, [&]<class Other> {
      (into_hub ? cast_each<Hub, Other> : cast_each<Other, Hub>)(to, from, done, count);
    });
  });
}

void write_number(void* to, ScalarType dtype, const Scalar& value) {
  visit_dtype(dtype, [&]<class T> {
    const T element =
        value.isFloatingPoint() ? converted<T>(value.toDouble()) : converted<T>(value.unchecked<int64_t>());
    std::memcpy(to, &element, sizeof element);
  });
}

}  // namespace pullback::kernels
#endif
