// The vectorised core of copies from a transposed layout.

#include <cstdint>
#include <cstring>

#include "cpu/elementwise/tile.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/transpose.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE void transpose_square(Plane to, Plane from) {
  const hn::FixedTag<uint32_t, 4> tag;
  const auto* source = reinterpret_cast<const uint32_t*>(from.data);
  const int64_t step = from.column_bytes / 4;
  const auto a = hn::LoadU(tag, source), b = hn::LoadU(tag, source + step);
  const auto c = hn::LoadU(tag, source + 2 * step), d = hn::LoadU(tag, source + 3 * step);
  const auto low_ac = hn::InterleaveLower(tag, a, c), high_ac = hn::InterleaveUpper(tag, a, c);
  const auto low_bd = hn::InterleaveLower(tag, b, d), high_bd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, to.row<uint32_t>(0));
  hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, to.row<uint32_t>(1));
  hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, to.row<uint32_t>(2));
  hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, to.row<uint32_t>(3));
}

#else

HWY_INLINE void transpose_square(Plane to, Plane from) {
  for (int64_t i = 0; i < 16; ++i) std::memcpy(to.from(i / 4, i % 4).data, from.from(i / 4, i % 4).data, 4);
}

#endif

void transpose_each_square(Plane to, Plane from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += 4)
    for (int64_t column = 0; column < columns; column += 4)
      transpose_square(to.from(row, column), from.from(row, column));
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(transpose_each_square);

void transpose_squares(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  PULLBACK_FOR_TARGET(transpose_each_square)(to, from, rows, columns);
}

}  // namespace pullback::kernels
#endif
