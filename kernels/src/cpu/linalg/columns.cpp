#include "cpu/linalg/columns.h"

#include <cmath>
#include <type_traits>

#include "cpu/gemm/contraction.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/linalg/columns.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::columns::HWY_NAMESPACE {
namespace {

using namespace kernels::HWY_NAMESPACE::simd;
using Doubles = Pack<double>;

constexpr int64_t kLanes = kWidth<double>;
// Enough independent sums to hide a multiply-add's latency.
constexpr int kChains = 4;

template <class T>
HWY_INLINE T total(Pack<T> x) {
  return hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), x.raw));
}

template <class T>
T dot(const T* x, const T* y, int64_t count) {
  Pack<T> sums[kChains] = {0, 0, 0, 0};
  int64_t i = 0;
  while (i + kChains * kWidth<T> <= count) {
#pragma GCC unroll 4
    for (Pack<T>& sum : sums) sum = mul_add(Pack<T>::load(x + i), Pack<T>::load(y + i), sum), i += kWidth<T>;
  }
  for (; i < count; i += kWidth<T>)
    sums[0] = mul_add(load_within(x + i, count - i), load_within(y + i, count - i), sums[0]);
  return total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <class T>
void subtract_scaled(T* y, T factor, const T* x, int64_t count) {
  const Pack<T> negated = -factor;
  for (int64_t i = 0; i < count; i += kWidth<T>)
    store_within(mul_add(negated, load_within(x + i, count - i), load_within(y + i, count - i)), y + i, count - i);
}

template <class T>
void divide(T* x, T divisor, int64_t count) {
  for (int64_t i = 0; i < count; i += kWidth<T>)
    store_within(load_within(x + i, count - i) / divisor, x + i, count - i);
}

template <class T>
int64_t find_largest(const T* x, int64_t count) {
  const typename Pack<T>::Tag tag;
  if (std::isnan(x[0])) return 0;
  Pack<T> peak = 0;
  for (int64_t i = 0; i < count; i += kWidth<T>) peak = at_least(peak, abs(load_within(x + i, count - i)));
  peak = hn::MaxOfLanes(tag, peak.raw);
  for (int64_t i = 0;; i += kWidth<T>)
    if (const auto found = abs(load_within(x + i, count - i)) == peak; any(found))
      return i + hn::FindFirstTrue(tag, found.raw);
}

template <class T>
void substitute(T* strip, int64_t step, MatrixRef<const T> lower, int64_t order, bool unit_diagonal) {
  static_assert(kChains * kWidth<T> * sizeof(T) <= kMaxStripBytes);
  for (int64_t i = 0; i < order; ++i) {
    Pack<T> rest[kChains] = {0, 0, 0, 0};
#pragma GCC unroll 4
    for (int v = 0; v < kChains; ++v) rest[v] = Pack<T>::load(strip + i * step + v * kWidth<T>);
    for (int64_t k = 0; k < i; ++k) {
      const auto factor = hn::Set(typename Pack<T>::Tag(), lower(i, k));
#pragma GCC unroll 4
      for (int v = 0; v < kChains; ++v)
        rest[v] = hn::NegMulAdd(factor, Pack<T>::load(strip + k * step + v * kWidth<T>).raw, rest[v].raw);
    }
#pragma GCC unroll 4
    for (int v = 0; v < kChains; ++v)
      (unit_diagonal ? rest[v] : rest[v] / lower(i, i)).store(strip + i * step + v * kWidth<T>);
  }
}

double update_and_multiply(const SymmetricColumn column, double v_j, double w_j, double x_j) {
  const Doubles by_v = -w_j, by_w = -v_j, by_a = x_j;
  const auto step = [&](int64_t i, int64_t room, Doubles sum) HWY_ATTR __attribute__((always_inline)) {
    const Doubles a = mul_add(load_within(column.w + i, room), by_w,
                              mul_add(load_within(column.v + i, room), by_v, load_within(column.a + i, room)));
    store_within(a, column.a + i, room);
    store_within(mul_add(a, by_a, load_within(column.y + i, room)), column.y + i, room);
    return mul_add(a, load_within(column.x + i, room), sum);
  };
  Doubles even = 0, odd = 0;
  int64_t i = 0;
  for (; i + 2 * kLanes <= column.count; i += 2 * kLanes)
    even = step(i, kLanes, even), odd = step(i + kLanes, kLanes, odd);
  for (; i < column.count; i += kLanes) even = step(i, column.count - i, even);
  return total(even + odd);
}

double update_and_dot(double* a, const double* w, double u_j, const double* v, int64_t count) {
  const Doubles by_w = -u_j;
  const auto step = [&](int64_t i, int64_t room, Doubles sum) HWY_ATTR __attribute__((always_inline)) {
    const Doubles updated = mul_add(load_within(w + i, room), by_w, load_within(a + i, room));
    store_within(updated, a + i, room);
    return mul_add(updated, load_within(v + i, room), sum);
  };
  Doubles even = 0, odd = 0;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) even = step(i, kLanes, even), odd = step(i + kLanes, kLanes, odd);
  for (; i < count; i += kLanes) even = step(i, count - i, even);
  return total(even + odd);
}

