#include "pullback/kernels/internal/contraction.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "cpu/elementwise/tile.h"
#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/contraction.h"
#include "cpu/gemm/gemm_plan.h"
#include "cpu/gemm/tiles.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace gemm {
namespace {

using tiles::kWorkPerTask;

// Below this, moving the operands and the result between distant cores' caches costs more than the second core saves.
constexpr int64_t kMinSharedWork = 5 * kWorkPerTask;
constexpr int64_t kMaxCachedElements = 1 << 19;
constexpr int64_t kColumnUnit = 16;
constexpr int64_t kRowUnit = 12, kMinTileRows = 4;

using Loops = std::span<Loop>;

/// Drops unit loops, and joins those that every operand steps through evenly.
Loops merged(Loops loops) {
  const auto encloses = [](const Loop& outer, const Loop& inner) {
    return outer.a == inner.a * inner.size && outer.b == inner.b * inner.size && outer.c == inner.c * inner.size &&
           outer.addend == inner.addend * inner.size;
  };
  size_t count = 0;
  for (Loop loop : loops) {
    if (loop.size == 1) continue;
    for (size_t i = count; i-- > 0;) {
      const Loop other = loops[i];
      if (!encloses(other, loop) && !encloses(loop, other)) continue;
      const int64_t size = loop.size * other.size;
      if (!encloses(other, loop)) loop = other;
      loop.size = size;
      loops[i] = loops[--count];
    }
    loops[count++] = loop;
  }
  return loops.first(count);
}

/// Removes the loop that would best serve as a side of the matrices: a long one, above all if it is contiguous.
template <class Predicate>
Loop take_best(Loops& loops, Predicate is_eligible) {
  const auto merit = [](const Loop& loop) { return loop.size * (loop.a == 1 || loop.b == 1 || loop.c == 1 ? 8.0 : 1); };
  Loop* best = nullptr;
  for (Loop& loop : loops)
    if (is_eligible(loop) && (!best || merit(loop) > merit(*best))) best = &loop;
  if (!best) return {1, 1, 1, 1, 0};
  std::swap(*best, loops.back());
  const Loop taken = loops.back();
  loops = loops.first(loops.size() - 1);
  return taken;
}

int64_t iterations(Loops loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

template <class T, class Factor>
Product<T, Factor> at_iteration(Product<T, Factor> product, Loops loops, int64_t index) {
  for (size_t i = loops.size(); i-- > 0 && index > 0; index /= loops[i].size) {
    const int64_t position = index % loops[i].size;
    product.a.data += position * loops[i].a;
    product.b.data += position * loops[i].b;
    product.c.data += position * loops[i].c;
    if (product.addend.data) product.addend.data += position * loops[i].addend;
  }
  return product;
}

struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;

  /// The parts go down the columns, and start at multiples of the units.
  template <class T>
  Product<T> part(const Product<T>& p, int64_t index, int64_t row_unit, int64_t column_unit) const {
    const int64_t row = index % rows, column = index / rows;
    const int64_t i = tiles::cut(p.m, row_unit, rows, row), j = tiles::cut(p.n, column_unit, columns, column);
    return p.part(i, tiles::cut(p.m, row_unit, rows, row + 1) - i, j,
                  tiles::cut(p.n, column_unit, columns, column + 1) - j);
  }
};

/// Adds up the products at iterations `[first, last)` of `sums`.
template <class Factor>
void run_sum(const Plan& plan, Product<Wide<Factor>, Factor> product, Loops sums, int64_t first, int64_t last) {
  for (int64_t index = first; index < last; ++index) {
    run(plan, at_iteration(product, sums, index));
    product.accumulate();
  }
}

/// A 16-bit result is summed as floats, in the order of its own elements, and rounded once.
template <class T>
void run_rounded_block(const Plan& plan, const Product<T>& p, Loops sums, int64_t first, int64_t last) {
  const Scratch<float> buffer(p.m * p.n);
  const bool by_columns = p.m > 1 && p.c.row_stride == 1 && (p.n == 1 || p.c.column_stride != 1);
  const MatrixRef<float> c{buffer.data(), by_columns ? 1 : p.n, by_columns ? p.m : 1};
  Product<float, T> wide{p.m, p.n, p.k, p.a, p.b, c, {}, p.alpha, p.beta};
  if (p.addend.data) {
    copy_block(c.data, p.addend.data,
               {{p.m, c.row_stride, p.addend.row_stride}, {p.n, c.column_stride, p.addend.column_stride}});
    wide.addend = {c.data, c.row_stride, c.column_stride};
  }
  run_sum(plan, wide, sums, first, last);

  const MatrixRef<T> lines = by_columns ? p.c.transposed() : p.c;
  const int64_t count = by_columns ? p.n : p.m, length = by_columns ? p.m : p.n;
  for (int64_t i = 0; i < count; ++i) {
    if (lines.column_stride == 1)
      cast_run(&lines(i, 0), kDtypeOf<T>, &buffer[i * length], kFloat, length);
    else
      for (int64_t j = 0; j < length; ++j) lines(i, j) = buffer[i * length + j];
  }
}

template <class T>
requires(!std::is_same_v<T, Wide<T>>) void run_sum(const Plan& plan, const Product<T>& p, Loops sums, int64_t first,
                                                   int64_t last) {
  // A block stays in the second-level cache, and repays widening its share of both factors.
  constexpr int64_t kBlockRows = 384, kMaxElements = 256 * kBlockRows, kPanel = 4 * kColumnUnit;
  const Grid grid{divide_up(p.m, kBlockRows), divide_up(p.n, kMaxElements / std::min(p.m, kBlockRows))};
  for (int64_t index = 0; index < grid.rows * grid.columns; ++index)
    run_rounded_block(plan, grid.part(p, index, kRowUnit, kPanel), sums, first, last);
}

/// In multiply-adds, with moving an element counted as a few.
template <class T>
double work_of(const Product<T>& p) {
  const auto m = static_cast<double>(p.m), n = static_cast<double>(p.n), k = static_cast<double>(p.k);
  return m * n * k + 4 * (m * k + k * n + m * n) + 500;
}

/// A small result of a long sum is cut along the sum, into pieces that depend on the shape alone.
template <class T>
int64_t pieces_of_sum(const Product<T>& p, int64_t terms) {
  constexpr int64_t kMaxResult = 96 * 96;  // A larger one has enough tiles to share out whole.
  constexpr double kMaxPieces = 16;        // Each has a buffer, and they are added up on one thread.
  constexpr double kMinTermsPerPiece = 1024, kMinWorkPerPiece = 4 * kWorkPerTask;  // These repay that addition.
  if (p.m * p.n > kMaxResult) return 1;
  const double work = work_of(p) * static_cast<double>(terms);
  const double pieces =
      std::min({kMaxPieces, static_cast<double>(p.k) * terms / kMinTermsPerPiece, work / kMinWorkPerPiece});
  return pieces < 2 ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(pieces)));
}

