#include "pullback/kernels/internal/reduce.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "cpu/elementwise/tile.h"
#include "cpu/reduce/reduce_loops.h"
#include "entries/define_kernel.h"
#include "pullback/core/function_ref.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kTile = 1024;         // The most outputs that are accumulated together.
constexpr int64_t kBlock = 4096;        // The most elements in a gathered block, and in one row of any block.
constexpr int64_t kRowsAtOnce = 8;      // Few enough streams for the prefetcher.
constexpr int64_t kTaskWork = 1 << 15;  // Elements that are worth a task.
constexpr int64_t kEnoughTasks = 64;
constexpr int64_t kNarrow = 32, kRowsToJoin = 128;

const double kNoCentres[kTile] = {};

/// Dimensions of the input, innermost first, merged where they run on evenly. There is at least one.
struct Axes {
  struct Axis {
    int64_t size, in_stride, out_stride;
  };
  struct Offsets {
    int64_t in = 0, out = 0;
  };

  void add(Axis axis) {
    // A repeated dimension goes outermost, where it costs no gathering.
    const auto key = [](const Axis& a) { return a.in_stride ? a.in_stride : std::numeric_limits<int64_t>::max(); };
    int place = rank++;
    for (; place > 0 && key(axes[place - 1]) > key(axis); --place) axes[place] = axes[place - 1];
    axes[place] = axis;
    count *= axis.size;
  }

  void merge() {
    if (rank == 0) axes[rank++] = {1, 1, 1};
    int last = 0;
    for (int i = 1; i < rank; ++i) {
      Axis& inner = axes[last];
      if (axes[i].in_stride == inner.in_stride * inner.size && axes[i].out_stride == inner.out_stride * inner.size)
        inner.size *= axes[i].size;
      else
        axes[++last] = axes[i];
    }
    rank = last + 1;
  }

  Offsets offsets_of(int64_t position) const {
    Offsets offsets;
    for (int i = 0; position > 0; ++i) {
      const int64_t index = i + 1 == rank ? position : position % axes[i].size;
      position = i + 1 == rank ? 0 : position / axes[i].size;
      offsets.in += index * axes[i].in_stride, offsets.out += index * axes[i].out_stride;
    }
    return offsets;
  }

  const Axis& inner() const { return axes[0]; }

  Axis axes[kMaxDims];
  int rank = 0;
  int64_t count = 1;
};

/// Neighbouring outputs. `position` counts them in the order of `Plan::kept`.
struct Outputs {
  int64_t position, count;
  Axes::Offsets offsets;
};

/// How a reduction is cut: into tiles of outputs, and each tile's elements into chunks. The layout alone decides, so
/// no result depends on the thread count.
struct Plan {
  Plan(const View& out, const View& in, DimMask dims) : in(in) {
    int64_t out_dim = out.dim();
    for (int64_t dim = in.dim() - 1; dim >= 0; --dim) {
      if (in.size(dim) == 1) continue;
      if (dims >> dim & 1) {
        reduced.add({in.size(dim), in.stride(dim), 0});
        continue;
      }
      while (out.size(--out_dim) == 1) {
      }
      kept.add({in.size(dim), in.stride(dim), out.stride(out_dim)});
    }
    kept.merge(), reduced.merge();

    const Axes::Axis &outputs = kept.inner(), &terms = reduced.inner();
    constexpr int64_t kShort = 8;
    if (outputs.size > 1 && outputs.in_stride == 1 && terms.in_stride == outputs.size && terms.size >= kRowsToJoin)
      across = false;
    else if (std::min(outputs.size, terms.size) < kShort)
      across = terms.size >= outputs.size;
    else
      across = outputs.in_stride == 0 || (terms.in_stride != 0 && terms.in_stride <= outputs.in_stride);

    width = std::min(outputs.size, kTile);
    if (in.numel() > kBlock && across && terms.in_stride <= outputs.in_stride)
      width = std::clamp<int64_t>(kBlock / terms.size, 1, width);
    if (width == kept.count && in.numel() <= kTaskWork) return;
    tiles_per_line = divide_up(outputs.size, width);
    tiles = tiles_per_line * (kept.count / outputs.size);
    chunks = std::max<int64_t>(1, std::min(width * reduced.count / kTaskWork, kEnoughTasks / tiles));
    // One thread merges the chunks' totals, so each chunk must have many more rows than that one.
    if (!across) chunks = std::min(chunks, std::max<int64_t>(8, reduced.count / kRowsToJoin));
  }

  Outputs tile(int64_t index) const {
    if (index == 0) return {0, width, {}};
    const int64_t line = kept.inner().size, first = index % tiles_per_line * width;
    const int64_t position = index / tiles_per_line * line + first;
    return {position, std::min(width, line - first), kept.offsets_of(position)};
  }

