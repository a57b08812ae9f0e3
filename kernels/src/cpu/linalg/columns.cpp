#include "cpu/linalg/columns.h"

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

HWY_INLINE double total(Doubles x) { return hn::GetLane(hn::SumOfLanes(Doubles::Tag(), x.raw)); }

double dot(const double* x, const double* y, int64_t count) {
  Doubles sums[kChains] = {0, 0, 0, 0};
  int64_t i = 0;
  while (i + kChains * kLanes <= count) {
#pragma GCC unroll 4
    for (Doubles& sum : sums) sum = mul_add(Doubles::load(x + i), Doubles::load(y + i), sum), i += kLanes;
  }
  for (; i < count; i += kLanes)
    sums[0] = mul_add(load_within(x + i, count - i), load_within(y + i, count - i), sums[0]);
  return total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

void subtract_scaled(double* y, double factor, const double* x, int64_t count) {
  const Doubles negated = -factor;
  for (int64_t i = 0; i < count; i += kLanes)
    store_within(mul_add(negated, load_within(x + i, count - i), load_within(y + i, count - i)), y + i, count - i);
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

void rotate(double* strip, const Rotation* rotations, int64_t count) {
  // The column that two rotations share stays in registers.
  Doubles carried[kChains] = {0, 0, 0, 0};
#pragma GCC unroll 4
  for (int v = 0; v < kChains; ++v) carried[v] = Doubles::load(strip + v * kLanes);
  for (int64_t k = 0; k < count; ++k, strip += kChains * kLanes) {
    const Doubles cos = rotations[k].cos, sin = rotations[k].sin;
#pragma GCC unroll 4
    for (int v = 0; v < kChains; ++v) {
      const Doubles next = Doubles::load(strip + (kChains + v) * kLanes);
      mul_add(cos, carried[v], sin * next).store(strip + v * kLanes);
      carried[v] = hn::NegMulAdd(sin.raw, carried[v].raw, (cos * next).raw);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kChains; ++v) carried[v].store(strip + v * kLanes);
}

constexpr Loops kLoops{dot, subtract_scaled, update_and_multiply, rotate, kChains* kLanes};

const Loops* loops_of_target() { return &kLoops; }

}  // namespace
}  // namespace pullback::kernels::columns::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels::columns {
namespace {

HWY_EXPORT(loops_of_target);

void run_product(Matrix c, MatrixRef<const double> a, MatrixRef<const double> b, int64_t depth, bool subtracts) {
  if (c.rows == 0 || c.columns == 0) return;
  gemm::Loop nest[] = {{c.rows, a.row_stride, 0, 1, 1},
                       {c.columns, 0, b.column_stride, c.stride, c.stride},
                       {depth, a.column_stride, b.row_stride, 0, 0}};
  gemm::run_nest<double>({a.data, b.data, c.data, subtracts ? c.data : nullptr, subtracts ? -1.0 : 1.0, 1}, nest);
}

}  // namespace

void multiply(Matrix c, MatrixRef<const double> a, MatrixRef<const double> b, int64_t depth) {
  run_product(c, a, b, depth, /*subtracts=*/false);
}

void subtract_product(Matrix c, MatrixRef<const double> a, MatrixRef<const double> b, int64_t depth) {
  run_product(c, a, b, depth, /*subtracts=*/true);
}

const Loops& loops() { return *PULLBACK_FOR_TARGET(loops_of_target)(); }

}  // namespace pullback::kernels::columns
#endif