template <class T>
void run_split_sum(const Plan& plan, const Product<T>& p, Loops sums, int64_t pieces) {
  const int64_t terms = iterations(sums), area = p.m * p.n;
  const Scratch<Wide<T>> partial(pieces * area);
  parallel_for(0, pieces, 1, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      Product<Wide<T>, T> piece{p.m, p.n, p.k, p.a, p.b, {&partial[index * area], p.n, 1}, {}, 1, 0};
      if (terms >= pieces) {
        run_sum(plan, piece, sums, tiles::cut(terms, 1, pieces, index), tiles::cut(terms, 1, pieces, index + 1));
      } else {
        const int64_t start = tiles::cut(p.k, 16, pieces, index);
        piece.k = tiles::cut(p.k, 16, pieces, index + 1) - start;
        piece.a = p.a.from(0, start);
        piece.b = p.b.from(start, 0);
        run_sum(plan, piece, sums, 0, terms);
      }
    }
  });
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Wide<T> sum = 0;
      for (int64_t index = 0; index < pieces; ++index) sum += partial[index * area + i * p.n + j];
      p.c(i, j) = p.addend.data ? p.alpha * sum + p.beta * p.addend(i, j) : p.alpha * sum;
    }
  }
}

/// Cuts an m by n result into about `count` parts. Each reads its own share of `a`, and may pack its own of `b`.
Grid grid_for(int64_t m, int64_t n, int64_t count) {
  // Other kernels divide a tensor by rows, so with whole rows a thread finds its part in its own cache, if it fits.
  const double cutting_rows = m * n <= kMaxCachedElements ? 1.03 : 1;
  Grid best;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t columns = 1; columns <= std::min(count, std::max<int64_t>(1, n / kColumnUnit)); ++columns) {
    const int64_t rows = std::min(count / columns, std::max<int64_t>(1, m / kRowUnit));
    const auto height = static_cast<double>(divide_up(m, rows));
    const auto width = static_cast<double>(std::min(n, round_up(divide_up(n, columns), kColumnUnit)));
    const double cost = (height + 8) * (width + 4) * (columns > 1 ? cutting_rows : 1);
    if (cost < least) least = cost, best = {rows, columns};
  }
  return best;
}

