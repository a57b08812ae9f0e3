#include "cpu/gemm/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <type_traits>

#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/gemm_plan.h"
#include "cpu/gemm/gemm_sparse.h"
#include "cpu/gemm/pairs.h"
#include "cpu/gemm/streams.h"
#include "cpu/gemm/tiles.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace gemm {
namespace {

constexpr int64_t kLevel1Bytes = 32 << 10;
constexpr int64_t kRowChunk = 48;   // A multiple of every tile's height.
constexpr int64_t kMaxTerms = 256;  // Summed at a time.
static_assert(kMaxTerms <= tiles::kMaxDepth);
constexpr int64_t kStagedRows = 480;
constexpr int64_t kStagedColumns = 256;
constexpr int64_t kFewRows = 8;         // Too few to repay packing `b`.
constexpr int64_t kMinPairedSide = 32;  // Enough to repay pairing the other factor.
constexpr int64_t kMinStreamedColumns = 128;
constexpr int64_t kPackingGrain = 1 << 13;
constexpr int64_t kDotDepth = 4096;
constexpr int64_t kMaxLoopedWork = 128;        // Multiply-adds that take less time than setting tiles up.
constexpr int64_t kMinRereadColumns = 128;     // Enough panels to repay rearranging the `a` that each of them reads.
constexpr int64_t kMaxPrefetchedStride = 512;  // In bytes. A prefetcher loses track of longer steps within a page.

constexpr auto kConsecutive = [] {
  std::array<int64_t, kMaxTerms> offsets{};
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}();

/// A packed block of `b` stays in the second-level cache. Its width has no effect on rounding.
int64_t packed_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t cache = 0;
#endif
  return std::clamp<int64_t>(cache / 2, 128 << 10, 768 << 10);
}

/// Whether `rows` rows, `stride` apart, are too scattered for the caches and their prefetchers.
template <class T>
bool is_scattered(int64_t rows, int64_t stride) {
  const int64_t bytes = stride * static_cast<int64_t>(sizeof(T));
  return bytes > kMaxPrefetchedStride && rows * bytes > kLevel1Bytes;
}

template <class T, class Factor>
void by_loops(const Product<T, Factor>& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      T sum = 0;
      for (int64_t k = 0; k < p.k; ++k) sum += p.a(i, k) * p.b(k, j);
      p.c(i, j) = p.addend.data ? p.alpha * sum + p.beta * p.addend(i, j) : p.alpha * sum;
    }
  }
}

template <class T, class Factor>
void by_dots(const Product<T, Factor>& p) {
  for (int64_t i = 0; i < p.m; ++i)
    for (int64_t j = 0; j < p.n; ++j) p.c(i, j) = p.addend.data ? p.beta * p.addend(i, j) : 0;
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  for (int64_t k = 0; k < p.k; k += kDotDepth)
    kernels.add(tiles::Dots<Factor>{p.m, p.n, std::min(kDotDepth, p.k - k), &p.a(0, k), p.a.row_stride, &p.b(k, 0),
                                    p.b.column_stride, p.c, p.alpha});
}

template <class T, class Factor>
void pack_panels(const tiles::Panels& panels, T* to, MatrixRef<const Factor> b, int64_t depth, int64_t columns) {
  int64_t count = std::max<int64_t>(1, panels.usual_count(columns));
  for (int64_t column = 0; column < columns; count = 1) {
    const int64_t width = panels.next(columns - column), stride = std::max(width, panels.lanes);
    if (width < stride) std::fill_n(to, depth * stride, T(0));
    copy_block(
        to + column * depth, &b(0, column),
        {{count, width * depth, width * b.column_stride}, {depth, stride, b.row_stride}, {width, 1, b.column_stride}});
    column += count * width;
  }
}

/// Where the tiles read a factor that is not packed. A 16-bit one always is.
template <class Factor>
const Wide<Factor>* in_place(const Factor& first) {
  if constexpr (std::is_same_v<Factor, Wide<Factor>>) return &first;
  return nullptr;
}

