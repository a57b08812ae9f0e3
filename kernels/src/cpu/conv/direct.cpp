#include "cpu/conv/direct.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <vector>

#include "cpu/conv/direct_buffers.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::conv {
namespace {

using tiles::kWorkPerTask;

/// Room for the weights of some slices, each as the panels of a matrix and then its bias.
template <class T>
class PackedWeights {
 public:
  PackedWeights(const Plan& plan, int64_t places, const T* weight, const T* bias)
      : plan_(plan),
        weight_(weight),
        bias_(bias),
        panels_(tiles::for_this_processor<T>().panels),
        widest_(plan.slice(0).width),
        rows_(plan.planes * plan.plane_rows(plan.slice(0).depth)),
        memory_(places * (rows_ + 1) * widest_) {
    if (plan.method == Plan::kDepthwise) panels_.usual = panels_.widest = widest_;
  }

  /// Puts each slice in the place of its own number.
  void pack_all() const {
    const int64_t each = divide_up(widest_, panels_.usual), grain = divide_up(kWorkPerTask, 8 * rows_ * panels_.usual);
    parallel_for(0, plan_.slices * each, grain, [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        const Plan::Slice slice = plan_.slice(task / each);
        int64_t column = 0;
        for (int64_t panel = 0; panel < task % each; ++panel) column += panels_.next(slice.width - column);
        if (column < slice.width) pack_panel(task / each, slice, column);
      }
    });
  }

  void pack(int64_t place, const Plan::Slice& slice) const {
    for (int64_t column = 0; column < slice.width; column += panels_.next(slice.width - column))
      pack_panel(place, slice, column);
  }

  int64_t rows() const { return rows_; }
  T* of(int64_t place) const { return &memory_[place * (rows_ + 1) * widest_]; }
  T* bias_of(int64_t place) const { return bias_ ? of(place) + rows_ * widest_ : nullptr; }

 private:
  void pack_panel(int64_t place, const Plan::Slice& slice, int64_t column) const {
    const int64_t width = panels_.next(slice.width - column), columns = std::min(width, slice.outs - column);
    for (int64_t j = 0; bias_ && j < width; ++j)
      bias_of(place)[column + j] = j < columns ? bias_[(slice.first_out + column + j) * plan_.shape.bias_step] : 0;

    const bool spreads = plan_.method == Plan::kWinograd;
    const int64_t size = plan_.shape.taps() * plan_.plane_rows(slice.depth) * width;
    const Scratch<T> plain(spreads ? size : 0);
    T* const panel = of(place) + column * rows_;
    T* const filters = spreads ? plain.data() : panel;
    if (columns < width) std::fill_n(filters, size, T(0));
    const auto axes = plan_.filter_axes(slice, columns, width);
    copy_block(filters, weight_ + slice.weight_offset + column * axes.back().from, axes);
    if (!spreads) return;

    // Each input channel is a square of its own, unless they follow one another within a tap.
    const int64_t squares = plan_.taps_inner ? slice.depth : 1, plane = plan_.plane_rows(slice.depth) * width;
    const Scratch<int64_t> starts(2 * squares);
    for (int64_t i = 0; i < squares; ++i) starts[i] = i * width, starts[squares + i] = i * axes[0].to;
    winograd::run(winograd::Job<T>{.transform = winograd::Transform::kSpread,
                                   .points = plan_.points,
                                   .side = plan_.shape.axes[3].taps,
                                   .to = {panel, &starts[0], plan_.points * plane, plane},
                                   .from = {filters, &starts[squares], axes[2].to, axes[3].to},
                                   .squares = squares,
                                   .channels = slice.depth * width / squares});
  }

  const Plan& plan_;
  const T* weight_;
  const T* bias_;
  tiles::Panels panels_;
  int64_t widest_;
  int64_t rows_;
  Scratch<T> memory_;
};

/// One slice's share of one box's outputs.
template <class T>
struct Term {
  const Plan::Slice& slice;
  int64_t cells;
  const std::vector<int64_t>& patch;  ///< For the direct methods.
  const PackedWeights<T>& weights;
  int64_t place;
  bool is_first = true;  ///< Whether it overwrites the sums.
};

template <class T>
void add_term(const Plan& plan, const Term<T>& term, const InputBuffers<T>& in, const OutputBuffers<T>& out) {
  const tiles::Kernels<T>& kernels = tiles::for_this_processor<T>();
  tiles::Block<T> block{.rows = term.cells,
                        .columns = term.slice.width,
                        .depth = plan.planes * term.slice.depth,
                        .a = in.window.data(),
                        .a_rows = plan.input_cells.data(),
                        .a_depth = term.patch.data(),
                        .b = term.weights.of(term.place),
                        .b_stride = term.slice.width,
                        .packed_depth = term.weights.rows(),
                        .c = out.window.data(),
                        .c_stride = plan.output.pixel()};
  if (plan.method != Plan::kWinograd) {
    block.a_in_runs = plan.method == Plan::kDirect && !plan.taps_inner && term.slice.depth % tiles::kRun == 0;
    block.addend = {term.weights.bias_of(term.place), 0, 1};
    if (!term.is_first) block.accumulate();
    return multiply_deep(plan.method == Plan::kDirect ? kernels.multiply : kernels.multiply_by_column, block);
  }
  block.depth = term.slice.depth;
  block.a_rows = plan.input_rows.data();
  block.a_depth = plan.counting.data();
  block.a_in_runs = true;
  for (int product = 0; product < plan.planes; ++product) {
    block.a = &in.projected[product * plan.input_plane];
    block.b_first = product * plan.plane_rows(term.slice.depth);
    block.c = &out.products[product * plan.output_plane];
    if (!term.is_first) block.accumulate();
    multiply_deep(kernels.multiply, block);
  }
}

