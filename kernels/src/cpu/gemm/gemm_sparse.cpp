// One row of `c` is summed at a time, over the set bits of a mask of `a`'s row. Each multiply-add then loads from `b`,
// so a piece of `b` must stay in the first-level cache.
#include "cpu/gemm/gemm_sparse.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/tiles.h"
#include "cpu/simd/simd_choice.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/gemm_sparse.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using gemm::Product;
template <class T>
using ByTiles = FunctionRef<void(const Product<T>&)>;

// With wider vectors the cache holds too few rows of `b`.
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;
using simd::Pack;

constexpr int64_t kMaskBits = 64;
constexpr int kMaxVectors = 12, kMinVectors = kMaxVectors / 2;
constexpr int64_t kMinRows = 32, kMaxRows = 192, kMinTerms = 32;

template <class T>
constexpr int64_t kLanes = Pack<T>::kLanes;
template <class T>
constexpr int64_t kMinColumns = 8 * kLanes<T>;

/// Judges by a sample of `a` that is spread without a period. A dense matrix is known after a few elements.
template <class T>
double share_of_time(const Product<T>& p) {
  constexpr int kSamples = 96, kFirstSamples = 10;
  if (p.m < kMinRows || p.n < kMinColumns<T> || p.k < kMinTerms) return 1;
  // As shares of the tiles' time: a term costs a little more here, and both operands are read once more.
  constexpr double kPerTerm = 1.1, kBreakEven = 0.8;
  const double preparing = 2.0 * kLanes<T> / static_cast<double>(p.n) +
                           (p.packed_b ? 12.0 : 4.0) / static_cast<double>(std::min(p.m, kMaxRows));
  const auto spread = [](int index, uint32_t step, int64_t size) {
    return static_cast<int64_t>(index * step * 0x1p-32 * static_cast<double>(size));
  };
  int terms = 0;
  for (int index = 1; index <= kSamples; ++index) {
    terms += p.a(spread(index, 0xc13fa9a9, p.m), spread(index, 0x91e10da5, p.k)) != 0;
    if (index == kFirstSamples && terms == index) return 1;
  }
  const double share = kPerTerm * terms / kSamples + preparing;
  return share < kBreakEven ? share : 1;
}

/// What the vectors of an operand have held.
template <class T>
class Survey {
 public:
  PULLBACK_SIMD Survey() : least_(std::numeric_limits<double>::infinity()), greatest_(0) {}

  /// Returns a bit for each element that is not zero.
  HWY_INLINE uint8_t add(Pack<T> values) {
    const hn::RebindToUnsigned<Tag> whole;
    const hn::Repartition<int32_t, Tag> words;
    // One step down from zero is a NaN, which the minimum passes over.
    const auto below = hn::Sub(hn::BitCast(whole, abs(values).raw), hn::Set(whole, 1));
    least_ = at_most(least_, hn::BitCast(Tag(), below));
    greatest_ = hn::BitCast(Tag(), hn::Max(hn::BitCast(words, greatest_.raw), hn::BitCast(words, abs(values).raw)));
    uint8_t zeros[8];
    hn::StoreMaskBits(Tag(), (values == 0).raw, zeros);
    return zeros[0] ^ ((1 << kLanes<T>)-1);
  }

  /// Just under the least magnitude other than zero, or NaN if an element was not finite.
  HWY_INLINE double least() const {
    return all(is_finite(greatest_)) ? hn::GetLane(hn::MinOfLanes(Tag(), least_.raw))
                                     : std::numeric_limits<double>::quiet_NaN();
  }

 private:
  using Tag = typename Pack<T>::Tag;

  Pack<T> least_;
  Pack<T> greatest_;  // Only the exponent is right.
};

/// A skipped term changes nothing, unless it is zero times infinity or it meets a sum that has underflowed to -0. Above
/// this bound every product is a multiple of the least denormal, so none does.
template <class T>
constexpr double kMinProduct = std::numeric_limits<T>::min() * 8.0 / std::numeric_limits<T>::epsilon();