template <class T, class Factor>
void by_dense_tiles(const tiles::Kernels<T>& kernels, const Product<T, Factor>& p, const Plan& plan) {
  const int64_t most_depth = plan.depth;
  const tiles::Panels& panels = kernels.panels;
  const bool narrow = p.n < panels.lanes;
  const bool packs_a = plan.packs_a, packs_b = !p.packed_b && (narrow || plan.packs_b);
  const int64_t most_columns = std::max<int64_t>(packed_bytes() / sizeof(T) / most_depth, 2 * panels.usual);
  const int64_t column_blocks = p.packed_b || p.n <= most_columns ? 1 : divide_up(p.n, most_columns);
  // Packed rows are padded, so that they do not share cache sets.
  const int64_t a_stride = packs_a ? round_up(most_depth, 16) | 16 : p.a.row_stride;
  const int64_t a_step = packs_a ? 1 : p.a.column_stride;
  const int64_t a_room = packs_a ? kRowChunk * a_stride : 0;
  const int64_t b_room = packs_b ? (std::min(p.n, most_columns) + 2 * panels.usual) * most_depth : 0;
  std::optional<Scratch<T>> scratch;
  if (packs_a || packs_b) scratch.emplace(a_room + b_room);
  constexpr bool kMayPair = std::is_same_v<Factor, BFloat16>;
  std::optional<Pairs> pairs;
  if constexpr (kMayPair)
    if (kernels.multiply_pairs && std::min(p.m, p.n) >= kMinPairedSide)
      pairs.emplace(kernels, a_stride, a_room, b_room);

  int64_t a_rows[kRowChunk], a_depth[kMaxTerms];
  for (int64_t i = 0; i < std::min(p.m, kRowChunk); ++i) a_rows[i] = i * a_stride;
  if (a_step != 1)
    for (int64_t k = 0; k < most_depth; ++k) a_depth[k] = k * a_step;

  for (int64_t index = 0; index < column_blocks; ++index) {
    const int64_t j = tiles::cut(p.n, panels.usual, column_blocks, index);
    const int64_t columns = tiles::cut(p.n, panels.usual, column_blocks, index + 1) - j;
    for (int64_t k = 0; k < p.k; k += most_depth) {
      const int64_t depth = std::min(most_depth, p.k - k);
      if (packs_b) pack_panels(panels, scratch->data() + a_room, p.b.from(k, j), depth, columns);
      const T* const packed = packs_b ? scratch->data() + a_room : p.packed_b ? p.packed_b + k * p.n : nullptr;
      if constexpr (kMayPair)
        if (pairs) pairs->take_b(packed, depth, columns);
      for (int64_t i = 0; i < p.m; i += kRowChunk) {
        const int64_t rows = std::min(kRowChunk, p.m - i);
        if (packs_a)
          copy_block(scratch->data(), &p.a(i, k), {{rows, a_stride, p.a.row_stride}, {depth, 1, p.a.column_stride}});
        tiles::Block<T> block{.rows = rows,
                              .columns = std::max(columns, panels.lanes),
                              .depth = depth,
                              .a = packs_a ? scratch->data() : in_place(p.a(i, k)),
                              .a_rows = a_rows,
                              .a_depth = a_step == 1 ? kConsecutive.data() : a_depth,
                              .a_in_runs = a_step == 1,
                              .b = packed ? packed : in_place(p.b(k, j)),
                              .b_stride = p.b.row_stride,
                              .packed_depth = packed ? depth : 0,
                              .b_first = 0,
                              .c = &p.c(i, j),
                              .c_stride = p.c.row_stride,
                              .alpha = p.alpha,
                              .beta = p.beta,
                              .addend = p.addend.data ? p.addend.from(i, j) : p.addend};
        if (k > 0) block.accumulate();
        if constexpr (kMayPair)
          if (pairs && pairs->try_multiply(block, scratch->data())) continue;
        kernels.multiply(block);
      }
    }
  }
}

/// The rows of `c` are contiguous and have room for at least one vector.
template <class T, class Factor>
void by_tiles_in_place(const tiles::Kernels<T>& kernels, Product<T, Factor> p, const Plan& plan) {
  if (p.addend.data && p.addend.column_stride != 0 && (p.n < kernels.panels.lanes || p.addend.column_stride != 1)) {
    copy_block(p.c.data, p.addend.data, {{p.m, p.c.row_stride, p.addend.row_stride}, {p.n, 1, p.addend.column_stride}});
    p.addend = {p.c.data, p.c.row_stride, 1};
  }
  if (p.m <= kMaxStreamedRows && p.b.column_stride == 1 && p.n >= kMinStreamedColumns && !p.packed_b &&
      (plan.packs_b || p.k * p.b.row_stride * static_cast<int64_t>(sizeof(T)) > packed_bytes()))
    return by_streams(p, plan.depth);
  const auto densely = [&](const Product<T, Factor>& part) { by_dense_tiles(kernels, part, plan); };
  if constexpr (std::is_same_v<T, Factor>)
    if (try_skipping_zeros<T>(p, plan.depth, densely)) return;
  densely(p);
}

