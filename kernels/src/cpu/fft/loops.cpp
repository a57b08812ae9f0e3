// Each lane of a vector belongs to another line, so a butterfly is written as if for single numbers and needs no
// shuffle. The buffer has a row for each point: a vector of real parts, and then one of imaginary parts.

#include "cpu/fft/loops.h"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fft/loops.cpp"
#include <hwy/foreach_target.h>
// This follows it.
#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using fourier::Finishing, fourier::Lines, fourier::Stages;
using simd::Pack;

template <class T>
constexpr int64_t kLanes = Pack<T>::kLanes;
template <class T>
constexpr int64_t kRow = 2 * kLanes<T>;

template <class T>
struct Point {
  using V = Pack<T>;

  V re, im;

  PULLBACK_SIMD Point() : re(0.0), im(0.0) {}
  PULLBACK_SIMD Point(V real, V imag) : re(real), im(imag) {}

  static PULLBACK_SIMD Point everywhere(const T* pair) { return {V(pair[0]), V(pair[1])}; }
  static PULLBACK_SIMD Point load(const T* row) { return {V::load(row), V::load(row + kLanes<T>)}; }
  PULLBACK_SIMD void store(T* row) const { re.store(row), im.store(row + kLanes<T>); }
  static PULLBACK_SIMD Point load_pairs(const T* pairs) {
    typename V::Raw real, imag;
    hn::LoadInterleaved2(typename V::Tag(), pairs, real, imag);
    return {real, imag};
  }
  PULLBACK_SIMD void store_pairs(T* pairs) const { hn::StoreInterleaved2(re.raw, im.raw, typename V::Tag(), pairs); }

  PULLBACK_SIMD Point operator+(Point other) const { return {re + other.re, im + other.im}; }
  PULLBACK_SIMD Point operator-(Point other) const { return {re - other.re, im - other.im}; }
  PULLBACK_SIMD Point operator*(Point other) const {
    return {hn::NegMulAdd(im.raw, other.im.raw, (re * other.re).raw), mul_add(re, other.im, im * other.re)};
  }
  PULLBACK_SIMD Point scaled(V factor) const { return {re * factor, im * factor}; }
  PULLBACK_SIMD Point plus(Point other, V factor) const {
    return {mul_add(other.re, factor, re), mul_add(other.im, factor, im)};
  }
  PULLBACK_SIMD Point plus_i_times(Point other) const { return {re - other.im, im + other.re}; }
  PULLBACK_SIMD Point minus_i_times(Point other) const { return {re + other.im, im - other.re}; }
  PULLBACK_SIMD Point swapped_if(bool swaps) const { return swaps ? Point(im, re) : *this; }
  PULLBACK_SIMD Point conj() const { return {re, -im}; }
  PULLBACK_SIMD Point reversed() const {
    return {hn::Reverse(typename V::Tag(), re.raw), hn::Reverse(typename V::Tag(), im.raw)};
  }
};

template <class T>
HWY_INLINE void four_points(Point<T>& a, Point<T>& b, Point<T>& c, Point<T>& d) {
  const Point<T> even_sum = a + c, even_gap = a - c, odd_sum = b + d, odd_gap = b - d;
  a = even_sum + odd_sum, b = even_gap.minus_i_times(odd_gap);
  c = even_sum - odd_sum, d = even_gap.plus_i_times(odd_gap);
}

// One butterfly's points. It multiplies each output by its twiddle as it stores it.
template <class T>
struct Butterfly {
  T* first;
  int64_t distance;
  const T* twiddles;  // Null where they are all one.

  PULLBACK_SIMD Point<T> operator[](int64_t q) const { return Point<T>::load(first + q * distance); }
  PULLBACK_SIMD void put(int64_t q, Point<T> value) const {
    (q > 0 && twiddles ? value * Point<T>::everywhere(twiddles + 2 * (q - 1)) : value).store(first + q * distance);
  }
};

