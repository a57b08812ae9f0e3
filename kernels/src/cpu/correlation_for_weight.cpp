#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "cpu/correlation.h"
#include "cpu/correlation_buffers.h"
#include "cpu/gemm.h"
#include "pullback/kernels/parallel.h"

namespace pullback::kernels::conv {
namespace {

using tiles::kWorkPerTask;

template <class T>
struct Workspace {
  InputBuffers<T> in;
  OutputBuffers<T> out;
};

/// From `[products][plane]` to `[taps][plane]`.
template <class T>
void gather_filters(const Plan& plan, const Plan::Slice& slice, T* filters, const T* products) {
  const int64_t taps = plan.shape.axes[3].taps, plane = plan.plane_rows(slice.depth) * slice.width, origin = 0;
  winograd::run(winograd::Job<T>{.transform = winograd::Transform::kGather,
                                 .points = plan.points,
                                 .side = taps,
                                 .to = {filters, &origin, taps * plane, plane},
                                 .from = {products, &origin, plan.points * plane, plane},
                                 .squares = 1,
                                 .channels = slice.depth * slice.width,
                                 .scaled = true});
}

/// Adds one box's share to a slice's `sums` of `[planes][depth][width]`. The first box overwrites them.
template <class T>
void add_box(const Plan& plan, const Workspace<T>& space, const Plan::Slice& slice, int64_t cells,
             const std::vector<int64_t>& patch, T* sums, bool is_first) {
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  tiles::Block<T> block{.rows = plan.planes * slice.depth,
                        .columns = slice.width,
                        .depth = cells,
                        .a = space.in.window.data(),
                        .a_rows = patch.data(),
                        .a_depth = plan.input_cells.data(),
                        .b = space.out.window.data(),
                        .b_stride = plan.output.pixel(),
                        .c = sums,
                        .c_stride = slice.width};
  if (plan.method != Plan::kWinograd) {
    if (!is_first) block.accumulate();
    return multiply_deep(plan.method == Plan::kDirect ? kernels.multiply : kernels.multiply_by_column, block);
  }
  block.rows = slice.depth;
  block.a_rows = plan.counting.data();
  block.a_depth = plan.input_rows.data();
  for (int product = 0; product < plan.planes; ++product) {
    block.a = &space.in.projected[product * plan.input_plane];
    block.b = &space.out.products[product * plan.output_plane];
    block.c = sums + product * plan.plane_rows(slice.depth) * slice.width;
    if (!is_first) block.accumulate();
    multiply_deep(kernels.multiply, block);
  }
}

/// Writes the part of a slice's gradient that comes from boxes `[first, last)`, as `[taps][depth][width]`.
template <class T>
void sum_boxes(const Plan& plan, const Workspace<T>& space, const Plan::Slice& slice, int64_t first, int64_t last,
               T* filters, const T* input, const T* output) {
  const bool gathers = plan.method == Plan::kWinograd;
  const Scratch<T> products(gathers ? plan.planes * plan.plane_rows(slice.depth) * slice.width : 0);
  const std::vector<int64_t> patch = gathers ? std::vector<int64_t>() : plan.patch_offsets(slice);
  for (int64_t index = first; index < last; ++index) {
    const Plan::Box box = plan.box(index);
    space.in.load(input, slice, box);
    space.out.load(output, slice, box);
    add_box(plan, space, slice, box.cells, patch, gathers ? products.data() : filters, index == first);
  }
  if (!gathers) return;
  // Parts are later added up whole, with each plane's spare row.
  std::fill_n(filters, plan.shape.taps() * plan.plane_rows(slice.depth) * slice.width, T(0));
  gather_filters(plan, slice, filters, products.data());
}

template <class T>
void store_filters(const Plan& plan, const Plan::Slice& slice, T* weight, const T* filters) {
  auto axes = plan.filter_axes(slice, slice.outs, slice.width);
  for (CopyAxis& axis : axes) std::swap(axis.to, axis.from);
  copy_block(weight + slice.weight_offset, filters, axes);
}

}  // namespace

template <class T>
void correlate_for_weight(const Correlation& shape, T* weight, const T* input, const T* output) {
  const Plan plan(shape, Plan::kWeight, tiles::for_this_processor<T>().panels.lanes, sizeof(T));
  const Plan::Slice largest = plan.slice(0);
  const int64_t size = shape.taps() * plan.plane_rows(largest.depth) * largest.width;

  // With few slices, the sum over boxes is shared out too, in parts that depend on the shape alone.
  const int64_t least_cells = std::max<int64_t>(128, 8 * kWorkPerTask / plan.work_per_cell());
  const int64_t most_parts = std::min({divide_up(16, plan.slices), plan.boxes, 1 + plan.total_cells / least_cells});
  const auto parts = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most_parts)));
  const Scratch<T> partial(parts > 1 ? plan.slices * parts * size : 0);

  const int64_t grain = divide_up(kWorkPerTask / plan.work_per_cell() + 1, divide_up(plan.total_cells, parts));
  parallel_for(0, plan.slices * parts, grain, [&](int64_t first, int64_t last) {
    const Workspace<T> space{InputBuffers<T>(plan), OutputBuffers<T>(plan)};
    const Scratch<T> whole(parts > 1 ? 0 : size);
    for (int64_t task = first; task < last; ++task) {
      const Plan::Slice slice = plan.slice(task / parts);
      T* const filters = parts > 1 ? &partial[task * size] : whole.data();
      sum_boxes(plan, space, slice, tiles::cut(plan.boxes, 1, parts, task % parts),
                tiles::cut(plan.boxes, 1, parts, task % parts + 1), filters, input, output);
      if (parts == 1) store_filters(plan, slice, weight, filters);
    }
  });
  if (parts == 1) return;

  parallel_for(0, plan.slices, divide_up(kWorkPerTask, 4 * parts * size), [&](int64_t first, int64_t last) {
    const Scratch<T> total(size);
    const T one = 1;
    for (int64_t index = first; index < last; ++index) {
      const Plan::Slice slice = plan.slice(index);
      const int64_t count = shape.taps() * plan.plane_rows(slice.depth) * slice.width;
      serial_gemm<T>(1, count, parts, 1, {&one, 0, 0}, {&partial[index * parts * size], size, 1}, 0, total.data(),
                     count);
      store_filters(plan, slice, weight, total.data());
    }
  });
}

template void correlate_for_weight(const Correlation&, float*, const float*, const float*);
template void correlate_for_weight(const Correlation&, double*, const double*, const double*);

}  // namespace pullback::kernels::conv