template <class T, class Factor>
bool is_staged(const Product<T, Factor>& p, int64_t lanes) {
  return p.c.column_stride != 1 || p.n < lanes;
}

template <class T, class Factor>
void by_tiles(const Product<T, Factor>& p, const Plan& plan) {
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  const int64_t lanes = kernels.panels.lanes;
  if (!is_staged(p, lanes)) return by_tiles_in_place(kernels, p, plan);

  // Tiles cannot write this result, so it passes through a buffer.
  const int64_t stride = round_up(std::min(p.n, kStagedColumns), lanes), height = std::min(p.m, kStagedRows);
  const Scratch<T> buffer(height * stride);
  if (p.n % kStagedColumns < lanes && p.addend.data) std::fill_n(buffer.data(), height * stride, T(0));
  for (int64_t j = 0; j < p.n; j += kStagedColumns) {
    for (int64_t i = 0; i < p.m; i += height) {
      Product<T, Factor> part = p.part(i, std::min(height, p.m - i), j, std::min(kStagedColumns, p.n - j));
      part.c = {buffer.data(), stride, 1};
      by_tiles_in_place(kernels, part, plan);
      copy_block<T>(&p.c(i, j), buffer.data(), {{part.m, p.c.row_stride, stride}, {part.n, p.c.column_stride, 1}});
    }
  }
}

/// Roughly, in units of one vector's multiply-add.
struct Cost {
  double arithmetic;
  double moving;
};

template <class T>
Cost cost_of_tiles(const Product<T>& p, int64_t lanes) {
  const auto m = static_cast<double>(p.m), n = static_cast<double>(p.n), k = static_cast<double>(p.k);
  const double vectors =
      p.n <= lanes ? (p.a.column_stride == 1 ? 1.2 : 1.6) : static_cast<double>(divide_up(p.n, lanes));
  const double packing_b = p.b.column_stride == 1 ? 0 : p.b.row_stride == 1 ? 0.45 : 1.5;
  const double packing_a = p.a.column_stride <= 1 ? 0 : 0.1;
  const double staging = !is_staged(p, lanes) ? 0 : p.c.row_stride == 1 && p.n >= 4 ? 0.7 : 1.5;
  return {std::max(m, 4.0) * vectors * k, packing_b * k * n + packing_a * m * k + staging * m * n};
}

/// Only the zeros of `a` can be skipped, so a sparse `b` may be worth turning the product over. Then both sides are
/// long, and the bits are the same either way.
template <class T>
bool prefers_transposed(const Product<T>& p, int64_t lanes) {
  const Product<T> sides[] = {p, p.transposed()};
  const Cost costs[] = {cost_of_tiles(sides[0], lanes), cost_of_tiles(sides[1], lanes)};
  const bool usual = costs[1].arithmetic + costs[1].moving < costs[0].arithmetic + costs[0].moving;
  if constexpr (std::is_floating_point_v<T>) {
    constexpr double kMinSampledCost = 1e5;  // A smaller product is over before looking for zeros has paid.
    const double share = costs[usual].arithmetic < kMinSampledCost ? 1 : share_left_by_zeros(sides[!usual]);
    if (share == 1) return usual;
    // Moving is counted at its worst, with strides that share cache sets, and worse for a matrix that leaves the cache.
    constexpr int64_t kMaxCachedMatrix = 1 << 16;
    constexpr double kCachedMove = 4, kUncachedMove = 6;
    const double weight =
        std::max(p.m * p.n, std::max(p.m, p.n) * p.k) <= kMaxCachedMatrix ? kCachedMove : kUncachedMove;
    const double kept = costs[usual].arithmetic * share_left_by_zeros(sides[usual]) + weight * costs[usual].moving;
    if (costs[!usual].arithmetic * share + weight * costs[!usual].moving < kept) return !usual;
  }
  return usual;
}

/// A few columns would leave most lanes of a tile empty. Dots fill them along the sum, if it repays adding the lanes
/// up.
template <class T>
bool suits_dots(const Product<T>& p, int64_t lanes) {
  return p.n <= tiles::Dots<T>::kMaxColumns && p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= 2 * lanes * p.n;
}

}  // namespace