template <class T>
HWY_INLINE void eight_points(const Butterfly<T>& x) {
  Point<T> e0 = x[0], e1 = x[2], e2 = x[4], e3 = x[6], o0 = x[1], o1 = x[3], o2 = x[5], o3 = x[7];
  four_points(e0, e1, e2, e3), four_points(o0, o1, o2, o3);
  const Pack<T> root(std::numbers::sqrt2 / 2);
  o1 = o1.minus_i_times(o1).scaled(root), o3 = o3.plus_i_times(o3).scaled(root);
  x.put(0, e0 + o0), x.put(1, e1 + o1), x.put(2, e2.minus_i_times(o2)), x.put(3, e3 - o3);
  x.put(4, e0 - o0), x.put(5, e1 - o1), x.put(6, e2.plus_i_times(o2)), x.put(7, e3 + o3);
}

// Mirror images share their products. `kRadix` is zero where it is known only at run time.
template <int64_t kRadix, class T>
HWY_INLINE void odd_points(const Butterfly<T>& x, int64_t radix, const T* roots) {
  constexpr int64_t kMaxHalf = (kRadix ? kRadix : fourier::kMaxRadix) / 2;
  const int64_t half = radix / 2;
  const Point<T> first = x[0];
  Point<T> sums[kMaxHalf], gaps[kMaxHalf], total = first;
#pragma GCC unroll 2
  for (int64_t j = 0; j < half; ++j) {
    sums[j] = x[j + 1] + x[radix - 1 - j], gaps[j] = x[j + 1] - x[radix - 1 - j];
    total = total + sums[j];
  }
  x.put(0, total);
#pragma GCC unroll 2
  for (int64_t k = 1; k <= half; ++k) {
    Point<T> even = first.plus(sums[0], roots[2 * k]), odd = gaps[0].scaled(roots[2 * k + 1]);
    for (int64_t j = 1, turn = k; j < half; ++j) {
      turn += turn + k < radix ? k : k - radix;
      even = even.plus(sums[j], roots[2 * turn]), odd = odd.plus(gaps[j], roots[2 * turn + 1]);
    }
    x.put(k, even.plus_i_times(odd)), x.put(radix - k, even.minus_i_times(odd));
  }
}

template <int64_t kRadix, class T>
HWY_NOINLINE void run_stage(const typename Stages<T>::Stage& stage, T* rows, int64_t count) {
  const int64_t radix = kRadix ? kRadix : stage.radix, span = stage.span;
  const T *const twiddles = stage.twiddles.data(), *const roots = stage.roots.data();
  for (int64_t block = 0; block < count; block += radix * span)
    for (int64_t j = 0; j < span; ++j) {
      const Butterfly<T> x{rows + (block + j) * kRow<T>, span * kRow<T>, j ? twiddles + 2 * (radix - 1) * j : nullptr};
      if constexpr (kRadix == 8) {
        eight_points(x);
      } else if constexpr (kRadix == 4) {
        Point<T> a = x[0], b = x[1], c = x[2], d = x[3];
        four_points(a, b, c, d);
        x.put(0, a), x.put(1, b), x.put(2, c), x.put(3, d);
      } else if constexpr (kRadix == 2) {
        const Point<T> a = x[0], b = x[1];
        x.put(0, a + b), x.put(1, a - b);
      } else {
        odd_points<kRadix>(x, radix, roots);
      }
    }
}

// Depth first, until a block fits in the first-level cache.
template <class T>
void run_stages(const Stages<T>& plan, size_t first, T* rows, int64_t count) {
  constexpr int64_t kCachedRows = (16 << 10) / (kRow<T> * sizeof(T));
  for (size_t i = first; i < plan.stages.size(); ++i) {
    const auto& stage = plan.stages[i];
    (stage.radix == 8   ? run_stage<8, T>
     : stage.radix == 4 ? run_stage<4, T>
     : stage.radix == 2 ? run_stage<2, T>
     : stage.radix == 3 ? run_stage<3, T>
     : stage.radix == 5 ? run_stage<5, T>
                        : run_stage<0, T>)(stage, rows, count);
    if (count <= kCachedRows) continue;
    for (int64_t block = 0; block < count; block += stage.span)
      run_stages(plan, i + 1, rows + block * kRow<T>, stage.span);
    return;
  }
}

// The side of a square of numbers that is transposed in registers.
template <class T>
constexpr int64_t kSide = 16 / sizeof(T);

