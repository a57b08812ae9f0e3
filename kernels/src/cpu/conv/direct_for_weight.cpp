#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/conv/direct.h"
#include "cpu/conv/direct_buffers.h"
#include "cpu/conv/direct_squares.h"
#include "cpu/gemm/gemm.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::conv {
namespace {

using tiles::kWorkPerTask;

/// One thread's buffers.
template <class T>
class Worker {
 public:
  Worker(const Plan& plan, const T* input, const T* output)
      : plan_(plan), input_(input), output_(output), in_(plan), out_(plan) {
    if (plan.method == Plan::kMixed) squares_.emplace(plan);
  }

  /// Writes the part of a slice's gradient that comes from boxes `[first, last)`, as `[taps][depth][width]`.
  void sum_boxes(const Plan::Slice& slice, int64_t first, int64_t last, T* filters) {
    sum(slice, first, last, filters, squares_ ? &*squares_ : nullptr);
    if (!squares_ || squares_->move_to(filters, slice)) return;
    // As for an output, the direct sum replaces what is not finite.
    const int64_t size = plan_.planes * slice.depth * slice.width;
    const Scratch<T> direct(size);
    sum(slice, first, last, direct.data(), nullptr);
    for (int64_t i = 0; i < size; ++i)
      if (!std::isfinite(filters[i])) filters[i] = direct[i];
  }

 private:
  /// Leaves the inner outputs to `squares`, unless that is null.
  void sum(const Plan::Slice& slice, int64_t first, int64_t last, T* filters, SquareSums<T>* squares) {
    const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
    const std::vector<int64_t> patch = plan_.patch_offsets(slice);
    tiles::Block<T> block{.rows = plan_.planes * slice.depth,
                          .columns = slice.width,
                          .depth = 0,
                          .a = in_.window.data(),
                          .a_rows = patch.data(),
                          .a_depth = plan_.input_cells.data(),
                          .b = out_.window.data(),
                          .b_stride = plan_.output.pixel(),
                          .c = filters,
                          .c_stride = slice.width};
    for (int64_t index = first; index < last; ++index) {
      const Plan::Box box = plan_.box(index);
      in_.load(input_, slice, box);
      out_.load(output_, slice, box);
      block.depth = box.cells;
      if (squares) {
        cells_.cut(plan_, box);
        squares->add(slice, cells_, in_.window.data(), out_.window.data());
        // The other outputs move to the window's start, where they are the rows of a matrix.
        block.depth = std::ssize(cells_.other_outputs), block.a_depth = cells_.other_inputs.data();
        for (int64_t i = 0; i < block.depth; ++i)
          std::memmove(&out_.window[i * block.b_stride], &out_.window[cells_.other_outputs[i]],
                       slice.width * sizeof(T));
        if (block.depth == 0 && index == first) std::fill_n(filters, block.rows * block.columns, T(0));
      }
      multiply_deep(plan_.method == Plan::kDepthwise ? kernels.multiply_by_column : kernels.multiply, block);
      block.accumulate();
    }
  }

  const Plan& plan_;
  const T *input_, *output_;
  const InputBuffers<T> in_;
  const OutputBuffers<T> out_;
  Partition cells_;
  std::optional<SquareSums<T>> squares_;
};

template <class T>
void store_filters(const Plan& plan, const Plan::Slice& slice, T* weight, const T* filters) {
  auto axes = plan.filter_axes(slice, slice.outs, slice.width);
  for (CopyAxis& axis : axes) std::swap(axis.to, axis.from);
  copy_block(weight + slice.weight_offset, filters, axes);
}

}  // namespace

template <class T>
void direct_for_weight(const Shape& shape, T* weight, const T* input, const T* output) {
  const Plan plan(shape, Plan::kWeight, tiles::for_this_processor<T>().panels.lanes, sizeof(T));
  const Plan::Slice largest = plan.slice(0);
  const int64_t size = shape.taps() * largest.depth * largest.width;

  // With few slices, the sum over boxes is shared out too, in parts that depend on the shape alone.
  const int64_t least_cells = std::max<int64_t>(128, 8 * kWorkPerTask / plan.work_per_cell());
  const int64_t most_parts = std::min({divide_up(16, plan.slices), plan.boxes, 1 + plan.total_cells / least_cells});
  const auto parts = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most_parts)));
  const Scratch<T> partial(parts > 1 ? plan.slices * parts * size : 0);

  const int64_t grain = divide_up(kWorkPerTask / plan.work_per_cell() + 1, divide_up(plan.total_cells, parts));
  parallel_for(0, plan.slices * parts, grain, [&](int64_t first, int64_t last) {
    Worker<T> worker(plan, input, output);
    const Scratch<T> whole(parts > 1 ? 0 : size);
    for (int64_t task = first; task < last; ++task) {
      const Plan::Slice slice = plan.slice(task / parts);
      T* const filters = parts > 1 ? &partial[task * size] : whole.data();
      worker.sum_boxes(slice, tiles::cut(plan.boxes, 1, parts, task % parts),
                       tiles::cut(plan.boxes, 1, parts, task % parts + 1), filters);
      if (parts == 1) store_filters(plan, slice, weight, filters);
    }
  });
  if (parts == 1) return;

  parallel_for(0, plan.slices, divide_up(kWorkPerTask, 4 * parts * size), [&](int64_t first, int64_t last) {
    const Scratch<T> total(size);
    const T one = 1;
    for (int64_t index = first; index < last; ++index) {
      const Plan::Slice slice = plan.slice(index);
      const int64_t count = shape.taps() * slice.depth * slice.width;
      serial_gemm<T>(1, count, parts, 1, {&one, 0, 0}, {&partial[index * parts * size], size, 1}, 0, total.data(),
                     count);
      store_filters(plan, slice, weight, total.data());
    }
  });
}

template void direct_for_weight(const Shape&, float*, const float*, const float*);
template void direct_for_weight(const Shape&, double*, const double*, const double*);

}  // namespace pullback::kernels::conv