template <class T>
Plan plan(const Product<T>& p) {
  if constexpr (std::is_floating_point_v<Wide<T>>) {
    if (p.k > 0 && (p.m * p.n > kMaxLoopedWork || p.m * p.n * p.k > kMaxLoopedWork)) {
      const int64_t lanes = tiles::for_this_processor<Wide<T>>().panels.lanes;
      const Product<T> flipped = p.transposed();
      if (suits_dots(p.n <= p.m ? p : flipped, lanes)) return {Plan::kDots, p.n > p.m, p.k};

      const bool transposed = prefers_transposed(p, lanes);
      const Product<T>& chosen = transposed ? flipped : p;
      const int64_t depth = tiles::even_piece(p.k, kMaxTerms);
      if (!std::is_same_v<T, Wide<T>>) return {Plan::kTiles, transposed, depth, /*packs_a=*/true, /*packs_b=*/true};
      const MatrixRef<const T>&a = chosen.a, &b = chosen.b;
      const bool rereads_a =
          chosen.n >= kMinRereadColumns && depth * a.column_stride * static_cast<int64_t>(sizeof(T)) > kLevel1Bytes;
      return {Plan::kTiles, transposed, depth,
              (rereads_a || is_scattered<T>(depth, a.column_stride)) && a.column_stride > a.row_stride,
              b.column_stride != 1 || (chosen.m > kFewRows && is_scattered<T>(depth, b.row_stride))};
    }
  }
  return {Plan::kLoops, false, p.k};
}

template <class Factor>
void run(const Plan& plan, const Product<Wide<Factor>, Factor>& product) {
  if constexpr (std::is_floating_point_v<Wide<Factor>>) {
    if (plan.method == Plan::kTiles) return by_tiles(product, plan);
    if (plan.method == Plan::kDots) return by_dots(product);
  }
  by_loops(product);
}

template <class T>
void pack_ahead(const Plan& plan, Product<T>& p, T* room) {
  const tiles::Panels& panels = tiles::for_this_processor<T>().panels;
  // The last unit takes the ragged end, so each is cut into the panels that the whole would be.
  const int64_t units = std::max<int64_t>(1, p.n / panels.usual);
  parallel_for(0, units, divide_up(kPackingGrain, panels.usual * p.k), [&](int64_t first, int64_t last) {
    const int64_t j = first * panels.usual, columns = (last == units ? p.n : last * panels.usual) - j;
    for (int64_t k = 0; k < p.k; k += plan.depth) {
      const int64_t depth = std::min(plan.depth, p.k - k);
      pack_panels(panels, room + k * p.n + j * depth, p.b.from(k, j), depth, columns);
    }
  });
  p.packed_b = room;
}

template void pack_ahead(const Plan&, Product<float>&, float*);
template void pack_ahead(const Plan&, Product<double>&, double*);
template Plan plan(const Product<float>&);
template Plan plan(const Product<double>&);
template Plan plan(const Product<uint64_t>&);
template Plan plan(const Product<Half>&);
template Plan plan(const Product<BFloat16>&);
template void run(const Plan&, const Product<float>&);
template void run(const Plan&, const Product<double>&);
template void run(const Plan&, const Product<uint64_t>&);
template void run(const Plan&, const Product<float, Half>&);
template void run(const Plan&, const Product<float, BFloat16>&);

}  // namespace gemm

template <class T>
void serial_gemm(int64_t m, int64_t n, int64_t k, T alpha, MatrixRef<const T> a, MatrixRef<const T> b, T beta, T* c,
                 int64_t c_stride) {
  if (m == 0 || n == 0) return;
  const gemm::Product<T> product{m, n, k, a, b, {c, c_stride, 1}, {beta == 0 ? nullptr : c, c_stride, 1}, alpha, beta};
  const gemm::Plan plan = gemm::plan(product);
  gemm::run(plan, plan.transposed ? product.transposed() : product);
}

template void serial_gemm(int64_t, int64_t, int64_t, float, MatrixRef<const float>, MatrixRef<const float>, float,
                          float*, int64_t);
template void serial_gemm(int64_t, int64_t, int64_t, double, MatrixRef<const double>, MatrixRef<const double>, double,
                          double*, int64_t);

}  // namespace pullback::kernels