template <class T>
HWY_INLINE void transpose(T* const* to, int64_t to_offset, T* const* from, int64_t from_offset) {
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<T, kSide<T>> tag;
  const auto a = hn::LoadU(tag, from[0] + from_offset), b = hn::LoadU(tag, from[1] + from_offset);
  if constexpr (kSide<T> == 2) {
    hn::StoreU(hn::InterleaveLower(tag, a, b), tag, to[0] + to_offset);
    hn::StoreU(hn::InterleaveUpper(tag, a, b), tag, to[1] + to_offset);
  } else {
    const auto c = hn::LoadU(tag, from[2] + from_offset), d = hn::LoadU(tag, from[3] + from_offset);
    const auto low_ac = hn::InterleaveLower(tag, a, c), high_ac = hn::InterleaveUpper(tag, a, c);
    const auto low_bd = hn::InterleaveLower(tag, b, d), high_bd = hn::InterleaveUpper(tag, b, d);
    T *const first = to[0], *const second = to[1], *const third = to[2], *const fourth = to[3];
    hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, first + to_offset);
    hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, second + to_offset);
    hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, third + to_offset);
    hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, fourth + to_offset);
  }
#else
  for (int64_t i = 0; i < kSide<T> * kSide<T>; ++i)
    to[i / kSide<T>][to_offset + i % kSide<T>] = from[i % kSide<T>][from_offset + i / kSide<T>];
#endif
}

template <class T>
bool lie_side_by_side(const Lines<T>& lines) {
  for (int64_t i = 1; i < lines.count; ++i)
    if (lines.starts[i] != lines.starts[0] + 2 * i) return false;
  return lines.count == kLanes<T>;
}

// Fills the rows from the lines or, if `kOutward`, the lines from the rows in which their frequencies have ended up.
template <bool kOutward, class T>
void exchange(const Stages<T>& plan, const Lines<T>& lines, T* rows, bool swaps) {
  constexpr int64_t kPoints = kSide<T> / 2, kBlock = 32;
  const int64_t length = plan.length, step = lines.step;
  const int32_t* const places = plan.places.data();
  const auto row = [=](int64_t k) { return rows + (kOutward ? places[k] : k) * kRow<T>; };
  if (lie_side_by_side(lines)) {
    T* pairs = lines.starts[0];
    for (int64_t k = 0; k < length; ++k, pairs += step)
      kOutward ? Point<T>::load(row(k)).swapped_if(swaps).store_pairs(pairs)
               : Point<T>::load_pairs(pairs).swapped_if(swaps).store(row(k));
    return;
  }
  // An unused lane must hold no denormal, which would slow the others.
  if (!kOutward && lines.count < kLanes<T>) std::memset(rows, 0, length * kRow<T> * sizeof(T));
  const int64_t real = swaps ? kLanes<T> : 0, imag = kLanes<T> - real;
  const int64_t squared_lines = step == 2 ? lines.count / kSide<T> * kSide<T> : 0, squared = length / kPoints * kPoints;
  for (int64_t first = 0; first < length; first += kBlock) {
    const int64_t last = std::min(first + kBlock, length);
    for (int64_t lane = 0; lane < squared_lines; lane += kSide<T>) {
      T* starts[kSide<T>];
      std::copy_n(lines.starts + lane, kSide<T>, starts);
      for (int64_t k = first; k < std::min(last, squared); k += kPoints) {
        T *const one = row(k), *const next = row(k + kPoints - 1);
        T* const parts[] = {one + real, one + imag, next + real, next + imag};
        kOutward ? transpose(starts, 2 * k, parts, lane) : transpose(parts, lane, starts, 2 * k);
      }
    }
    for (int64_t lane = 0; lane < lines.count; ++lane)
      for (int64_t k = lane < squared_lines ? std::max(first, squared) : first; k < last; ++k) {
        T *const pair = lines.starts[lane] + k * step, *const parts = row(k) + lane;
        if constexpr (kOutward)
          pair[0] = parts[real], pair[1] = parts[imag];
        else
          parts[real] = pair[0], parts[imag] = pair[1];
      }
  }
}

