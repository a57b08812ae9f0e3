#include "cpu/gemm/block_copy.h"
#include "cpu/simd/simd_choice.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/block_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/widen.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::load_widened;

// Shuffles are cheap within 128 bits, so a vector is transposed as squares of that side.
template <class T>
constexpr int64_t kSide = 16 / sizeof(T);

template <class T, class From>
void copy_elements(T* to, const From* from, CopyAxis z, CopyAxis x, CopyAxis y) {
  if (y.size < 8 && x.size > y.size) std::swap(x, y);
  for (int64_t k = 0; k < z.size; ++k) {
    for (int64_t i = 0; i < x.size; ++i) {
      T* target = to + k * z.to + i * x.to;
      const From* source = from + k * z.from + i * x.from;
#pragma GCC unroll 4
      for (int64_t j = 0; j < y.size; ++j) target[j * y.to] = source[j * y.from];
    }
  }
}

/// Runs of two vectors, the second at `last`. A few of `z` go together, so that neither side is met a line at a time.
template <class D, class T, class From>
HWY_NOINLINE void copy_short_runs(D d, T* to, const From* from, CopyAxis z, CopyAxis x, int64_t last) {
  const int64_t together = std::abs(z.to) < std::abs(x.to) ? 8 : 1;
  const CopyAxis inner = together > 1 ? z : x;
  for (int64_t k = 0; k < z.size; k += together) {
    const int64_t lines = together > 1 ? x.size : 1, count = together > 1 ? std::min(together, z.size - k) : x.size;
    for (int64_t i = 0; i < lines; ++i) {
      T* target = to + k * z.to + i * x.to;
      const From* source = from + k * z.from + i * x.from;
      for (int64_t left = count; left > 0; --left, target += inner.to, source += inner.from) {
        const auto first = load_widened(d, source), second = load_widened(d, source + last);
        hn::StoreU(first, d, target);
        hn::StoreU(second, d, target + last);
      }
    }
  }
}

