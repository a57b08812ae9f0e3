// Lets one algorithm run, in vectors, along a row or down a bundle of columns. Include it after <hwy/foreach_target.h>.
//
//     const auto total = line.sum([&](auto at) PULLBACK_EACH { return at.load(x); });
//     line.each([&](auto at) PULLBACK_EACH { at.store(at.load(x) / total[at], y); });
#if defined(PULLBACK_CPU_LINE_PACKS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_LINE_PACKS_H
#undef PULLBACK_CPU_LINE_PACKS_H
#else
#define PULLBACK_CPU_LINE_PACKS_H
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "cpu/reduce/lines.h"
#include "cpu/simd/simd.h"

/// Follows the parameters of a lambda that works on packs.
#define PULLBACK_EACH HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE::simd {

template <class T>
inline constexpr int64_t kPackLanes = Pack<T>::kLanes;
inline constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Where a pack is: `offset` into the tensor, and `column` into its row. Unless `kWhole`, it has `count` lanes.
template <class T, bool kWhole>
struct Cursor {
  int64_t offset;
  int64_t column;
  size_t count;

  HWY_INLINE Pack<T> load(const T* tensor) const { return load_at(tensor + offset); }
  HWY_INLINE Pack<T> load_column(const T* row) const { return load_at(row + column); }
  HWY_INLINE void store(Pack<T> value, T* tensor) const { store_at(value, tensor + offset); }
  HWY_INLINE void store_column(Pack<T> value, T* row) const { store_at(value, row + column); }
  /// `value`, with `filler` in the lanes past the end.
  HWY_INLINE Pack<T> padded(Pack<T> value, Pack<T> filler) const {
    return kWhole ? value : select({hn::FirstN(typename Pack<T>::Tag(), count)}, value, filler);
  }

 private:
  HWY_INLINE Pack<T> load_at(const T* from) const { return kWhole ? Pack<T>::load(from) : Pack<T>::load(from, count); }
  HWY_INLINE void store_at(Pack<T> value, T* to) const { kWhole ? value.store(to) : value.store(to, count); }
};

/// Visits columns `[first, last)` of the row that starts at `offset`.
template <class T, class Body>
HWY_INLINE void for_each_pack(int64_t offset, int64_t first, int64_t last, Body body) {
  for (; first + kPackLanes<T> <= last; first += kPackLanes<T>) body(Cursor<T, true>{offset + first, first, 0});
  if (first < last) body(Cursor<T, false>{offset + first, first, static_cast<size_t>(last - first)});
}

template <class T>
struct Row {
  /// One number for the row.
  struct Value {
    T number;

    template <class At>
    HWY_INLINE Pack<T> operator[](At) const {
      return hn::Set(typename Pack<T>::Tag(), number);
    }
  };

  int64_t line, offset, length;

  /// From and to arrays that have an element for each line.
  HWY_INLINE Value read(const T* per_line) const { return {per_line[line]}; }
  HWY_INLINE void write(Value value, T* per_line) const { per_line[line] = value.number; }
  HWY_INLINE Value first(const T* tensor) const { return {tensor[offset]}; }

  /// A value made of other values.
  template <class Formula>
  HWY_INLINE Value derive(Formula formula) const {
    return {hn::GetLane(formula(Cursor<T, true>{}).raw)};
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for_each_pack<T>(offset, 0, length, body);
  }

