#include "cpu/correlation.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "cpu/block_copy.h"
#include "cpu/correlation_plan.h"
#include "cpu/gemm.h"
#include "cpu/tiles.h"
#include "cpu/winograd.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/scratch.h"
#include "pullback/kernels/parallel.h"

namespace pullback::kernels::conv {
namespace {

using tiles::kWorkPerTask;
using winograd::Transform;

constexpr int64_t kOrigin = 0;

/// Multiply-adds for one cell of one slice, with copying a channel counted as a few.
int64_t work_per_cell(const Plan& plan) {
  const Plan::Slice slice = plan.slice(0);
  return (plan.planes * slice.depth + 8) * slice.width;
}

/// One thread's windows, and their Winograd transforms.
template <class T>
class Workspace {
 public:
  explicit Workspace(const Plan& plan)
      : input(plan.input.size()),
        output(plan.output.size()),
        projected(plan.planes * plan.input_plane),
        products(plan.planes * plan.output_plane),
        plan_(plan) {
    // Lanes beyond the last channel are computed and dropped. Leftover denormals would make that slow.
    const Plan::Slice last = plan.slice(plan.slices - 1);
    if (plan.method != Plan::kDirect && last.ins % plan.lanes != 0) std::fill_n(input.data(), plan.input.size(), T(0));
    if (last.outs != last.width) std::fill_n(output.data(), plan.output.size(), T(0));
  }

  void load_input(const T* image, const Plan::Slice& slice, const Plan::Box& box) const {
    plan_.input.load(input.data(), image + slice.first_in * plan_.shape.in.image_step, box.origin, slice.ins);
    if (plan_.method != Plan::kWinograd) return;
    const PerAxis steps = plan_.input.output_steps();
    winograd::run(winograd::Job<T>{
        .transform = Transform::kProject,
        .points = plan_.points,
        .side = plan_.points,
        .to = {projected.data(), plan_.input_rows.data(), plan_.points * plan_.input_plane, plan_.input_plane},
        .from = {input.data(), plan_.input_cells.data(), steps[2], steps[3]},
        .squares = box.cells,
        .channels = round_up(slice.ins, plan_.lanes)});
  }

  void load_output(const T* image, const Plan::Slice& slice, const Plan::Box& box) const {
    plan_.output.load(output.data(), image + slice.first_out * plan_.shape.out.image_step, box.origin, slice.outs);
    if (plan_.method != Plan::kWinograd) return;
    winograd::run(winograd::Job<T>{Transform::kSpread, plan_.points, plan_.side, product_squares<T>(),
                                   output_squares<const T>(), box.cells, slice.width});
  }

  /// The direct methods have added the bias already.
  void store_output(T* image, const Plan::Slice& slice, const Plan::Box& box, const T* bias) const {
    if (plan_.method == Plan::kWinograd)
      winograd::run(winograd::Job<T>{Transform::kGather, plan_.points, plan_.side, output_squares<T>(),
                                     product_squares<const T>(), box.cells, slice.width, bias});
    plan_.output.store(image + slice.first_out * plan_.shape.out.image_step, output.data(), box.origin, slice.outs);
  }

  const Scratch<T> input;
  const Scratch<T> output;
  const Scratch<T> projected;
  const Scratch<T> products;

 private:
  template <class Element>
  winograd::Squares<Element> output_squares() const {
    const PerAxis steps = plan_.output.output_steps();
    return {output.data(), plan_.output_cells.data(), steps[2], steps[3]};
  }
  template <class Element>
  winograd::Squares<Element> product_squares() const {
    return {products.data(), plan_.output_rows.data(), plan_.points * plan_.output_plane, plan_.output_plane};
  }