template <class T>
void run_batch(const Plan& plan, const Product<T>& p, Loops batch, Loops sums) {
  const int64_t products = iterations(batch), terms = iterations(sums), threads = get_num_threads();
  const double work = work_of(p) * static_cast<double>(terms);
  Grid grid;
  if (threads > 1 && products < 4 * threads && work >= kMinSharedWork) {
    const int64_t each = products % threads == 0 ? 1 : products == 1 ? threads : divide_up(2 * threads, products);
    grid = grid_for(p.m, p.n, static_cast<int64_t>(std::min<double>(each, work / kWorkPerTask)));
  }
  const int64_t parts = grid.rows * grid.columns;
  if (products * parts == 1) return run_sum(plan, p, sums, 0, terms);

  // Whole panels, if there are enough to go round.
  const int64_t unit = p.n >= 8 * kColumnUnit * grid.columns ? 4 * kColumnUnit : kColumnUnit;
  // Whole tiles, unless they leave the threads' shares uneven.
  const int64_t row_unit = grid.rows <= threads ? kMinTileRows : kRowUnit;
  const auto grain = static_cast<int64_t>(std::max(1.0, kWorkPerTask / work));
  parallel_for(0, products * parts, grain, [&](int64_t task, int64_t last) {
    for (; task < last; ++task) {
      Product<T> part = at_iteration(p, batch, parts == 1 ? task : task / parts);
      if (parts > 1) part = grid.part(part, task % parts, row_unit, unit);
      run_sum(plan, part, sums, 0, terms);
    }
  });
}

/// A nest of loops as one matrix product and the loops around it.
template <class T>
struct Nest {
  Plan plan;
  Product<T> product;
  Loops batch;
  Loops sums;

  /// Whether each element's sum is complete before the addend joins it, and is computed as it is without one.
  bool adds_last() const {
    return plan.method == Plan::kTiles && product.m > 1 && sums.empty() && plan.depth >= product.k;
  }

  void run() const {
    const int64_t pieces = batch.empty() ? pieces_of_sum(product, iterations(sums)) : 1;
    pieces > 1 ? run_split_sum(plan, product, sums, pieces) : run_batch(plan, product, batch, sums);
  }
};

