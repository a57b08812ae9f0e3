#include "cpu/gemm/tiles.h"
#include "cpu/simd/simd_choice.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/tiles.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/simd.h"
#include "cpu/simd/widen.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::tiles::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using namespace kernels::HWY_NAMESPACE::simd;

constexpr int kRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
constexpr int kUsualVectors = kRegisters == 32 ? 4 : 2;
constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;

/// A tile holds its sums, one row of `b` and one element of `a` in vector registers, and a pointer per row in others.
constexpr int most_rows(int vectors) { return std::min(8, (kRegisters - vectors - 1) / vectors); }

template <class T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

template <class T>
constexpr Panels kPanels{kLanes<T>, kUsualVectors* kLanes<T>, kMaxVectors* kLanes<T>};

/// Which of `Kernels`' products a tile serves.
enum class Form { kPlain, kByColumn, kGathered, kPairs };

constexpr bool is_dense(Form form) { return form == Form::kPlain || form == Form::kPairs; }

/// `sum + a * b`, in the sum's own register and in program order. Left to itself, GCC reorders an unrolled tile until
/// it copies and spills registers.
template <class T, Form kForm, class Vector>
HWY_INLINE Vector add_product(Vector sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto raw = sum.raw;
  if constexpr (kForm == Form::kPairs)
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  else if constexpr (std::is_same_v<T, float>)
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  else
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return {raw};
#else
  return hn::MulAdd(a, b, sum);
#endif
}

/// Neighbouring panels of one width.
template <class T>
struct PanelRun {
  int64_t first_column;
  int64_t width;
  int64_t count;
  const T* b;
  int64_t b_stride;
  int64_t b_panel_stride;
};

/// Computes `kRows` rows, from `row` on, of each panel of the run. A ragged tile computes its last row several times.
/// With `kInRuns`, `a` comes in runs and the panels are packed, so most addresses are constant offsets.
template <int kRows, int kVectors, Form kForm, bool kRagged, bool kInRuns = false, class T>
HWY_INLINE void multiply_tiles(const Block<T>& block, const PanelRun<T>& run, int64_t row) {
  const hn::ScalableTag<T> d;
  using Vector = hn::Vec<decltype(d)>;
  const int64_t rows = kRagged ? block.rows - row : kRows;
  const T* a[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) a[i] = block.a + block.a_rows[row + std::min<int64_t>(i, rows - 1)];
  int64_t starts[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) starts[v] = v * kLanes<T>;
  if constexpr (kVectors > 1 && !kInRuns && is_dense(kForm)) starts[kVectors - 1] = run.width - kLanes<T>;

  for (int64_t panel = 0; panel < run.count; ++panel) {
    const int64_t column = run.first_column + panel * run.width;
    Vector sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(d);
    }

    // A long sum leaves time to fetch the result, which has likely left the cache.
    if (block.depth >= 48) {
      const T* c = block.c + row * block.c_stride + column;
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i, c += block.c_stride) {
        if (i >= rows) break;
#pragma GCC unroll 4
        for (int j = 0; j < kVectors * kLanes<T>; j += kLine<T>) hwy::Prefetch(c + j);
      }
    }

    const T* b = run.b + panel * run.b_panel_stride;
    const int64_t b_stride = kInRuns ? kVectors * kLanes<T> : run.b_stride;
    const int64_t* offset = block.a_depth;
    const int64_t* const end = offset + block.depth;
    const auto add_term = [&](int64_t at) HWY_ATTR __attribute__((always_inline)) {
      Vector factors[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, b + starts[v]);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const Vector element = kForm == Form::kByColumn ? hn::LoadU(d, a[i] + (at + column)) : hn::Set(d, a[i][at]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[i][v] = add_product<T, kForm>(sums[i][v], element, factors[v]);
        // The main tile reads the second-level cache faster than the processor fetches ahead by itself.
        if (kVectors == kUsualVectors && is_dense(kForm) && i * kLine<T> < kVectors * kLanes<T>)
          hwy::Prefetch(b + 8 * b_stride + i * kLine<T>);
      }
      b += b_stride;
    };
    if constexpr (kInRuns && kVectors == 1 && kForm == Form::kPlain) {
      for (; end - offset >= kRun; offset += kRun) {
        Vector factors[kRun];
#pragma GCC unroll 4
        for (int k = 0; k < kRun; ++k, b += b_stride) factors[k] = hn::LoadU(d, b);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const T* elements = a[i] + *offset;
          asm("" : "+r"(elements));  // A multiply-add that reads its element is one operation, if it needs no index.
#pragma GCC unroll 4
          for (int k = 0; k < kRun; ++k) sums[i][0] = hn::MulAdd(hn::Set(d, elements[k]), factors[k], sums[i][0]);
        }
      }
    } else if constexpr (kInRuns) {
      for (; end - offset >= kRun; offset += kRun) {
#pragma GCC unroll 4
        for (int k = 0; k < kRun; ++k) add_term(*offset + (kForm == Form::kPairs ? 2 * k : k));
      }
    }
    for (const int64_t* b_offset = block.b_depth; offset != end; ++offset) {
      if constexpr (kForm == Form::kGathered) b = block.b + column + *b_offset++;
      add_term(*offset);
    }

    if (block.alpha != 1) {
      const Vector alpha = hn::Set(d, block.alpha);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Mul(sums[i][v], alpha);
      }
    }
    // The whole addend is read before anything is written, since it may be `c` and vectors may overlap.
    if (block.addend.data) {
      const Vector beta = hn::Set(d, block.beta);
      const T* addend = &block.addend(row, column);
      const bool one_per_row = block.addend.column_stride == 0;
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        if (i >= rows) break;
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[i][v] =
              hn::MulAdd(beta, one_per_row ? hn::Set(d, *addend) : hn::LoadU(d, addend + starts[v]), sums[i][v]);
        addend += block.addend.row_stride;
      }
    }
    const int64_t c_stride = block.c_stride;
    T* c = block.c + row * c_stride + column;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      if (i >= rows) break;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[i][v], d, c + starts[v]);
      c += c_stride;
    }
  }
}