  const Plan& plan_;
};

/// Spreads filters of `[taps][plane]` into `[products][plane]`, or gathers them back.
template <class T>
void transform_filters(const Plan& plan, Transform transform, T* to, const T* from, int64_t depth, int64_t width) {
  const int64_t taps = plan.shape.axes[3].taps, plane = plan.plane_rows(depth) * width;
  const bool spreads = transform == Transform::kSpread;
  winograd::run(winograd::Job<T>{.transform = transform,
                                 .points = plan.points,
                                 .side = taps,
                                 .to = {to, &kOrigin, (spreads ? plan.points : taps) * plane, plane},
                                 .from = {from, &kOrigin, (spreads ? taps : plan.points) * plane, plane},
                                 .squares = 1,
                                 .channels = depth * width,
                                 .scaled = true});
}

/// Each slice's weights as the panels of a matrix of `[planes][depth]` rows, and then its bias.
template <class T>
class PackedWeights {
 public:
  PackedWeights(const Plan& plan, tiles::Panels panels, const T* weight, const T* bias)
      : plan_(plan),
        widest_(plan.slice(0).width),
        rows_(plan.planes * plan.plane_rows(plan.slice(0).depth)),
        memory_(plan.slices * (rows_ + 1) * widest_) {
    if (plan.method == Plan::kDepthwise) panels.usual = panels.widest = widest_;
    const int64_t each = divide_up(widest_, panels.usual);
    const int64_t grain = divide_up(kWorkPerTask, 8 * rows_ * panels.usual);
    parallel_for(0, plan.slices * each, grain, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        const Plan::Slice slice = plan.slice(task / each);
        int64_t column = 0;
        for (int64_t panel = 0; panel < task % each; ++panel) column += panels.next(slice.width - column);
        if (column < slice.width) pack(task / each, slice, column, panels.next(slice.width - column), weight, bias);
      }
    });
  }

  int64_t rows() const { return rows_; }
  T* of(int64_t slice) const { return &memory_[slice * (rows_ + 1) * widest_]; }
  T* bias_of(int64_t slice) const { return of(slice) + rows_ * widest_; }

 private:
  void pack(int64_t index, const Plan::Slice& slice, int64_t column, int64_t width, const T* weight, const T* bias) {
    const int64_t columns = std::min(width, slice.outs - column);
    for (int64_t j = 0; bias && j < width; ++j)
      bias_of(index)[column + j] = j < columns ? bias[(slice.first_out + column + j) * plan_.shape.bias_step] : 0;

    const bool spreads = plan_.method == Plan::kWinograd;
    const int64_t size = plan_.shape.taps() * plan_.plane_rows(slice.depth) * width;
    const Scratch<T> plain(spreads ? size : 0);
    T* const panel = of(index) + column * rows_;
    T* const filters = spreads ? plain.data() : panel;
    if (columns < width) std::fill_n(filters, size, T(0));
    const auto axes = plan_.filter_axes(slice, columns, width);
    copy_block(filters, weight + slice.weight_offset + column * axes.back().from, axes);
    if (spreads) transform_filters(plan_, Transform::kSpread, panel, filters, slice.depth, width);
  }

  const Plan& plan_;
  int64_t widest_;
  int64_t rows_;
  Scratch<T> memory_;
};

/// Adds one box's share to a slice's `sums` of `[planes][depth][width]`. The first box overwrites them.
template <class T>
void add_box(const Plan& plan, const Workspace<T>& space, const Plan::Slice& slice, int64_t cells,
             const std::vector<int64_t>& patch, T* sums, bool is_first) {
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  tiles::Block<T> block{.rows = plan.planes * slice.depth,
                        .columns = slice.width,
                        .depth = cells,
                        .a = space.input.data(),
                        .a_rows = patch.data(),
                        .a_depth = plan.input_cells.data(),
                        .b = space.output.data(),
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
    block.a = &space.projected[product * plan.input_plane];
    block.b = &space.products[product * plan.output_plane];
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
    space.load_input(input, slice, box);
    space.load_output(output, slice, box);
    add_box(plan, space, slice, box.cells, patch, gathers ? products.data() : filters, index == first);
  }
  if (!gathers) return;
  // Parts are later added up whole, with each plane's spare row.
  std::fill_n(filters, plan.shape.taps() * plan.plane_rows(slice.depth) * slice.width, T(0));
  transform_filters(plan, Transform::kGather, filters, products.data(), slice.depth, slice.width);
}

