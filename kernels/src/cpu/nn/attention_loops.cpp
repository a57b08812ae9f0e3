#include "cpu/nn/attention_loops.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/attention_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/reduce/line_packs.h"
#include "cpu/simd/overrun.h"
#include "cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

/// A query that has met nothing but masked keys must give them zero, not NaN.
template <class T>
HWY_INLINE Pack<T> shift_for(Pack<T> peak) {
  return zero_if(peak == kMinusInfinity, peak);
}

template <class T>
HWY_INLINE void scale_column(T* column, int64_t rows, Pack<T> factor) {
  for (int64_t at = 0; at < rows; at += kPackLanes<T>)
    store_within(load_within(column + at, rows - at) * factor, column + at, rows - at);
}

template <class T>
void absorb_column(T* scores, int64_t keys, T& highest, T& sum, T* mixed, int64_t rows) {
  const typename Pack<T>::Tag tag;
  for (; keys % kPackLanes<T> != 0; ++keys) scores[keys] = kMinusInfinity;
  Pack<T> peak = highest, total = 0;
  for (int64_t at = 0; at < keys; at += kPackLanes<T>) peak = at_least(peak, Pack<T>::load(scores + at));
  peak = hn::MaxOfLanes(tag, peak.raw);
  const Pack<T> shift = shift_for(peak), decay = exp(Pack<T>(highest) - shift);
  for (int64_t at = 0; at < keys; at += kPackLanes<T>) {
    const Pack<T> term = exp(Pack<T>::load(scores + at) - shift);
    term.store(scores + at);
    total = total + term;
  }
  highest = hn::GetLane(peak.raw);
  sum = sum * hn::GetLane(decay.raw) + hn::GetLane(hn::SumOfLanes(tag, total.raw));
  scale_column(mixed, rows, decay);
}

template <class T>
void absorb(T* scores, int64_t keys, int64_t width, T* peaks, T* totals, T* mixed, int64_t rows) {
  if (width < kPackLanes<T>) return absorb_column(scores, keys, *peaks, *totals, mixed, rows);
  for (int64_t column = 0; column < width; column += kPackLanes<T>) {
    const Pack<T> before = Pack<T>::load(peaks + column);
    Pack<T> peak = before, total = 0;
    for (int64_t at = column; at < keys * width; at += width) peak = at_least(peak, Pack<T>::load(scores + at));
    const Pack<T> shift = shift_for(peak), decay = exp(before - shift);
    for (int64_t at = column; at < keys * width; at += width) {
      const Pack<T> term = exp(Pack<T>::load(scores + at) - shift);
      term.store(scores + at);
      total = total + term;
    }
    peak.store(peaks + column);
    mul_add(Pack<T>::load(totals + column), decay, total).store(totals + column);
    for (int64_t at = column; at < rows * width; at += width) (Pack<T>::load(mixed + at) * decay).store(mixed + at);
  }
}

template <class T>
void weigh(T* scores, T* grads, int64_t keys, int64_t width, const T* peaks, const T* scales, const T* mean_grads) {
  for (int64_t column = 0; column < width; column += kPackLanes<T>) {
    const Pack<T> shift = shift_for(Pack<T>::load(peaks + column)), scale = Pack<T>::load(scales + column);
    const Pack<T> mean = Pack<T>::load(mean_grads + column);
    for (int64_t at = column; at < keys * width; at += width) {
      const Pack<T> weight = exp(Pack<T>::load(scores + at) - shift) * scale;
      weight.store(scores + at);
      ((Pack<T>::load(grads + at) - mean) * weight).store(grads + at);
    }
  }
}

template <class T>
void normalize(T* mixed, int64_t rows, int64_t width, T* totals) {
  if (width < kPackLanes<T>) return scale_column<T>(mixed, rows, *totals = *totals == 0 ? 0 : 1 / *totals);
  for (int64_t column = 0; column < width; column += kPackLanes<T>) {
    const Pack<T> total = Pack<T>::load(totals + column), scale = zero_if(total == 0, 1 / total);
    scale.store(totals + column);
    for (int64_t at = column; at < rows * width; at += width) (Pack<T>::load(mixed + at) * scale).store(mixed + at);
  }
}

template <class T>
void direct(T* sums, const T* a, const T* b, int64_t rows, int64_t width) {
  for (int64_t column = 0; column < width; column += kPackLanes<T>) {
    Pack<T> sum = 0;
    for (int64_t at = column; at < rows * width; at += width)
      sum = mul_add(Pack<T>::load(a + at), Pack<T>::load(b + at), sum);
    sum.store(sums + column);
  }
}

template <class T>
void multiply(T* tile, const T* factors, int64_t count) {
  for (int64_t at = 0; at < count; at += kPackLanes<T>)
    store_within(load_within(tile + at, count - at) * load_within(factors + at, count - at), tile + at, count - at);
}

template <class T>
constexpr AttentionLoops<T> kLoops{kPackLanes<T>, absorb<T>, weigh<T>, normalize<T>, direct<T>, multiply<T>};

AttentionLoops<float> float_loops() { return kLoops<float>; }
AttentionLoops<double> double_loops() { return kLoops<double>; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(float_loops);
HWY_EXPORT(double_loops);

AttentionLoops<float> attention_loops(float) { return PULLBACK_FOR_TARGET(float_loops)(); }
AttentionLoops<double> attention_loops(double) { return PULLBACK_FOR_TARGET(double_loops)(); }

}  // namespace pullback::kernels
#endif
