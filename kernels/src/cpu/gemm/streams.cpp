#include "cpu/gemm/streams.h"

#include <algorithm>
#include <tuple>

#include "cpu/gemm/tiles.h"
#include "cpu/simd/simd_choice.h"
#include "pullback/core/internal/shape.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/streams.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"
#include "cpu/simd/widen.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using gemm::Product;
using namespace simd;

constexpr int64_t kSumBytes = 16 << 10;  // They stay in the first-level cache.

/// Adds the terms from `k` on to one row's sums. The last vector overlaps the one before it in `b`, but not in `sums`.
template <int kTerms, class T, class Factor>
HWY_INLINE void add_terms(T* sums, const Product<T, Factor>& p, int64_t row, int64_t k) {
  const typename Pack<T>::Tag d;
  typename Pack<T>::Raw factors[kTerms];
  const Factor* b[kTerms];
#pragma GCC unroll 8
  for (int term = 0; term < kTerms; ++term)
    factors[term] = hn::Set(d, T(p.a(row, k + term))), b[term] = &p.b(k + term, 0);
  for (int64_t j = 0, n = p.n; j < n; j += kWidth<T>) {
    const int64_t at = std::min(j, n - kWidth<T>);
    auto sum = hn::LoadU(d, sums + j);
#pragma GCC unroll 8
    for (int term = 0; term < kTerms; ++term) sum = hn::MulAdd(factors[term], load_widened(d, b[term] + at), sum);
    hn::StoreU(sum, d, sums + j);
  }
}

template <class T, class Factor>
HWY_INLINE void store_row(const T* sums, const Product<T, Factor>& p, int64_t row) {
  // The ragged end is read first and written last, since the addend may be `c`.
  const auto result = [&](int64_t j, int64_t at) HWY_ATTR __attribute__((always_inline)) {
    const Pack<T> sum = Pack<T>::load(sums + j) * p.alpha;
    if (!p.addend.data) return sum;
    const T* const addend = &p.addend(row, at);
    return mul_add(p.beta, p.addend.column_stride == 0 ? Pack<T>(*addend) : Pack<T>::load(addend), sum);
  };
  const int64_t last = (p.n - 1) / kWidth<T> * kWidth<T>;
  const Pack<T> end = result(last, p.n - kWidth<T>);
  for (int64_t j = 0; j < last; j += kWidth<T>) result(j, j).store(&p.c(row, j));
  end.store(&p.c(row, p.n - kWidth<T>));
}

template <class T, class Factor>
void stream(const Product<T, Factor>& whole, int64_t depth) {
  constexpr int kTogether = 8;
  alignas(64) T sums[kSumBytes / sizeof(T) + 3 * gemm::kMaxStreamedRows * kWidth<T>];
  const int64_t bands = divide_up(whole.m * whole.n, kSumBytes / sizeof(T));
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t j = tiles::cut(whole.n, kWidth<T>, bands, band);
    Product<T, Factor> p = whole.part(0, whole.m, j, tiles::cut(whole.n, kWidth<T>, bands, band + 1) - j);
    const int64_t stride = round_up(p.n, kWidth<T>);
    for (int64_t first = 0; first < p.k; first += depth, p.accumulate()) {
      std::fill_n(sums, p.m * stride, T(0));
      const int64_t last = std::min(p.k, first + depth);
      int64_t k = first;
      for (; k + kTogether <= last; k += kTogether)
        for (int64_t row = 0; row < p.m; ++row) add_terms<kTogether>(sums + row * stride, p, row, k);
      for (; k < last; ++k)
        for (int64_t row = 0; row < p.m; ++row) add_terms<1>(sums + row * stride, p, row, k);
      for (int64_t row = 0; row < p.m; ++row) store_row(sums + row * stride, p, row);
    }
  }
}

constexpr auto kStreams =
    std::make_tuple(stream<float, float>, stream<double, double>, stream<float, Half>, stream<float, BFloat16>);

auto* streams() { return &kStreams; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(streams);

template <class T, class Factor>
void gemm::by_streams(const Product<T, Factor>& product, int64_t depth) {
  std::get<void (*)(const Product<T, Factor>&, int64_t)> (*PULLBACK_FOR_TARGET(streams)())(product, depth);
}

template void gemm::by_streams(const Product<float>&, int64_t);
template void gemm::by_streams(const Product<double>&, int64_t);
template void gemm::by_streams(const Product<float, Half>&, int64_t);
template void gemm::by_streams(const Product<float, BFloat16>&, int64_t);

}  // namespace pullback::kernels
#endif