  const View& in;
  Axes kept, reduced;
  bool across;  // Whether vectors run along the reduced dimension, or else along the outputs.
  int64_t width, tiles_per_line = 1, tiles = 1, chunks = 1;
};

/// The dtype in which the inner loops read an input.
ScalarType element_dtype(ScalarType type) {
  if (isFloatingType(type)) return compute_dtype(type);
  return type == kBool || type == kByte ? kByte : kLong;
}

/// Copies a block that the inner loops cannot read where it lies.
ReduceBlock gather(void* buffer, ReduceBlock block, int64_t column_stride, ScalarType type) {
  const ScalarType wide = element_dtype(type);
  const auto from = static_cast<int64_t>(elementSize(type)), to = static_cast<int64_t>(elementSize(wide));
  copy_plane({static_cast<char*>(buffer), to, block.columns * to, wide},
             {static_cast<char*>(const_cast<void*>(block.data)), column_stride * from, block.row_stride * from,
              type == kBool ? kByte : type},
             block.rows, block.columns);
  block.data = buffer, block.row_stride = block.columns;
  return block;
}

/// For short rows with no gaps between them: reads several as one long row, which fills the vectors.
template <class A>
void fold_joined_rows(const ReduceLoops<A>& loops, A* accumulators, ReduceBlock block, int64_t element_size) {
  constexpr int64_t kJoined = 16;
  const int64_t width = block.columns, rows = block.rows / kJoined;
  A totals[kJoined * kNarrow];
  double centres[kJoined * kNarrow];
  std::fill_n(totals, kJoined * width, loops.identity);
  for (int64_t i = 0; i < kJoined; ++i) std::copy_n(block.centres, width, centres + i * width);
  loops.down(totals, {block.data, rows, kJoined * width, kJoined * width, centres});
  for (int64_t i = 0; i < kJoined; ++i) loops.merge(accumulators, totals + i * width, width);
  block.data = static_cast<const char*>(block.data) + rows * kJoined * width * element_size;
  block.rows -= rows * kJoined;
  loops.down(accumulators, block);
}

/// Folds the tile's reduced positions `[first, last)` into its accumulators.
template <class A>
void accumulate(const Plan& plan, const ReduceLoops<A>& loops, const double* centres, const Outputs& tile,
                int64_t first, int64_t last, A* accumulators) {
  const ScalarType type = plan.in.dtype();
  const auto element_size = static_cast<int64_t>(elementSize(type));
  const int64_t output_stride = plan.kept.inner().in_stride, term_stride = plan.reduced.inner().in_stride;
  const int64_t column_stride = plan.across ? term_stride : output_stride;
  const bool direct = column_stride == 1 && elementSize(element_dtype(type)) == elementSize(type);
  const bool narrow = direct && !plan.across && term_stride == tile.count && tile.count < kNarrow;
  int64_t most_terms = kBlock / tile.count;
  if (direct && (plan.across || narrow)) most_terms = narrow ? kBlock / 2 : kBlock;
  if (direct && !plan.across && !narrow) most_terms = std::max(kRowsAtOnce, kBlock / std::max<int64_t>(term_stride, 1));
  alignas(64) int64_t buffer[kBlock];

  if (loops.identity == 0)
    std::memset(accumulators, 0, tile.count * sizeof(A));
  else
    std::fill_n(accumulators, tile.count, loops.identity);
  centres = centres ? centres + tile.position : kNoCentres;
  for (const int64_t line = plan.reduced.inner().size; first < last;) {
    const int64_t terms = std::min({most_terms, last - first, line - (first < line ? first : first % line)});
    const char* data = plan.in.as<char>() + (tile.offsets.in + plan.reduced.offsets_of(first).in) * element_size;
    ReduceBlock block = plan.across ? ReduceBlock{data, tile.count, terms, output_stride, centres}
                                    : ReduceBlock{data, terms, tile.count, term_stride, centres};
    if (!direct) block = gather(buffer, block, column_stride, type);
    if (narrow && terms >= kRowsToJoin)
      fold_joined_rows(loops, accumulators, block, element_size);
    else
      (plan.across ? loops.across : loops.down)(accumulators, block);
    first += terms;
  }
}

