// Sums of a table's rows, for bags of embeddings.

#include <algorithm>

#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/launch.h"
#include "pullback/kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/row_sums.cpp"
#include <hwy/foreach_target.h>

#include "cpu/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr int64_t kGrainElements = 1 << 15;
// Rows lie anywhere, so the processor cannot guess the next one.
constexpr int64_t kRowsAhead = 8;

template <class T>
struct RowSums {
  T* out;
  const T *table, *scales;
  const int64_t *to, *from;
  int64_t count, width;

  // Fills the rows of `out` from `lowest` up to `beyond`, from the terms from `first` up to `last`. A row is cleared
  // as late as possible, so that it is still in the nearest cache for its terms.
  void add(int64_t first, int64_t last, int64_t lowest, int64_t beyond) const {
    const int64_t length = width;
    int64_t cleared = lowest;
    const auto clear_up_to = [&](int64_t row) {
      std::fill(out + cleared * length, out + row * length, T(0));
      cleared = row;
    };
    for (int64_t i = first; i < last; ++i) {
      if (to[i] < lowest || to[i] >= beyond) continue;
      if (to[i] >= cleared) clear_up_to(std::min(to[i] + 8, beyond));
      T* const sum = out + to[i] * length;
      const T* const row = table + from[i] * length;
      const T* const ahead = table + from[std::min(i + kRowsAhead, count - 1)] * length;
      const Pack<T> scale = scales ? scales[i] : 1;
      int64_t x = 0;
      for (; x + kWidth<T> <= length; x += kWidth<T>) {
        __builtin_prefetch(ahead + x);
        (Pack<T>::load(sum + x) + scale * Pack<T>::load(row + x)).store(sum + x);
      }
      if (const int64_t rest = length - x)
        (Pack<T>::load(sum + x, rest) + scale * Pack<T>::load(row + x, rest)).store(sum + x, rest);
    }
    clear_up_to(beyond);
  }

  // Threads share out the rows of `out`. Unless the terms come in that order, each must look through them all.
  void run(int64_t rows) const {
    const int64_t grain = divide_up(rows, count * width / kGrainElements + 1);
    if (!std::is_sorted(to, to + count))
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
  HWY_DYNAMIC_DISPATCH(sum_rows_simd)(out, to, table, from, scales);
}

}  // namespace

void sum_rows(const View& out, const View& to, const View& table, const View& from, const View& scales) {
  PULLBACK_RETURN_ON_CUDA(out, sum_rows, out, to, table, from, scales);
  launch(out.device(), cpu_sum_rows, out, to, table, from, scales);
}

}  // namespace pullback::kernels
#endif
