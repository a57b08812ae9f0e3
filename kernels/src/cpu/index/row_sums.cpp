// Sums of a table's rows, for bags of embeddings.

#include <algorithm>
#include <utility>

#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/index/row_sums.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr int64_t kGrainElements = 1 << 15;
// Rows lie anywhere, so the processor cannot guess the next one.
constexpr int64_t kRowsAhead = 8;
constexpr int64_t kMaxTogether = 8;

/// For positions, which are not negative.
bool never_falls(const int64_t* values, int64_t count) {
  constexpr int64_t kBlock = 32;  // A loop of fixed length is vectorised.
  int64_t i = 0, steps = 0;
  for (; i + kBlock < count && steps >= 0; i += kBlock)
    for (int64_t j = 0; j < kBlock; ++j) steps |= values[i + j + 1] - values[i + j];
  return steps >= 0 && std::is_sorted(values + i, values + count);
}

template <class T>
struct RowSums {
  T* out;
  const T *table, *scales;
  const int64_t *to, *from;
  int64_t count, width;

  // Adds the terms from `first` up to `last` to `kPacks` vectors of a sum, which starts at zero if it is `fresh`.
  template <int kPacks>
  HWY_INLINE void add_columns(T* sum, bool fresh, int64_t first, int64_t last, int64_t column, int64_t room) const {
    typename Pack<T>::Raw totals[kPacks];
#pragma GCC unroll 8
    for (int p = 0; p < kPacks; ++p) totals[p] = (fresh ? Pack<T>(0) : load_within(sum + p * kWidth<T>, room)).raw;
    for (int64_t i = first; i < last; ++i) {
      const T* const row = table + from[i] * width + column;
      const T* const ahead = table + from[std::min(i + kRowsAhead, count - 1)] * width + column;
      const Pack<T> scale = scales ? scales[i] : 1;
#pragma GCC unroll 8
      for (int p = 0; p < kPacks; ++p) {
        if (p * kWidth<T> * sizeof(T) % 64 == 0) __builtin_prefetch(ahead + p * kWidth<T>);
        totals[p] = (Pack<T>(totals[p]) + scale * load_within(row + p * kWidth<T>, room)).raw;
      }
    }
#pragma GCC unroll 8
    for (int p = 0; p < kPacks; ++p) store_within<T>(totals[p], sum + p * kWidth<T>, room);
  }

  // Fills the rows of `out` from `lowest` up to `beyond`, from the terms from `first` up to `last`. Neighbouring terms
  // of one row are summed in registers.
  void add(int64_t first, int64_t last, int64_t lowest, int64_t beyond) const {
    int64_t written = lowest;
    for (int64_t i = first, end = first; i < last; i = end) {
      const int64_t row = to[i];
      while (end < std::min(last, i + kMaxTogether) && to[end] == row) ++end;
      if (row < lowest || row >= beyond) continue;
      const bool fresh = row >= written;
      T* const sum = out + row * width;
      if (fresh) std::fill(out + std::exchange(written, row + 1) * width, sum, T(0));
      int64_t x = 0;
      for (; x + 8 * kWidth<T> <= width; x += 8 * kWidth<T>) add_columns<8>(sum + x, fresh, i, end, x, kWidth<T>);
      for (; x < width; x += kWidth<T>) add_columns<1>(sum + x, fresh, i, end, x, width - x);
    }
    std::fill(out + written * width, out + beyond * width, T(0));
  }

  // Threads share out the rows of `out`. Unless the terms come in that order, each must look through them all.
  void run(int64_t rows) const {
    const int64_t grain = divide_up(rows, count * width / kGrainElements + 1);
    if (!never_falls(to, count))
      return parallel_for(0, rows, std::max(grain, rows / get_num_threads()),
                          [&](int64_t lowest, int64_t beyond) { add(0, count, lowest, beyond); });
    parallel_for(0, rows, grain, [&](int64_t lowest, int64_t beyond) {
      add(std::lower_bound(to, to + count, lowest) - to, std::lower_bound(to, to + count, beyond) - to, lowest, beyond);
    });
  }
};

template <class T>
void sum_rows_of(const View& out, const View& to, const View& table, const View& from, const View& scales) {
  RowSums<T>{out.as<T>(), table.as<T>(), scales.as<T>(), to.as<int64_t>(), from.as<int64_t>(), to.numel(), out.size(1)}
      .run(out.size(0));
}

void sum_rows_simd(const View& out, const View& to, const View& table, const View& from, const View& scales) {
  (out.dtype() == kFloat ? sum_rows_of<float> : sum_rows_of<double>)(out, to, table, from, scales);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(sum_rows_simd);

void cpu_sum_rows(const View& out, const View& to, const View& table, const View& from, const View& scales) {
  PULLBACK_FOR_TARGET(sum_rows_simd)(out, to, table, from, scales);
}

}  // namespace

PULLBACK_KERNEL(sum_rows, cpu_sum_rows);

}  // namespace pullback::kernels
#endif