/// Up to `kMaskBits` terms of some rows' sums. `b` and `earlier` have rows of the sums' own width.
template <class T>
struct Terms {
  int64_t rows;
  const T* a;
  int64_t a_stride;
  const uint64_t* masks;
  const T* b;
  const T* earlier;  ///< The sums so far, or null.
  T* sums;
  int64_t sums_stride;
};

template <class T, int kVectors = kMaxVectors>
void add_terms(const Terms<T> terms, int64_t vectors) {
  if constexpr (kVectors > kMinVectors)
    if (vectors < kVectors) return add_terms<T, kVectors - 1>(terms, vectors);
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  const typename Pack<T>::Tag d;
  for (int64_t row = 0; row < terms.rows; ++row) {
    const T* const a = terms.a + row * terms.a_stride;
    T* const to = terms.sums + row * terms.sums_stride;
    typename Pack<T>::Raw sums[kVectors];
#pragma GCC unroll 12
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = terms.earlier ? hn::LoadU(d, terms.earlier + row * kWidth + v * kLanes<T>) : hn::Zero(d);
      if (v % 2 == 0) __builtin_prefetch(to + v * kLanes<T>);
    }
    for (uint64_t mask = terms.masks[row]; mask != 0; mask &= mask - 1) {
      const int64_t k = std::countr_zero(mask);
      const auto element = hn::Set(d, a[k]);
      const T* b = terms.b + k * kWidth;
      asm("" : "+r"(b));  // A multiply-add that reads memory is one operation, if it needs no index.
#pragma GCC unroll 12
      for (int v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(element, hn::LoadU(d, b + v * kLanes<T>), sums[v]);
    }
#pragma GCC unroll 12
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, to + v * kLanes<T>);
  }
}

/// `c = alpha * sums + beta * addend`, rounded as the tiles do.
template <class T>
void finish(const Product<T>& p, const T* sums, int64_t sums_stride) {
  const Pack<T> alpha = p.alpha, beta = p.beta;
  for (int64_t i = 0; i < p.m; ++i, sums += sums_stride) {
    const T* const addend = p.addend.data ? &p.addend(i, 0) : nullptr;
    T* const c = &p.c(i, 0);
    for (int64_t j = 0, n = p.n; j < n; j += kLanes<T>) {
      Pack<T> value = Pack<T>::load(sums + j) * alpha;
      if (addend && p.addend.column_stride == 0)
        value = mul_add(beta, Pack<T>(*addend), value);
      else if (addend)
        value = mul_add(beta, simd::load_within(addend + j, n - j), value);
      simd::store_within(value, c + j, n - j);
    }
  }
}

/// Copies `from` into rows `stride` apart, whose spare ends are zero.
template <class T>
void pack(T* to, int64_t stride, MatrixRef<const T> from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows && columns < stride; ++i) Pack<T>(0).store(to + (i + 1) * stride - kLanes<T>);
  copy_block(to, from.data, {{rows, stride, from.row_stride}, {columns, 1, from.column_stride}});
}