std::vector<int64_t> patch_of(const Plan& plan, int64_t slice) {
  return plan.method == Plan::kWinograd ? std::vector<int64_t>() : plan.patch_offsets(plan.slice(slice));
}

/// This and `stream_weights` return false if Winograd's method gave an infinity or a NaN.
template <class T>
bool stream_images(const Plan& plan, T* output, const T* input, const T* weight, const T* bias) {
  std::atomic<bool> is_finite = true;
  const PackedWeights<T> weights(plan, plan.slices, weight, bias);
  weights.pack_all();
  const std::vector<int64_t> patch = patch_of(plan, 0);
  const int64_t grain = divide_up(kWorkPerTask, plan.box(0).cells * plan.work_per_cell());
  parallel_for(0, plan.slices * plan.boxes, grain, [&](int64_t first, int64_t last) {
    const InputBuffers<T> in(plan);
    const OutputBuffers<T> out(plan);
    for (int64_t task = first; task < last; ++task) {
      const int64_t index = task / plan.boxes;
      const Plan::Slice slice = plan.slice(index);
      const Plan::Box box = plan.box(task % plan.boxes);
      in.load(input, slice, box);
      add_term<T>(plan, {slice, box.cells, patch, weights, index}, in, out);
      if (!out.store(output, slice, box, weights.bias_of(index))) is_finite = false;
    }
  });
  return is_finite;
}

template <class T>
bool stream_weights(const Plan& plan, T* output, const T* input, const T* weight, const T* bias) {
  std::atomic<bool> is_finite = true;
  const int64_t blocks = plan.in_blocks, per_group = plan.slices / plan.shape.groups;
  const std::vector<int64_t> patch = patch_of(plan, 0), last_patch = patch_of(plan, blocks - 1);
  std::vector<std::optional<InputBuffers<T>>> ins(plan.shape.groups * blocks);
  for (int64_t index = 0; index < plan.boxes; ++index) {
    const Plan::Box box = plan.box(index);
    parallel_for(0, plan.shape.groups * blocks, 1, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i)
        (ins[i] ? *ins[i] : ins[i].emplace(plan)).load(input, plan.slice(i / blocks * per_group + i % blocks), box);
    });
    parallel_for(0, plan.slices / blocks, 1, [&](int64_t first, int64_t last) {
      const PackedWeights<T> weights(plan, 1, weight, bias);
      const OutputBuffers<T> out(plan);
      for (int64_t task = first * blocks; task < last * blocks; ++task) {
        const Plan::Slice slice = plan.slice(task);
        const int64_t block = task % blocks;
        const bool is_last = block == blocks - 1;
        weights.pack(0, slice);
        add_term<T>(plan, {slice, box.cells, is_last ? last_patch : patch, weights, 0, block == 0},
                    *ins[task / per_group * blocks + block], out);
        if (is_last && !out.store(output, slice, box, weights.bias_of(0))) is_finite = false;
      }
    });
  }
  return is_finite;
}

template <class T>
bool run(const Shape& shape, Plan::Goal goal, T* output, const T* input, const T* weight, const T* bias) {
  const Plan plan(shape, goal, tiles::for_this_processor<T>().panels.lanes, sizeof(T));
  return (plan.streams_weights ? stream_weights<T> : stream_images<T>)(plan, output, input, weight, bias);
}

/// Winograd's sums of inputs may overflow where the direct sum does not, and they turn an infinity into NaN. Only the
/// outputs that this happened to are replaced, so that the others keep their bits.
template <class T>
void recompute_non_finite(const Shape& shape, T* output, const T* input, const T* weight, const T* bias) {
  const int64_t channels = shape.groups * shape.out.count;
  Shape dense = shape;
  int64_t size = channels;
  dense.out.image_step = 1;
  for (int i = kAxes; i-- > 0; size *= shape.axes[i].out) dense.axes[i].out_step = size;
  const Scratch<T> sums(size);
  run(dense, Plan::kDirectOutput, sums.data(), input, weight, bias);

  parallel_for(0, size / channels, divide_up(kWorkPerTask, 8 * channels), [&](int64_t first, int64_t last) {
    for (int64_t position = first; position < last; ++position) {
      T* pixel = output;
      for (int64_t i = kAxes, rest = position; i-- > 0; rest /= shape.axes[i].out)
        pixel += rest % shape.axes[i].out * shape.axes[i].out_step;
      for (int64_t channel = 0; channel < channels; ++channel)
        if (T& value = pixel[channel * shape.out.image_step]; !std::isfinite(value))
          value = sums[position * channels + channel];
    }
  });
}

}  // namespace

template <class T>
void direct(const Shape& shape, T* output, const T* input, const T* weight, const T* bias) {
  const int64_t lanes = tiles::for_this_processor<T>().panels.lanes;
  if (is_narrow(shape, lanes)) return direct_narrow(shape, output, input, weight, bias);
  if (!run(shape, Plan::kOutput, output, input, weight, bias)) recompute_non_finite(shape, output, input, weight, bias);
}

template void direct(const Shape&, float*, const float*, const float*, const float*);
template void direct(const Shape&, double*, const double*, const double*, const double*);

}  // namespace pullback::kernels::conv