template <class T>
void store_filters(const Plan& plan, const Plan::Slice& slice, T* weight, const T* filters) {
  auto axes = plan.filter_axes(slice, slice.outs, slice.width);
  for (CopyAxis& axis : axes) std::swap(axis.to, axis.from);
  copy_block(weight + slice.weight_offset, filters, axes);
}

}  // namespace

template <class T>
void correlate(const Correlation& shape, T* output, const T* input, const T* weight, const T* bias) {
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  const Plan plan(shape, Plan::kOutput, kernels.panels.lanes, sizeof(T));
  const PackedWeights<T> weights(plan, kernels.panels, weight, bias);
  const bool transforms = plan.method == Plan::kWinograd, direct = plan.method == Plan::kDirect;
  const std::vector<int64_t> patch = transforms ? plan.counting : plan.patch_offsets(plan.slice(0));

  const int64_t grain = divide_up(kWorkPerTask, plan.box(0).cells * work_per_cell(plan));
  parallel_for(0, plan.slices * plan.boxes, grain, [&](int64_t first, int64_t last) {
    const Workspace<T> space(plan);
    for (int64_t task = first; task < last; ++task) {
      const int64_t index = task / plan.boxes;
      const Plan::Slice slice = plan.slice(index);
      const Plan::Box box = plan.box(task % plan.boxes);
      const T* const slice_bias = bias ? weights.bias_of(index) : nullptr;
      space.load_input(input, slice, box);
      tiles::Block<T> block{.rows = box.cells,
                            .columns = slice.width,
                            .depth = static_cast<int64_t>(patch.size()),
                            .a = space.input.data(),
                            .a_rows = transforms ? plan.input_rows.data() : plan.input_cells.data(),
                            .a_depth = patch.data(),
                            .b = weights.of(index),
                            .b_stride = slice.width,
                            .packed_depth = weights.rows(),
                            .c = space.output.data(),
                            .c_stride = plan.output.pixel(),
                            .addend = {transforms ? nullptr : slice_bias, 0, 1}};
      if (transforms) {
        for (int product = 0; product < plan.planes; ++product) {
          block.a = &space.projected[product * plan.input_plane];
          block.b_first = product * plan.plane_rows(slice.depth);
          block.c = &space.products[product * plan.output_plane];
          multiply_deep(kernels.multiply, block);
        }
      } else {
        multiply_deep(direct ? kernels.multiply : kernels.multiply_by_column, block);
      }
      space.store_output(output, slice, box, slice_bias);
    }
  });
}

template <class T>
void correlate_for_weight(const Correlation& shape, T* weight, const T* input, const T* output) {
  const Plan plan(shape, Plan::kWeight, tiles::for_this_processor<T>().panels.lanes, sizeof(T));
  const Plan::Slice largest = plan.slice(0);
  const int64_t size = shape.taps() * plan.plane_rows(largest.depth) * largest.width;

  // With few slices, the sum over boxes is shared out too, in parts that depend on the shape alone.
  const int64_t least_cells = std::max<int64_t>(128, 8 * kWorkPerTask / work_per_cell(plan));
  const int64_t most_parts = std::min({divide_up(16, plan.slices), plan.boxes, 1 + plan.total_cells / least_cells});
  const auto parts = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most_parts)));
  const Scratch<T> partial(parts > 1 ? plan.slices * parts * size : 0);

  const int64_t grain = divide_up(kWorkPerTask / work_per_cell(plan) + 1, divide_up(plan.total_cells, parts));
  parallel_for(0, plan.slices * parts, grain, [&](int64_t first, int64_t last) {
    const Workspace<T> space(plan);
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

template void correlate(const Correlation&, float*, const float*, const float*, const float*);
template void correlate(const Correlation&, double*, const double*, const double*, const double*);
template void correlate_for_weight(const Correlation&, float*, const float*, const float*);
template void correlate_for_weight(const Correlation&, double*, const double*, const double*);

}  // namespace pullback::kernels::conv
