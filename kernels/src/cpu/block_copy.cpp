#include "cpu/block_copy.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/block_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Shuffles are cheap within 128 bits, so a vector is transposed as squares of that side.
template <class T>
constexpr int64_t kSide = 16 / sizeof(T);

template <class T>
void copy_elements(T* to, const T* from, CopyAxis z, CopyAxis x, CopyAxis y) {
  if (y.size < 8 && x.size > y.size) std::swap(x, y);
  for (int64_t k = 0; k < z.size; ++k) {
    for (int64_t i = 0; i < x.size; ++i) {
      T* target = to + k * z.to + i * x.to;
      const T* source = from + k * z.from + i * x.from;
#pragma GCC unroll 4
      for (int64_t j = 0; j < y.size; ++j) target[j * y.to] = source[j * y.from];
    }
  }
}

// Here and below, a ragged end is covered by a whole vector that overlaps the one before it.
template <class D, class T>
void copy_runs(D d, T* to, const T* from, CopyAxis z, CopyAxis x, int64_t length) {
  const int64_t lanes = hn::Lanes(d), last = length - lanes;
  if constexpr (hn::MaxLanes(D()) > kSide<T>)
    if (last < 0) return copy_runs(hn::Half<D>(), to, from, z, x, length);
  if (z.size > 1 && std::abs(z.from) < std::abs(x.from)) std::swap(z, x);
  for (int64_t k = 0; k < z.size; ++k) {
    for (int64_t i = 0; i < x.size; ++i) {
      T* target = to + k * z.to + i * x.to;
      const T* source = from + k * z.from + i * x.from;
      for (int64_t j = 0; j < last; j += lanes) hn::StoreU(hn::LoadU(d, source + j), d, target + j);
      hn::StoreU(hn::LoadU(d, source + last), d, target + last);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

template <class D, class T>
HWY_INLINE hn::Vec<D> load_squares(D d, const T* from, int64_t square_stride) {
  if constexpr (hn::MaxLanes(D()) == kSide<T>) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, from + square_stride), hn::LoadU(half, from));
  }
}

/// Reads `kSide` elements from each of a vector's worth of rows, and writes `kSide` rows of one vector.
template <class D, class T>
HWY_INLINE void transpose_squares(D d, T* to, int64_t to_stride, const T* from, int64_t from_stride) {
  const int64_t square_stride = kSide<T> * from_stride;
  const auto r0 = load_squares(d, from, square_stride), r1 = load_squares(d, from + from_stride, square_stride);
  if constexpr (kSide<T> == 2) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, to + to_stride);
  } else {
    const auto r2 = load_squares(d, from + 2 * from_stride, square_stride);
    const auto r3 = load_squares(d, from + 3 * from_stride, square_stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2), high02 = hn::InterleaveUpper(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3), high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
  }
}

/// The source is contiguous along `x`, and the target along `y`.
template <class D, class T>
void transpose(D d, T* to, const T* from, CopyAxis z, CopyAxis x, CopyAxis y) {
  const int64_t lanes = hn::Lanes(d), last_x = x.size - kSide<T>, last_y = y.size - lanes;
  // The side whose rows lie further apart is walked as a few long streams.
  if (std::abs(y.from) > std::abs(x.to)) {
    for (int64_t row = 0; row < y.size; row += lanes) {
      const int64_t j = std::min(row, last_y);
      for (int64_t k = 0; k < z.size; ++k) {
        T* target = to + k * z.to + j;
        const T* source = from + k * z.from + j * y.from;
        for (int64_t i = 0; i < last_x; i += kSide<T>)
          transpose_squares(d, target + i * x.to, x.to, source + i, y.from);
        transpose_squares(d, target + last_x * x.to, x.to, source + last_x, y.from);
      }
    }
  } else {
    for (int64_t column = 0; column < x.size; column += kSide<T>) {
      const int64_t i = std::min(column, last_x);
      for (int64_t k = 0; k < z.size; ++k) {
        T* target = to + k * z.to + i * x.to;
        const T* source = from + k * z.from + i;
        for (int64_t j = 0; j < last_y; j += lanes) transpose_squares(d, target + j, x.to, source + j * y.from, y.from);
        transpose_squares(d, target + last_y, x.to, source + last_y * y.from, y.from);
      }
    }
  }
}

#endif

template <class T>
void copy_three_axes(T* to, const T* from, const CopyAxis* axes) {
  const CopyAxis z = axes[0], x = axes[1], y = axes[2];
  if (y.to == 1 && y.from == 1 && y.size >= kSide<T>) return copy_runs(hn::ScalableTag<T>(), to, from, z, x, y.size);
#if HWY_TARGET != HWY_SCALAR
  if (y.to == 1 && x.from == 1 && x.size >= kSide<T> && y.size >= kSide<T>) {
    // Wider vectors would read more rows at once than a cache set has ways.
    if (y.size >= 2 * kSide<T>) return transpose(hn::CappedTag<T, 2 * kSide<T>>(), to, from, z, x, y);
    return transpose(hn::CappedTag<T, kSide<T>>(), to, from, z, x, y);
  }
#endif
  copy_elements(to, from, z, x, y);
}

void copy_floats(float* to, const float* from, const CopyAxis* axes) { copy_three_axes(to, from, axes); }
void copy_doubles(double* to, const double* from, const CopyAxis* axes) { copy_three_axes(to, from, axes); }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(copy_floats);
HWY_EXPORT(copy_doubles);

template <class T>
void copy_sorted(T* to, const T* from, const CopyAxis* axes, size_t count) {
  if (count > 3) {
    for (int64_t i = 0; i < axes->size; ++i) copy_sorted(to + i * axes->to, from + i * axes->from, axes + 1, count - 1);
  } else if constexpr (std::is_same_v<T, float>) {
    HWY_DYNAMIC_DISPATCH(copy_floats)(to, from, axes);
  } else {
    HWY_DYNAMIC_DISPATCH(copy_doubles)(to, from, axes);
  }
}

}  // namespace

template <class T>
void copy_block(T* to, const T* from, ArrayRef<CopyAxis> axes) {
  // Three unit axes lead, for a copy that has fewer of its own.
  CopyAxis all[3 + kMostCopyAxes] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}};
  CopyAxis* const sorted = all + 3;
  size_t count = 0;
  for (CopyAxis axis : axes) {
    if (axis.size <= 0) return;
    if (axis.size == 1) continue;
    if (axis.from < 0) {
      to += (axis.size - 1) * axis.to;
      from += (axis.size - 1) * axis.from;
      axis = {axis.size, -axis.to, -axis.from};
    }
    size_t place = count++;
    for (; place > 0 && std::abs(sorted[place - 1].to) < std::abs(axis.to); --place) sorted[place] = sorted[place - 1];
    sorted[place] = axis;
  }

  CopyAxis* end = sorted;
  for (size_t i = 0; i < count; ++i) {
    const CopyAxis axis = sorted[i];
    if (end != sorted && end[-1].to == axis.size * axis.to && end[-1].from == axis.size * axis.from)
      end[-1] = {end[-1].size * axis.size, axis.to, axis.from};
    else
      *end++ = axis;
  }
  // The source's contiguous axis goes next to the target's.
  for (CopyAxis* axis = sorted; axis + 2 < end; ++axis)
    if (axis->from == 1) std::swap(axis[0], axis[1]);

  const CopyAxis* first = std::min(sorted, end - 3);
  copy_sorted(to, from, first, end - first);
}

template void copy_block(float*, const float*, ArrayRef<CopyAxis>);
template void copy_block(double*, const double*, ArrayRef<CopyAxis>);

}  // namespace pullback::kernels
#endif
