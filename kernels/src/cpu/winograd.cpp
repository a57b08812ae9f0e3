#include "cpu/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::winograd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// Each output is the input under the polynomial whose roots are all the other points.
struct Project {
  static constexpr int kIn = kSide, kOut = kSide;

  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* in, V* out) {
    const V near = constant(d, kNear), near2 = constant(d, kNear * kNear);
    const V far = constant(d, kFar), far2 = constant(d, kFar * kFar);
    const V even_near = hn::NegMulAdd(far2, in[2], in[4]), odd_near = hn::NegMulAdd(far2, in[1], in[3]);
    const V even_far = hn::NegMulAdd(near2, in[2], in[4]), odd_far = hn::NegMulAdd(near2, in[1], in[3]);
    out[0] = hn::NegMulAdd(near2, hn::NegMulAdd(far2, in[0], in[2]), even_near);
    out[1] = hn::MulAdd(near, odd_near, even_near);
    out[2] = hn::NegMulAdd(near, odd_near, even_near);
    out[3] = hn::MulAdd(far, odd_far, even_far);
    out[4] = hn::NegMulAdd(far, odd_far, even_far);
    out[5] = hn::NegMulAdd(near2, odd_near, hn::NegMulAdd(far2, in[3], in[5]));
  }
};

template <int kCount>
struct Spread {
  static constexpr int kIn = kCount, kOut = kSide;

  template <class D, class V>
  static HWY_INLINE void at_pair(D d, double point, const V* in, V* out) {
    const V square = constant(d, point * point);
    V even = in[(kCount - 1) / 2 * 2], odd = in[kCount / 2 * 2 - 1];
    if constexpr (kCount > 4) even = hn::MulAdd(square, even, in[2]);
    if constexpr (kCount > 3) odd = hn::MulAdd(square, odd, in[1]);
    if constexpr (kCount > 2) even = hn::MulAdd(square, even, in[0]);
    out[0] = hn::MulAdd(constant(d, point), odd, even);
    out[1] = hn::NegMulAdd(constant(d, point), odd, even);
  }

  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* in, V* out) {
    out[0] = in[0];
    at_pair(d, kNear, in, out + 1);
    at_pair(d, kFar, in, out + 3);
    out[5] = in[kCount - 1];
  }
};

template <int kCount>
struct Gather {
  static constexpr int kIn = kSide, kOut = kCount;

  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* in, V* out) {
    const V near[2] = {hn::Add(in[1], in[2]), hn::Sub(in[1], in[2])};
    const V far[2] = {hn::Add(in[3], in[4]), hn::Sub(in[3], in[4])};
    out[0] = hn::Add(hn::Add(in[0], near[0]), far[0]);
    double near_power = 1, far_power = 1;
#pragma GCC unroll 4
    for (int i = 1; i < kCount; ++i) {
      near_power *= kNear, far_power *= kFar;
      const V factor = constant(d, near_power);
      const V sum = i == kCount - 1 ? hn::MulAdd(factor, near[i % 2], in[5]) : hn::Mul(factor, near[i % 2]);
      out[i] = hn::MulAdd(constant(d, far_power), far[i % 2], sum);
    }
  }
};

/// Applies a transform down each square's columns, and then along its rows.
template <class Line, class T>
void transform_squares(const Job<T> job) {
  const hn::ScalableTag<T> d;
  using Vector = hn::Vec<decltype(d)>;
  for (int64_t square = 0; square < job.squares; ++square) {
    for (int64_t channel = 0; channel < job.channels; channel += hn::Lanes(d)) {
      Vector halfway[Line::kOut][Line::kIn], in[Line::kIn], out[Line::kOut];
      const T* from = job.from.data + job.from.starts[square] + channel;
      for (int j = 0; j < Line::kIn; ++j, from += job.from.column) {
#pragma GCC unroll 6
        for (int i = 0; i < Line::kIn; ++i) in[i] = hn::LoadU(d, from + i * job.from.row);
        Line::apply(d, in, out);
#pragma GCC unroll 6
        for (int i = 0; i < Line::kOut; ++i) halfway[i][j] = out[i];
      }
      const Vector bias = job.bias ? hn::LoadU(d, job.bias + channel) : hn::Zero(d);
      T* to = job.to.data + job.to.starts[square] + channel;
      for (int i = 0; i < Line::kOut; ++i, to += job.to.row) {
        Line::apply(d, halfway[i], out);
#pragma GCC unroll 6
        for (int j = 0; j < Line::kOut; ++j)
          hn::StoreU(Line::kOut < kSide ? hn::Add(out[j], bias) : out[j], d, to + j * job.to.column);
      }
    }
  }
}

template <int kCount = 2, class T>
void transform(const Job<T>& job) {
  if (job.transform == Transform::kProject) return transform_squares<Project>(job);
  if constexpr (kCount < kSide - 1)
    if (job.side > kCount) return transform<kCount + 1>(job);
  if (job.transform == Transform::kSpread) return transform_squares<Spread<kCount>>(job);
  transform_squares<Gather<kCount>>(job);
}

void transform_floats(const Job<float>& job) { transform(job); }
void transform_doubles(const Job<double>& job) { transform(job); }

}  // namespace
}  // namespace pullback::kernels::winograd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels::winograd {

HWY_EXPORT(transform_floats);
HWY_EXPORT(transform_doubles);

void run(const Job<float>& job) { HWY_DYNAMIC_DISPATCH(transform_floats)(job); }
void run(const Job<double>& job) { HWY_DYNAMIC_DISPATCH(transform_doubles)(job); }

}  // namespace pullback::kernels::winograd
#endif