/// Gives `sink` the totals of each tile, on any thread.
template <class A>
void run(const Plan& plan, const ReduceLoops<A>& loops, const double* centres,
         std::type_identity_t<FunctionRef<void(const Outputs&, A*)>> sink) {
  const int64_t terms = plan.reduced.count, chunks = plan.chunks;
  if (chunks == 1) {
    const auto whole_tiles = [&](int64_t first, int64_t last) {
      alignas(64) A totals[kTile];
      for (int64_t index = first; index < last; ++index) {
        const Outputs tile = plan.tile(index);
        accumulate(plan, loops, centres, tile, 0, terms, totals);
        sink(tile, totals);
      }
    };
    if (plan.tiles == 1) return whole_tiles(0, 1);
    return parallel_for(0, plan.tiles, divide_up(kTaskWork, plan.width * (terms + 1)), whole_tiles);
  }

  const int64_t pitch = round_up(plan.width, 16), step = round_up(divide_up(terms, chunks), kRowsAtOnce);
  const Scratch<A> partial(plan.tiles * chunks * pitch);
  parallel_for(0, plan.tiles * chunks, 1, [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t start = task % chunks * step;
      accumulate(plan, loops, centres, plan.tile(task / chunks), start, std::min(terms, start + step),
                 &partial[task * pitch]);
    }
  });
  for (int64_t index = 0; index < plan.tiles; ++index) {
    const Outputs tile = plan.tile(index);
    A* totals = &partial[index * chunks * pitch];
    for (int64_t gap = 1; gap < chunks; gap *= 2)
      for (int64_t chunk = 0; chunk + gap < chunks; chunk += 2 * gap)
        loops.merge(totals + chunk * pitch, totals + (chunk + gap) * pitch, tile.count);
    sink(tile, totals);
  }
}

template <class A>
void store(const View& out, const Plan& plan, const Outputs& tile, const A* totals) {
  visit_dtype(out.dtype(), [&]<class T> {
    using Via = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    T* to = out.as<T>() + tile.offsets.out;
#pragma GCC unroll 4
    for (int64_t i = 0, count = tile.count, stride = plan.kept.inner().out_stride; i < count; ++i)
      to[i * stride] = static_cast<Via>(totals[i]);
  });
}

void apply(Finish finish, double* totals, int64_t count) {
  if (finish.divisor != 1)
    for (int64_t i = 0; i < count; ++i) totals[i] /= finish.divisor;
  if (finish.root)
    for (int64_t i = 0; i < count; ++i) totals[i] = std::sqrt(totals[i]);
}

void reduce_on_cpu(ReduceOp fold, const View& out, const View& in, DimMask dims, Finish finish) {
  if (out.numel() == 0) return;
  const Plan plan(out, in, dims);
  const ScalarType elements = element_dtype(in.dtype());
  const auto store_totals = [&](const Outputs& tile, const auto* totals) { store(out, plan, tile, totals); };
  if (!isFloatingType(elements)) return run(plan, integer_loops(fold, elements), nullptr, store_totals);
  const bool extreme =
      fold == ReduceOp::Max || fold == ReduceOp::Min || fold == ReduceOp::AbsMax || fold == ReduceOp::AbsMin;
  if (extreme && elements == kFloat) return run(plan, float_extreme_loops(fold), nullptr, store_totals);
  run(plan, real_loops(fold, elements), nullptr, [&](const Outputs& tile, double* totals) {
    apply(finish, totals, tile.count);
    store(out, plan, tile, totals);
  });
}

void moments_on_cpu(const View& spread, const View& mean, const View& in, DimMask dims, Finish finish) {
  if (spread.numel() == 0) return;
  const Plan plan(spread, in, dims);
  const ScalarType elements = element_dtype(in.dtype());
  const auto count = static_cast<double>(plan.reduced.count);
  const Scratch<double> means(plan.kept.count);
  run(plan, real_loops(ReduceOp::Sum, elements), nullptr, [&](const Outputs& tile, const double* sums) {
    for (int64_t i = 0; i < tile.count; ++i) means[tile.position + i] = sums[i] / count;
  });
  // Float64 has no wider type to sum in, so its mean is corrected by the mean of the deviations.
  if (elements == kDouble)
    run(plan, centred_sum_loops(), means.data(), [&](const Outputs& tile, const double* sums) {
      for (int64_t i = 0; i < tile.count; ++i)
        if (std::isfinite(sums[i])) means[tile.position + i] += sums[i] / count;
    });
  run(plan, real_loops(ReduceOp::SquareSum, elements), means.data(), [&](const Outputs& tile, double* squares) {
    apply(finish, squares, tile.count);
    store(spread, plan, tile, squares);
    if (mean) store(mean, plan, tile, &means[tile.position]);
  });
}

}  // namespace

PULLBACK_KERNEL(reduce, reduce_on_cpu);
PULLBACK_KERNEL(moments, moments_on_cpu);

}  // namespace pullback::kernels