template <class T>
void pass(const Stages<T>& plan, const Lines<T>& to, const Lines<T>& from, const Finishing<T>& finishing, T* rows) {
  exchange<false>(plan, from, rows, finishing.swaps_in);
  run_stages(plan, 0, rows, plan.length);
  if (finishing.real_factors)
    for (int64_t k = 1; k < plan.length; ++k) {
      T* const row = rows + plan.places[k] * kRow<T>;
      const int64_t at = k * finishing.stride;
      const Point<T> factor(Pack<T>::load(finishing.real_factors + at), Pack<T>::load(finishing.imag_factors + at));
      (Point<T>::load(row) * factor).store(row);
    }
  if (const T scale = finishing.scale; scale != 1)
    for (T *row = rows, *end = rows + plan.length * kRow<T>; row < end; row += kRow<T>)
      Point<T>::load(row).scaled(scale).store(row);
  exchange<true>(plan, to, rows, finishing.swaps_out);
}

// The last few pairs of an array, as a whole vector's worth.
template <class T>
struct Tail {
  Tail(const T* from, int64_t count, int64_t first = 0) { std::copy_n(from, 2 * count, pairs + 2 * first); }
  T pairs[kRow<T>] = {};
};

template <class T>
void multiply(T* to, const T* from, const T* factors, int64_t count, const Finishing<T>& finishing) {
  const Finishing<T> how = finishing;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    const Point<T> product =
        Point<T>::load_pairs(from + 2 * i).swapped_if(how.swaps_in) * Point<T>::load_pairs(factors + 2 * i);
    product.scaled(how.scale).swapped_if(how.swaps_out).store_pairs(to + 2 * i);
  }
  if (i == count) return;
  Tail<T> rest(from + 2 * i, count - i);
  multiply(rest.pairs, rest.pairs, Tail<T>(factors + 2 * i, count - i).pairs, kLanes<T>, how);
  std::copy_n(rest.pairs, 2 * (count - i), to + 2 * i);
}

template <class T>
HWY_INLINE void untangle_vector(T* to, const T* ahead, const T* behind, const T* roots, bool backward, T scale) {
  const Point<T> a = Point<T>::load_pairs(ahead), b = Point<T>::load_pairs(behind).reversed().conj();
  const Point<T> root = Point<T>::load_pairs(roots);
  (a + b + (a - b) * (backward ? root.conj() : root)).scaled(scale).store_pairs(to);
}

template <class T>
void untangle(T* to, const T* from, const T* roots, int64_t half, bool backward, T scale) {
  if (const int64_t count = half - 1; count < kLanes<T>) {
    Tail<T> ahead(from + 2, count);
    untangle_vector(ahead.pairs, ahead.pairs, Tail<T>(from + 2, count, kLanes<T> - count).pairs,
                    Tail<T>(roots + 2, count).pairs, backward, scale);
    std::copy_n(ahead.pairs, 2 * count, to + 2);
    return;
  }
  for (int64_t next = 1; next < half; next += kLanes<T>) {
    const int64_t k = std::min(next, half - kLanes<T>);
    untangle_vector(to + 2 * k, from + 2 * k, from + 2 * (half - k - kLanes<T> + 1), roots + 2 * k, backward, scale);
  }
}

template <class T>
fourier::Loops<T> loops() {
  static_assert(kLanes<T> <= fourier::kMaxLanes);
  return {kLanes<T>, pass<T>, multiply<T>, untangle<T>};
}

void get_fft_loops(fourier::Loops<float>* narrow, fourier::Loops<double>* wide) {
  narrow ? void(*narrow = loops<float>()) : void(*wide = loops<double>());
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(get_fft_loops);

template <>
fourier::Loops<float> fourier::loops_for() {
  Loops<float> loops{};
  return PULLBACK_FOR_TARGET(get_fft_loops)(&loops, nullptr), loops;
}

template <>
fourier::Loops<double> fourier::loops_for() {
  Loops<double> loops{};
  return PULLBACK_FOR_TARGET(get_fft_loops)(nullptr, &loops), loops;
}

}  // namespace pullback::kernels
#endif