// Here and below, a ragged end is covered by a whole vector that overlaps the one before it.
template <class D, class T, class From>
void copy_runs(D d, T* to, const From* from, CopyAxis z, CopyAxis x, int64_t length) {
  const int64_t lanes = hn::Lanes(d), last = length - lanes;
  if constexpr (hn::MaxLanes(D()) > kSide<T>)
    if (last < 0) return copy_runs(hn::Half<D>(), to, from, z, x, length);
  if (z.size > 1 && std::abs(z.from) < std::abs(x.from)) std::swap(z, x);
  if (last <= lanes) return copy_short_runs(d, to, from, z, x, last);
  for (int64_t k = 0; k < z.size; ++k) {
    for (int64_t i = 0; i < x.size; ++i) {
      T* target = to + k * z.to + i * x.to;
      const From* source = from + k * z.from + i * x.from;
      for (int64_t j = 0; j < last; j += lanes) hn::StoreU(load_widened(d, source + j), d, target + j);
      hn::StoreU(load_widened(d, source + last), d, target + last);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

template <class D, class From>
HWY_INLINE hn::Vec<D> load_halves(D d, const From* from, int64_t half_stride) {
  if constexpr (hn::MaxLanes(D()) == kSide<hn::TFromD<D>>) {
    return load_widened(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_widened(half, from + half_stride), load_widened(half, from));
  }
}

/// Transposes each 128-bit square of `kSide` vectors, and writes them as rows.
template <class D, class T>
HWY_INLINE void store_squares(D d, T* to, int64_t to_stride, const hn::Vec<D>* rows) {
  if constexpr (kSide<T> == 2) {
    hn::StoreU(hn::InterleaveLower(d, rows[0], rows[1]), d, to);
    hn::StoreU(hn::InterleaveUpper(d, rows[0], rows[1]), d, to + to_stride);
  } else {
    const auto low02 = hn::InterleaveLower(d, rows[0], rows[2]), high02 = hn::InterleaveUpper(d, rows[0], rows[2]);
    const auto low13 = hn::InterleaveLower(d, rows[1], rows[3]), high13 = hn::InterleaveUpper(d, rows[1], rows[3]);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
  }
}

/// How many elements one step reads from each row. Vectors of four squares take whole cache lines: they read more rows
/// at once than a cache set has ways, so a line would not last until the next step.
template <class D>
constexpr int64_t kStepWidth = hn::MaxLanes(D()) == 4 * kSide<hn::TFromD<D>> ? hn::MaxLanes(D()) : kSide<hn::TFromD<D>>;

/// Reads `kStepWidth` elements from each of a vector's worth of rows, and writes that many rows of one vector.
template <class D, class T, class From>
HWY_INLINE void transpose_squares(D d, T* to, int64_t to_stride, const From* from, int64_t from_stride) {
  constexpr int64_t kWidth = kStepWidth<D>, kHalf = hn::MaxLanes(D()) / 2;
  hn::Vec<D> rows[kWidth];
  if constexpr (kWidth == kSide<T>) {
#pragma GCC unroll 4
    for (int i = 0; i < kWidth; ++i) rows[i] = load_halves(d, from + i * from_stride, kHalf * from_stride);
    store_squares(d, to, to_stride, rows);
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i, from += from_stride) {
      rows[i] = load_halves(d, from, kHalf * from_stride);
      rows[i + kHalf] = load_halves(d, from + kHalf, kHalf * from_stride);
    }
#pragma GCC unroll 2
    for (int half = 0; half < kWidth; half += kHalf) {
#pragma GCC unroll 4
      for (int i = half; i < half + kSide<T>; ++i) {
        const auto first = rows[i], second = rows[i + kSide<T>];
        rows[i] = hn::OddEvenBlocks(hn::SwapAdjacentBlocks(second), first);
        rows[i + kSide<T>] = hn::OddEvenBlocks(second, hn::SwapAdjacentBlocks(first));
      }
      store_squares(d, to + half * to_stride, to_stride, rows + half);
      store_squares(d, to + (half + kSide<T>)*to_stride, to_stride, rows + half + kSide<T>);
    }
  }
}

/// The source is contiguous along `x`, and the target along `y`.
template <class D, class T, class From>
HWY_NOINLINE void transpose(D d, T* to, const From* from, CopyAxis z, CopyAxis x, CopyAxis y) {
  // The side whose rows lie further apart is walked as a few long streams, unless the target's rows are few.
  const bool along_x = std::abs(y.from) > std::abs(x.to) || (x.size >= 32 && x.size <= 64);
  const CopyAxis along = along_x ? x : y, across = along_x ? y : x;
  const int64_t lanes = hn::Lanes(d), width = along_x ? kStepWidth<D> : lanes, height = along_x ? lanes : kStepWidth<D>;
  const int64_t steps = along.size / width, overlap = -along.size & (width - 1);
  for (int64_t start = 0; start < across.size; start += height) {
    const int64_t i = std::min(start, across.size - height);
    for (int64_t k = 0; k < z.size; ++k) {
      T* target = to + k * z.to + i * across.to;
      const From* source = from + k * z.from + i * across.from;
      if (overlap > 0)
        transpose_squares(d, target + (along.size - width) * along.to, x.to, source + (along.size - width) * along.from,
                          y.from);
      for (int64_t left = steps; left > 0; --left, target += width * along.to, source += width * along.from)
        transpose_squares(d, target, x.to, source, y.from);
    }
  }
}

#endif

template <class T, class From>
void copy_three_axes(T* to, const From* from, const CopyAxis* axes) {
  const CopyAxis z = axes[0], x = axes[1], y = axes[2];
  if (y.to == 1 && y.from == 1 && y.size >= kSide<T>) return copy_runs(hn::ScalableTag<T>(), to, from, z, x, y.size);
#if HWY_TARGET != HWY_SCALAR
  if (y.to == 1 && x.from == 1 && x.size >= kSide<T> && y.size >= kSide<T>) {
    constexpr int64_t kLine = 4 * kSide<T>;
    // A ragged end is done twice over, which must not undo the gain.
    const auto fills_lines = [](int64_t size) { return size >= kLine && (-size & (kLine - 1)) * 3 <= size; };
    if constexpr (hn::MaxLanes(hn::ScalableTag<T>()) == kLine)
      if (fills_lines(x.size) && fills_lines(y.size)) return transpose(hn::ScalableTag<T>(), to, from, z, x, y);
    if (y.size >= 2 * kSide<T>) return transpose(hn::CappedTag<T, 2 * kSide<T>>(), to, from, z, x, y);
    return transpose(hn::CappedTag<T, kSide<T>>(), to, from, z, x, y);
  }
#endif
  copy_elements(to, from, z, x, y);
}

constexpr auto kCopies = std::make_tuple(copy_three_axes<float, float>, copy_three_axes<double, double>,
                                         copy_three_axes<float, Half>, copy_three_axes<float, BFloat16>);

auto* block_copies() { return &kCopies; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(block_copies);

template <class T, class From>
void copy_sorted(T* to, const From* from, const CopyAxis* axes, size_t count) {
  if (count > 3) {
    for (int64_t i = 0; i < axes->size; ++i) copy_sorted(to + i * axes->to, from + i * axes->from, axes + 1, count - 1);
  } else {
    std::get<void (*)(T*, const From*, const CopyAxis*)> (*PULLBACK_FOR_TARGET(block_copies)())(to, from, axes);
  }
}

}  // namespace

template <class T, class From>
void copy_block(T* to, const From* from, ArrayRef<CopyAxis> axes) {
  // Three unit axes lead, for a copy that has fewer of its own.
  CopyAxis all[3 + kMaxCopyAxes] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}};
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
template void copy_block(float*, const Half*, ArrayRef<CopyAxis>);
template void copy_block(float*, const BFloat16*, ArrayRef<CopyAxis>);

}  // namespace pullback::kernels
#endif