  template <class Term>
  HWY_INLINE Value sum(Term term) const {
    constexpr int64_t kLanes = kPackLanes<T>, kBlock = 64 * kLanes;
    double total = 0;
    for (int64_t i = 0; i < length;) {
      const int64_t end = std::min(length, i + kBlock);
      Pack<T> even = 0, odd = 0;
      for (; i + 2 * kLanes <= end; i += 2 * kLanes) even = even + term(whole(i)), odd = odd + term(whole(i + kLanes));
      for_each_pack<T>(offset, i, end, [&](auto at) PULLBACK_EACH { even = even + at.padded(term(at), 0); });
      total += hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), (even + odd).raw));
      i = end;
    }
    return {static_cast<T>(total)};
  }

  /// Passes over NaNs.
  HWY_INLINE Value max(const T* tensor) const {
    constexpr int64_t kLanes = kPackLanes<T>;
    Pack<T> even = kMinusInfinity, odd = even;
    int64_t i = 0;
    for (; i + 2 * kLanes <= length; i += 2 * kLanes)
      even = at_least(even, whole(i).load(tensor)), odd = at_least(odd, whole(i + kLanes).load(tensor));
    for_each_pack<T>(offset, i, length,
                     [&](auto at) PULLBACK_EACH { even = at_least(even, at.padded(at.load(tensor), odd)); });
    return {hn::GetLane(hn::MaxOfLanes(typename Pack<T>::Tag(), at_least(even, odd).raw))};
  }

 private:
  HWY_INLINE Cursor<T, true> whole(int64_t column) const { return {offset + column, column, 0}; }
};

/// Has the members of `Row`, and gives a number for each column.
template <class T>
struct Columns {
  struct Value {
    alignas(64) T numbers[Bundle::kMaxColumns];

    template <class At>
    HWY_INLINE Pack<T> operator[](At at) const {
      return Pack<T>::load(numbers + at.column);
    }
    template <class At>
    HWY_INLINE void set(At at, Pack<T> value) {
      value.store(numbers + at.column);
    }
  };

  int64_t line, offset, count, length, stride;

  HWY_INLINE Value read(const T* per_line) const {
    return derive([&](auto at) PULLBACK_EACH { return at.load_column(per_line + line); });
  }
  HWY_INLINE void write(const Value& value, T* per_line) const { std::copy_n(value.numbers, count, per_line + line); }
  HWY_INLINE Value first(const T* tensor) const {
    return derive([&](auto at) PULLBACK_EACH { return at.load(tensor); });
  }

  template <class Formula>
  HWY_INLINE Value derive(Formula formula) const {
    Value value;
    for_each_pack<T>(offset, 0, count, [&](auto at) PULLBACK_EACH { value.set(at, formula(at)); });
    return value;
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (int64_t row = 0; row < length; ++row) for_each_pack<T>(offset + row * stride, 0, count, body);
  }

  /// Sums a few rows at a time in registers, and adds those sums with Kahan's compensation.
  template <class Term>
  HWY_INLINE Value sum(Term term) const {
    constexpr int64_t kRows = 8;
    Value total = constant(0), lost = constant(0);
    for (int64_t row = 0; row < length; row += kRows)
      for_each_pack<T>(offset + row * stride, 0, count, [&](auto at) PULLBACK_EACH {
        Pack<T> part = lost[at];
        for (int64_t left = std::min(kRows, length - row); left > 0; --left, at.offset += stride)
          part = part + term(at);
        const Pack<T> before = total[at], after = before + part;
        total.set(at, after), lost.set(at, zero_unless(is_finite(after), part - (after - before)));
      });
    return total;
  }

  HWY_INLINE Value max(const T* tensor) const {
    Value peak = constant(kMinusInfinity);
    each([&](auto at) PULLBACK_EACH { peak.set(at, at_least(peak[at], at.load(tensor))); });
    return peak;
  }

 private:
  HWY_INLINE Value constant(double number) const {
    return derive([&](auto) PULLBACK_EACH { return Pack<T>(number); });
  }
};

/// Calls `body` with each `Row` of the bundle, or once with its `Columns`.
template <class T, class Body>
HWY_INLINE void for_each_line(const Bundle& bundle, Body body) {
  if (bundle.stride != 1)
    return body(Columns<T>{bundle.line, bundle.offset, bundle.count, bundle.length, bundle.stride});
  for (int64_t i = 0; i < bundle.count; ++i)
    body(Row<T>{bundle.line + i, bundle.offset + i * bundle.length, bundle.length});
}

}  // namespace pullback::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