template <int kVectors, Form kForm, class T>
HWY_NOINLINE void multiply_run(const Block<T>& block, const PanelRun<T>& run) {
  constexpr int kRows = most_rows(kVectors);
  int64_t row = 0;
  if constexpr (kVectors <= kUsualVectors && is_dense(kForm) && kLanes<T> != 1) {
    const bool in_runs = block.a_in_runs && run.width == kVectors * kLanes<T> && run.b_stride == run.width;
    // A tile of two rows waits on its own sums, so two of four are quicker than it and one of six.
    const int64_t tall_rows = block.rows - (kRows == 6 && block.rows % kRows == 2 ? 8 : 0);
    for (; in_runs && row + kRows <= tall_rows; row += kRows)
      multiply_tiles<kRows, kVectors, kForm, false, true>(block, run, row);
    if constexpr (kVectors == kUsualVectors)
      for (; in_runs && row + 4 <= block.rows; row += 4)
        multiply_tiles<4, kVectors, kForm, false, true>(block, run, row);
  }
  for (; row + kRows <= block.rows; row += kRows) multiply_tiles<kRows, kVectors, kForm, false>(block, run, row);
  for (; row + 2 < block.rows; row += 4) multiply_tiles<4, kVectors, kForm, true>(block, run, row);
  if (row < block.rows) multiply_tiles<2, kVectors, kForm, true>(block, run, row);
}

template <class T, Form kForm = Form::kPlain>
void multiply(const Block<T>& block) {
  int64_t count = std::max<int64_t>(1, kPanels<T>.usual_count(block.columns));
  for (int64_t column = 0; column < block.columns; count = 1) {
    const int64_t remaining = block.columns - column;
    const int64_t width = kPanels<T>.next(remaining);
    if (remaining % kPanels<T>.usual == 0) count = remaining / width;
    const int64_t b_stride = block.packed_depth ? width : block.b_stride;
    const int64_t per_column = block.packed_depth ? block.packed_depth : 1;
    const T* b = block.b + column * per_column + block.b_first * b_stride;
    const PanelRun<T> run{column, width, count, b, b_stride, width * per_column};
    if (width <= kLanes<T>)
      multiply_run<1, kForm>(block, run);
    else if (width <= 2 * kLanes<T>)
      multiply_run<2, kForm>(block, run);
    else if (width <= 3 * kLanes<T>)
      multiply_run<3, kForm>(block, run);
    else
      multiply_run<kMaxVectors, kForm>(block, run);
    column += count * width;
  }
}

template <class T>
void multiply_by_column(const Block<T>& block) {
  const T* b = block.b + block.b_first * block.b_stride;
  multiply_run<1, Form::kByColumn>(block,
                                   PanelRun<T>{0, kLanes<T>, block.columns / kLanes<T>, b, block.b_stride, kLanes<T>});
}

template <class T>
void multiply_gathered(const Block<T>& block) {
  constexpr int64_t kWidth = kGatheredVectors * kLanes<T>;
  multiply_run<kGatheredVectors, Form::kGathered>(block, PanelRun<T>{0, kWidth, block.columns / kWidth, block.b, 0, 0});
}