void update_and_add(double* a, const double* v, double step, double* y, double x_j, int64_t count) {
  const Doubles by_v = -step, by_a = x_j;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Doubles updated = mul_add(load_within(v + i, count - i), by_v, load_within(a + i, count - i));
    store_within(updated, a + i, count - i);
    store_within(mul_add(updated, by_a, load_within(y + i, count - i)), y + i, count - i);
  }
}

template <class T>
void rotate(T* strip, const Rotation* rotations, int64_t count) {
  // The column that two rotations share stays in registers.
  Pack<T> carried[kChains] = {0, 0, 0, 0};
#pragma GCC unroll 4
  for (int v = 0; v < kChains; ++v) carried[v] = Pack<T>::load(strip + v * kWidth<T>);
  for (int64_t k = 0; k < count; ++k, strip += kChains * kWidth<T>) {
    const Pack<T> cos = rotations[k].cos, sin = rotations[k].sin;
#pragma GCC unroll 4
    for (int v = 0; v < kChains; ++v) {
      const Pack<T> next = Pack<T>::load(strip + (kChains + v) * kWidth<T>);
      mul_add(cos, carried[v], sin * next).store(strip + v * kWidth<T>);
      carried[v] = hn::NegMulAdd(sin.raw, carried[v].raw, (cos * next).raw);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kChains; ++v) carried[v].store(strip + v * kWidth<T>);
}

template <class T>
constexpr Loops<T> kLoops{dot<T>,        subtract_scaled<T>,  divide<T>,      find_largest<T>,
                          substitute<T>, update_and_multiply, update_and_dot, update_and_add,
                          rotate<T>,     kChains* kWidth<T>};

const Loops<float>* float_loops() { return &kLoops<float>; }
const Loops<double>* double_loops() { return &kLoops<double>; }

}  // namespace
}  // namespace pullback::kernels::columns::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels::columns {
namespace {

HWY_EXPORT(float_loops);
HWY_EXPORT(double_loops);

template <class T>
void run_product(MatrixRef<T> c, int64_t rows, int64_t columns, MatrixRef<const T> a, MatrixRef<const T> b,
                 int64_t depth, bool subtracts) {
  if (rows == 0 || columns == 0) return;
  gemm::Loop nest[] = {{rows, a.row_stride, 0, c.row_stride, c.row_stride},
                       {columns, 0, b.column_stride, c.column_stride, c.column_stride},
                       {depth, a.column_stride, b.row_stride, 0, 0}};
  gemm::run_nest<T>({a.data, b.data, c.data, subtracts ? c.data : nullptr, subtracts ? T(-1) : T(1), 1}, nest);
}

}  // namespace

template <class T>
void multiply(MatrixOf<T> c, MatrixRef<const T> a, MatrixRef<const T> b, int64_t depth) {
  run_product(c.ref(), c.rows, c.columns, a, b, depth, /*subtracts=*/false);
}

template <class T>
void subtract_product(MatrixRef<T> c, int64_t rows, int64_t columns, MatrixRef<const T> a, MatrixRef<const T> b,
                      int64_t depth) {
  run_product(c, rows, columns, a, b, depth, /*subtracts=*/true);
}

template <class T>
const Loops<T>& loops() {
  if constexpr (std::is_same_v<T, float>)
    return *PULLBACK_FOR_TARGET(float_loops)();
  else
    return *PULLBACK_FOR_TARGET(double_loops)();
}

template void multiply(MatrixOf<float>, MatrixRef<const float>, MatrixRef<const float>, int64_t);
template void multiply(MatrixOf<double>, MatrixRef<const double>, MatrixRef<const double>, int64_t);
template void subtract_product(MatrixRef<float>, int64_t, int64_t, MatrixRef<const float>, MatrixRef<const float>,
                               int64_t);
template void subtract_product(MatrixRef<double>, int64_t, int64_t, MatrixRef<const double>, MatrixRef<const double>,
                               int64_t);
template const Loops<float>& loops();
template const Loops<double>& loops();

}  // namespace pullback::kernels::columns
#endif