/// A product of at most `kMaxRows` rows, whose terms are summed in one piece.
template <class T>
void multiply_block(const Product<T>& p, ByTiles<T> by_tiles) {
  constexpr int64_t kWidest = kMaxVectors * kLanes<T>;
  const int64_t depth = round_up(p.k, kLanes<T>);
  const bool packs_a = p.a.column_stride != 1 || depth != p.k;
  const Scratch<T> memory((p.k + p.m) * kWidest + (packs_a ? p.m * depth : 0));
  T *const b = memory.data(), *const sums = b + p.k * kWidest, *const packed_a = sums + p.m * kWidest;
  if (packs_a) pack(packed_a, depth, p.a, p.m, p.k);
  const MatrixRef<const T> a = packs_a ? MatrixRef<const T>{packed_a, depth, 1} : p.a;

  Survey<T> of_a;
  uint64_t masks[tiles::kMaxDepth / kMaskBits][kMaxRows];
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t k = 0; k < depth; k += kMaskBits) {
      const T* const terms = &a(i, k);
      uint64_t mask = 0;
      for (int64_t bit = 0; bit < std::min(kMaskBits, depth - k); bit += kLanes<T>)
        mask |= uint64_t{of_a.add(Pack<T>::load(terms + bit))} << bit;
      masks[k / kMaskBits][i] = mask;
    }
  }

  const int64_t vectors = divide_up(p.n, kLanes<T>), panels = divide_up(vectors, kMaxVectors);
  for (int64_t index = 0; index < panels; ++index) {
    const int64_t j = vectors * index / panels * kLanes<T>, width = vectors * (index + 1) / panels * kLanes<T> - j;
    const Product<T> panel = p.part(0, p.m, j, std::min(width, p.n - j));
    pack(b, width, panel.b, p.k, panel.n);
    Survey<T> of_b;
    for (int64_t at = 0; at < p.k * width; at += kLanes<T>) of_b.add(Pack<T>::load(b + at));
    if (!(of_a.least() * of_b.least() >= kMinProduct<T>)) {
      by_tiles(panel);
      continue;
    }
    const bool is_plain = p.alpha == 1 && !p.addend.data && panel.n == width;
    for (int64_t k = 0; k < p.k; k += kMaskBits) {
      const bool writes_c = is_plain && k + kMaskBits >= p.k;
      add_terms<T>({p.m, &a(0, k), a.row_stride, masks[k / kMaskBits], b + k * width, k > 0 ? sums : nullptr,
                    writes_c ? panel.c.data : sums, writes_c ? p.c.row_stride : width},
                   width / kLanes<T>);
    }
    if (!is_plain) finish(panel, sums, width);
  }
}

template <class T>
bool try_product(const Product<T>& p, int64_t depth, ByTiles<T> by_tiles) {
  if (depth < kMinTerms || share_of_time(p) == 1) return false;
  const int64_t most_rows = tiles::even_piece(p.m, kMaxRows);
  for (int64_t i = 0; i < p.m; i += most_rows) {
    Product<T> block = p.part(i, std::min(most_rows, p.m - i), 0, p.n);
    block.packed_b = nullptr;
    for (int64_t k = 0; k < p.k; k += depth, block.accumulate()) {
      block.k = std::min(depth, p.k - k), block.a = p.a.from(i, k), block.b = p.b.from(k, 0);
      multiply_block(block, by_tiles);
    }
  }
  return true;
}

#else

template <class T>
double share_of_time(const Product<T>&) {
  return 1;
}
template <class T>
bool try_product(const Product<T>&, int64_t, ByTiles<T>) {
  return false;
}

#endif

double share_for_floats(const Product<float>& p) { return share_of_time(p); }
double share_for_doubles(const Product<double>& p) { return share_of_time(p); }
bool try_floats(const Product<float>& p, int64_t depth, ByTiles<float> by_tiles) {
  return try_product(p, depth, by_tiles);
}
bool try_doubles(const Product<double>& p, int64_t depth, ByTiles<double> by_tiles) {
  return try_product(p, depth, by_tiles);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(share_for_floats);
HWY_EXPORT(share_for_doubles);
HWY_EXPORT(try_floats);
HWY_EXPORT(try_doubles);

template <class T>
double gemm::share_left_by_zeros(const Product<T>& product) {
  if constexpr (std::is_same_v<T, float>)
    return PULLBACK_FOR_TARGET(share_for_floats)(product);
  else
    return PULLBACK_FOR_TARGET(share_for_doubles)(product);
}

template <class T>
bool gemm::try_skipping_zeros(const Product<T>& product, int64_t depth, FunctionRef<void(const Product<T>&)> by_tiles) {
  if constexpr (std::is_same_v<T, float>)
    return PULLBACK_FOR_TARGET(try_floats)(product, depth, by_tiles);
  else
    return PULLBACK_FOR_TARGET(try_doubles)(product, depth, by_tiles);
}

template double gemm::share_left_by_zeros(const Product<float>&);
template double gemm::share_left_by_zeros(const Product<double>&);
template bool gemm::try_skipping_zeros(const Product<float>&, int64_t, FunctionRef<void(const Product<float>&)>);
template bool gemm::try_skipping_zeros(const Product<double>&, int64_t, FunctionRef<void(const Product<double>&)>);

}  // namespace pullback::kernels
#endif