template <int kRows, int kColumns, class Stored>
void add_dot_tiles(const Dots<Stored>& dots) {
  using T = Wide<Stored>;
  const hn::ScalableTag<T> d;
  using Vector = hn::Vec<decltype(d)>;
  const int64_t whole = dots.depth - dots.depth % kLanes<T>;
  const Stored* b[kColumns];
#pragma GCC unroll 4
  for (int j = 0; j < kColumns; ++j) b[j] = dots.b + std::min<int64_t>(j, dots.columns - 1) * dots.b_stride;

  // A tile's rows lie far apart, so that `a` is read as a few long streams, which the prefetchers follow best.
  const int64_t spacing = (dots.rows + kRows - 1) / kRows;
  for (int64_t row = 0; row < spacing; ++row) {
    const Stored* a[kRows];
    Vector sums[kRows][kColumns];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      a[i] = dots.a + std::min(row + i * spacing, dots.rows - 1) * dots.a_stride;
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::Zero(d);
    }
    for (int64_t k = 0; k < whole; k += kLanes<T>) {
      Vector elements[kRows];
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        elements[i] = load_widened(d, a[i] + k);
        // Widening takes instructions, so the processor would look less far ahead by itself.
        if constexpr (!std::is_same_v<Stored, T>) hwy::Prefetch(a[i] + k + 16 * kLine<Stored>);
      }
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const Vector factor = load_widened(d, b[j] + k);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(elements[i], factor, sums[i][j]);
      }
    }
    T totals[kRows][kColumns];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) totals[i][j] = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
    }
    for (int64_t i = 0; i < kRows && row + i * spacing < dots.rows; ++i) {
      for (int64_t j = 0; j < dots.columns; ++j) {
        T total = totals[i][j];
        for (int64_t k = whole; k < dots.depth; ++k)
          total += dots.a[(row + i * spacing) * dots.a_stride + k] * dots.b[j * dots.b_stride + k];
        dots.c(row + i * spacing, j) += dots.alpha * total;
      }
    }
  }
}

/// A lone sum is kept in four parts, since one would leave the processor waiting.
template <class Stored>
void add_one_dot(const Dots<Stored>& dots) {
  using T = Wide<Stored>;
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  const Stored *const a = dots.a, *const b = dots.b;
  int64_t k = 0;
  while (k + 4 * kLanes<T> <= dots.depth) {
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part, k += kLanes<T>)
      sums[part] = hn::MulAdd(load_widened(d, a + k), load_widened(d, b + k), sums[part]);
  }
  for (; k + kLanes<T> <= dots.depth; k += kLanes<T>)
    sums[0] = hn::MulAdd(load_widened(d, a + k), load_widened(d, b + k), sums[0]);
  T total = hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
  for (; k < dots.depth; ++k) total += a[k] * b[k];
  dots.c(0, 0) += dots.alpha * total;
}

template <class T>
void add_dots(const Dots<T>& dots) {
  // No thread's part of a larger product is this small, so the order of a sum still depends on the shape alone.
  if (dots.rows == 1 && dots.columns == 1) return add_one_dot(dots);
  if (dots.columns == 1) return add_dot_tiles<4, 1>(dots);
  if (dots.columns == 2) return add_dot_tiles<4, 2>(dots);
  add_dot_tiles<3, Dots<T>::kMaxColumns>(dots);
}

template <class T>
constexpr Kernels<T> kKernels{kPanels<T>,  multiply<T>,    multiply_by_column<T>, multiply_gathered<T>,
                              add_dots<T>, add_dots<Half>, add_dots<BFloat16>};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3

float pair_up(const Pairing& p) {
  const hn::ScalableTag<float> d;
  const hn::ScalableTag<uint32_t> words;
  // One less than each magnitude's bits, which sends zero to the far end.
  const auto one = hn::Set(words, 1), magnitude = hn::Set(words, 0x7fffffff);
  auto least = hn::Set(words, std::bit_cast<uint32_t>(std::numeric_limits<float>::max()) - 1);
  for (int64_t line = 0; line < p.lines; ++line) {
    for (int64_t j = 0; j < p.length; j += kLanes<float>) {
      const int64_t count = std::min(kLanes<float>, p.length - j), at = line * p.from_stride + j;
      const auto first = hn::BitCast(words, load_first(d, p.first + at, count));
      const auto second = hn::BitCast(words, load_first(d, p.second + at, count));
      least =
          hn::Min(least, hn::Min(hn::Sub(hn::And(first, magnitude), one), hn::Sub(hn::And(second, magnitude), one)));
      // The upper half's product is added first.
      store_first(hn::BitCast(d, hn::Or(first, hn::ShiftRight<16>(second))), d, p.to + line * p.to_stride + j, count);
    }
  }
  return std::bit_cast<float>(hn::GetLane(hn::MinOfLanes(words, least)) + 1);
}

const Kernels<float>* float_kernels() {
  static const Kernels<float> kernels = [] {
    Kernels<float> all = kKernels<float>;
    // The gain has been measured on AMD's processors alone.
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"))
      all.multiply_pairs = multiply<float, Form::kPairs>, all.pair_up = pair_up;
    return all;
  }();
  return &kernels;
}

#else

const Kernels<float>* float_kernels() { return &kKernels<float>; }

#endif

const Kernels<double>* double_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace pullback::kernels::tiles::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels::tiles {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <class T>
const Kernels<T>& for_this_processor() {
  if constexpr (std::is_same_v<T, float>)
    return *PULLBACK_FOR_TARGET(float_kernels)();
  else
    return *PULLBACK_FOR_TARGET(double_kernels)();
}

template const Kernels<float>& for_this_processor();
template const Kernels<double>& for_this_processor();

}  // namespace pullback::kernels::tiles
#endif
