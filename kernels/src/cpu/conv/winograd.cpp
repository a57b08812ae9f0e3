#include "cpu/conv/winograd.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv/winograd.cpp"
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

/// The points are 0, a few pairs of opposite numbers, and infinity. With fused multiply-adds any pair costs the same,
/// so these are chosen for small rounding errors. Their powers are exact in float32.
template <int kPoints>
struct Points {
  static constexpr int kPairs = kPoints / 2 - 1;

  static constexpr double at(int pair) { return kPoints == 4 ? 1 : pair == 0 ? 0.625 : 1.5; }

  /// One over the product of a finite point's distances from the others.
  static constexpr double scale(int point) {
    const int own = point == 0 ? -1 : (point - 1) / 2;
    const double square = point == 0 ? 0 : at(own) * at(own);
    double product = point == 0 ? 1 : 2 * square;
    for (int pair = 0; pair < kPairs; ++pair) product *= pair == own ? 1 : square - at(pair) * at(pair);
    return 1 / product;
  }
};

/// Output i is the input weighted by the coefficients of the polynomial whose roots are the other points.
template <int kPoints>
struct Project {
  using P = Points<kPoints>;
  static constexpr int kIn = kPoints, kOut = kPoints;

  /// Applies the factor x^2 - p^2 of each of the first `kCount` pairs, bar one, to every second input from `in` on.
  /// Calls have much in common, which the compiler computes once.
  template <int kSkipped, int kCount = P::kPairs, class D, class V>
  static HWY_INLINE V without_pair(D d, const V* in) {
    if constexpr (kCount == 0)
      return in[0];
    else if constexpr (kCount - 1 == kSkipped)
      return without_pair<-1, kCount - 1>(d, in);
    else
      return hn::NegMulAdd(constant(d, P::at(kCount - 1) * P::at(kCount - 1)),
                           without_pair<kSkipped, kCount - 1>(d, in), without_pair<kSkipped, kCount - 1>(d, in + 2));
  }

  template <int kPair = 0, class D, class V>
  static HWY_INLINE void apply(D d, const V* in, V* out) {
    if constexpr (kPair < P::kPairs) {
      const V point = constant(d, P::at(kPair));
      const V even = without_pair<kPair>(d, in + 2), odd = without_pair<kPair>(d, in + 1);
      out[1 + 2 * kPair] = hn::MulAdd(point, odd, even);
      out[2 + 2 * kPair] = hn::NegMulAdd(point, odd, even);
      apply<kPair + 1>(d, in, out);
    } else {
      out[0] = without_pair<-1>(d, in);
      out[kPoints - 1] = without_pair<-1>(d, in + 1);
    }
  }
};

template <int kPoints, int kPoint = 0, class D, class V>
HWY_INLINE void scale(D d, V* values) {
  constexpr double kScale = Points<kPoints>::scale(kPoint);
  values[kPoint] = hn::Mul(values[kPoint], constant(d, kScale));
  if constexpr (kPoint < kPoints - 2) scale<kPoints, kPoint + 1>(d, values);
}

/// The filter's side of the method takes the scale factors.
template <int kPoints, int kLength>
struct Spread {
  using P = Points<kPoints>;
  static constexpr int kIn = kLength, kOut = kPoints;

  template <class D, class V>
  static HWY_INLINE void apply(D d, const V* in, V* out) {
    out[0] = in[0];
#pragma GCC unroll 2
    for (int pair = 0; pair < P::kPairs; ++pair) {
      const V point = constant(d, P::at(pair)), square = constant(d, P::at(pair) * P::at(pair));
      V even = in[(kIn - 1) / 2 * 2], odd = in[kIn / 2 * 2 - 1];
      if constexpr (kIn == 5) even = hn::MulAdd(square, even, in[2]), odd = hn::MulAdd(square, odd, in[1]);
      if constexpr (kIn > 2) even = hn::MulAdd(square, even, in[0]);
      out[1 + 2 * pair] = hn::MulAdd(point, odd, even);
      out[2 + 2 * pair] = hn::NegMulAdd(point, odd, even);
    }
    out[kPoints - 1] = in[kIn - 1];
    if constexpr (kLength != kSide) scale<kPoints>(d, out);
  }
};