template <class T>
Nest<T> nest_of(const Operands<T>& operands, Loops loops) {
  // An empty sum is one empty loop, and it never steps through `a` or `b`, which may be null.
  if (std::any_of(loops.begin(), loops.end(), [](const Loop& loop) { return loop.size == 0; }))
    for (Loop& loop : loops) loop = {loop.c == 0 ? 0 : loop.size, 0, 0, loop.c, loop.addend};
  loops = merged(loops);
  const Loop k = take_best(loops, [](const Loop& loop) { return loop.c == 0; });
  const Loop m = take_best(loops, [](const Loop& loop) { return loop.c != 0 && loop.b == 0; });
  const Loop n = take_best(loops, [](const Loop& loop) { return loop.c != 0 && loop.a == 0; });
  const size_t batched =
      std::partition(loops.begin(), loops.end(), [](const Loop& loop) { return loop.c != 0; }) - loops.begin();
  const Loops batch = loops.first(batched), sums = loops.subspan(batched);

  Product<T> product{m.size,
                     n.size,
                     k.size,
                     {operands.a, m.a, k.a},
                     {operands.b, k.b, n.b},
                     {operands.c, m.c, n.c},
                     {operands.addend, m.addend, n.addend},
                     operands.alpha,
                     operands.beta};
  const Plan chosen = plan(product);
  if (chosen.transposed) {
    product = product.transposed();
    for (Loop& loop : loops) std::swap(loop.a, loop.b);
  }
  return {chosen, product, batch, sums};
}

}  // namespace

template <class T>
void run_nest(const Operands<T>& operands, Loops loops) {
  nest_of(operands, loops).run();
}

template void run_nest(const Operands<float>&, Loops);
template void run_nest(const Operands<double>&, Loops);

}  // namespace gemm

namespace {

constexpr size_t kMaxAxes = 64;

/// Fills the start of `loops`, and returns that part.
gemm::Loops loops_of(gemm::Loop* loops, const View& out, const View& a, const View& b, ContractionAxes axes,
                     const View& addend) {
  const size_t count = std::bit_width(axes.out | axes.a | axes.b);
  std::fill_n(loops, count, gemm::Loop{1, 0, 0, 0, 0});
  const auto spread = [&](const View& view, uint64_t bits, int64_t gemm::Loop::*stride) {
    for (int64_t dim = view.dim(); dim-- > 0; bits ^= std::bit_floor(bits)) {
      if (view.size(dim) == 1) continue;
      gemm::Loop& loop = loops[std::bit_width(bits) - 1];
      loop.size = view.size(dim);
      loop.*stride = view.stride(dim);
    }
  };
  spread(a, axes.a, &gemm::Loop::a);
  spread(b, axes.b, &gemm::Loop::b);
  spread(out, axes.out, &gemm::Loop::c);
  if (addend) spread(addend, axes.out, &gemm::Loop::addend);
  return {loops, count};
}

void contract_on_cpu(const View& out, const View& a, const View& b, ContractionAxes axes, const View& addend,
                     const Scalar& alpha, const Scalar& beta) {
  if (out.numel() == 0) return;
  gemm::Loop room[kMaxAxes];
  const gemm::Loops loops = loops_of(room, out, a, b, axes, addend);
  const auto run = [&]<class T, class Number = Wide<T>> {
    gemm::run_nest<T>({a.as<T>(), b.as<T>(), out.as<T>(), addend.as<T>(),
                       static_cast<Wide<T>>(alpha.unchecked<Number>()), static_cast<Wide<T>>(beta.unchecked<Number>())},
                      loops);
  };
  if (out.dtype() == kLong)
    run.template operator()<uint64_t, int64_t>();
  else
    visit_among<float, double, Half, BFloat16>(out.dtype(), run);
}

void add_contraction_on_cpu(const View& out, const View& a, const View& b, ContractionAxes axes) {
  if (out.numel() == 0) return;
  gemm::Loop room[kMaxAxes];
  const gemm::Loops loops = loops_of(room, out, a, b, axes, out);
  visit_real(out.dtype(), [&]<class T> {
    const gemm::Nest<T> nest = gemm::nest_of<T>({a.as<T>(), b.as<T>(), out.as<T>(), out.as<T>(), 1, 1}, loops);
    if (nest.adds_last()) return nest.run();
    const Scratch<T> memory(out.numel());
    const View product{memory.data(), out.geometry};
    contract_on_cpu(product, a, b, axes, {}, 1, 1);
    map_dense.cpu(functors::kAdd, out, {{&out, {}}, {&product, {}}});
  });
}

}  // namespace

PULLBACK_KERNEL(contract, contract_on_cpu);
PULLBACK_KERNEL(add_contraction, add_contraction_on_cpu);

}  // namespace pullback::kernels