template <int kPoints, int kLength>
struct Gather {
  using P = Points<kPoints>;
  static constexpr int kIn = kPoints, kOut = kLength;

  template <class D, class V>
  static HWY_INLINE void apply(D d, V* in, V* out) {
    if constexpr (kLength != kSide) scale<kPoints>(d, in);
    out[0] = in[0];
    out[kOut - 1] = in[kPoints - 1];
#pragma GCC unroll 2
    for (int pair = 0; pair < P::kPairs; ++pair) {
      const V even = hn::Add(in[1 + 2 * pair], in[2 + 2 * pair]), odd = hn::Sub(in[1 + 2 * pair], in[2 + 2 * pair]);
      out[0] = hn::Add(out[0], even);
      double power = 1;
#pragma GCC unroll 4
      for (int i = 1; i < kOut; ++i) {
        power *= P::at(pair);
        const V factor = constant(d, power), part = i % 2 ? odd : even;
        out[i] = pair == 0 && i < kOut - 1 ? hn::Mul(factor, part) : hn::MulAdd(factor, part, out[i]);
      }
    }
  }
};

/// Applies a transform down each square's columns, and then along its rows.
template <class Line, class T>
bool transform_squares(const Job<T> job) {
  const hn::ScalableTag<T> d;
  using Vector = hn::Vec<decltype(d)>;
  Vector poison = hn::Zero(d);  // Stays zero until it meets an infinity or a NaN.
  for (int64_t square = 0; square < job.squares; ++square) {
    for (int64_t channel = 0; channel < job.channels; channel += hn::Lanes(d)) {
      Vector halfway[Line::kOut][Line::kIn], in[Line::kIn], out[Line::kOut];
      const T* from = job.from.data + job.from.starts[square] + channel;
#pragma GCC unroll 6
      for (int j = 0; j < Line::kIn; ++j, from += job.from.column) {
#pragma GCC unroll 6
        for (int i = 0; i < Line::kIn; ++i) in[i] = hn::LoadU(d, from + i * job.from.row);
        Line::apply(d, in, out);
#pragma GCC unroll 6
        for (int i = 0; i < Line::kOut; ++i) halfway[i][j] = out[i];
      }
      const Vector bias = job.bias ? hn::LoadU(d, job.bias + channel) : hn::Zero(d);
      Vector total = hn::Zero(d);
      T* to = job.to.data + job.to.starts[square] + channel;
#pragma GCC unroll 6
      for (int i = 0; i < Line::kOut; ++i, to += job.to.row) {
        Line::apply(d, halfway[i], out);
#pragma GCC unroll 6
        for (int j = 0; j < Line::kOut; ++j) {
          if constexpr (Line::kOut < Line::kIn) total = hn::Add(total, out[j]), out[j] = hn::Add(out[j], bias);
          hn::StoreU(out[j], d, to + j * job.to.column);
        }
      }
      if constexpr (Line::kOut < Line::kIn) poison = hn::MulAdd(total, hn::Zero(d), poison);
    }
  }
  return hn::AllTrue(d, hn::Eq(poison, hn::Zero(d)));
}

template <template <int, int> class Line, int kPoints, class T>
bool transform_side(const Job<T>& job) {
  return job.side == kSide ? transform_squares<Line<kPoints, kSide>>(job)
                           : transform_squares<Line<kPoints, kPoints + 1 - kSide>>(job);
}

template <int kPoints, class T>
bool transform(const Job<T>& job) {
  if (job.transform == Transform::kProject) return transform_squares<Project<kPoints>>(job);
  return job.transform == Transform::kSpread ? transform_side<Spread, kPoints>(job)
                                             : transform_side<Gather, kPoints>(job);
}

bool transform_floats(const Job<float>& job) { return job.points == 4 ? transform<4>(job) : transform<6>(job); }
bool transform_doubles(const Job<double>& job) { return job.points == 4 ? transform<4>(job) : transform<6>(job); }

}  // namespace
}  // namespace pullback::kernels::winograd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels::winograd {

HWY_EXPORT(transform_floats);
HWY_EXPORT(transform_doubles);

bool run(const Job<float>& job) { return PULLBACK_FOR_TARGET(transform_floats)(job); }
bool run(const Job<double>& job) { return PULLBACK_FOR_TARGET(transform_doubles)(job); }

}  // namespace pullback::kernels::winograd
#endif
