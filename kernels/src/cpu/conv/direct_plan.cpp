#include "cpu/conv/direct_plan.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/conv/winograd.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels::conv {
namespace {

constexpr int64_t kBoxBytes = 128 << 10;
constexpr int64_t kStreamedBytes = 320 << 10;  // For a slice of weights, and again for its sums.
constexpr int64_t kMinCells = 24;
constexpr int64_t kCacheLine = 64;

int64_t block_of(int64_t channels, int64_t most, int64_t lanes) {
  return std::min(channels, round_up(tiles::even_piece(channels, most), lanes));
}

/// The offsets of all the points of a grid, in row-major order.
std::vector<int64_t> grid_offsets(IntArrayRef sizes, IntArrayRef steps) {
  std::vector<int64_t> offsets(checked_numel(sizes));
  int64_t filled = 1;
  for (size_t axis = sizes.size(); axis-- > 0; filled *= sizes[axis])
    for (int64_t i = filled; i < filled * sizes[axis]; ++i) offsets[i] = offsets[i - filled] + steps[axis];
  return offsets;
}

std::vector<int64_t> cell_offsets(const Window& window, const PerAxis& box, const PerAxis& cell) {
  PerAxis steps = window.output_steps();
  for (int i = 0; i < kAxes; ++i) steps[i] *= cell[i];
  return grid_offsets(box, steps);
}

}  // namespace

InnerOutputs inner_outputs(const Axis& axis) {
  const int64_t margin = axis.taps - winograd::kSide;
  return {std::max(margin, axis.padding), std::min(axis.out - margin, axis.in + axis.padding - axis.taps + 1)};
}

// Compares rough costs, in units of one vector's multiply-add.
bool winograd_pays(const Shape& shape, Plan::Goal goal, int64_t lanes) {
  if (goal == Plan::kDirectOutput) return false;
  const Axis &height = shape.axes[2], &width = shape.axes[3];
  if (shape.axes[1].taps != 1 || height.taps != width.taps || !winograd::supports(width.taps)) return false;
  if (height.stride != 1 || width.stride != 1 || height.dilation != 1 || width.dilation != 1) return false;
  const int64_t points = winograd::points_for(width.taps), side = winograd::kSide;
  const auto images = static_cast<double>(shape.axes[0].out * shape.axes[1].out);
  double outputs = images, squares = images;
  for (const Axis* axis : {&height, &width}) {
    const auto [first, last] = inner_outputs(*axis);
    const int64_t count = goal == Plan::kWeight ? std::max<int64_t>(0, last - first) / side * side : axis->out;
    outputs *= static_cast<double>(count), squares *= static_cast<double>(divide_up(count, side));
  }
  const auto in_vectors = static_cast<double>(divide_up(shape.in.count, lanes));
  const auto out_vectors = static_cast<double>(divide_up(shape.out.count, lanes));
  const double filters = static_cast<double>(shape.in.count) * out_vectors;
  const double direct = outputs * static_cast<double>(shape.taps()) * filters;
  constexpr double kTransformSquare = 8, kTransformFilter = 16;  // For each point of one vector of channels.
  constexpr double kMargin = 0.9;                                // A near tie goes to the method that rounds less.
  const double transformed =
      static_cast<double>(points * points) *
      (squares * (filters + kTransformSquare * (in_vectors + out_vectors)) + kTransformFilter * filters);
  return transformed < kMargin * direct;
}

Plan::Plan(const Shape& shape, Goal goal, int64_t lanes, int64_t element_bytes)
    : shape(shape), method(kDirect), lanes(lanes), planes(shape.taps()) {
  if (shape.in.count == 1 && shape.out.count == 1) {
    method = kDepthwise;
  } else if (winograd_pays(shape, goal, lanes)) {
    method = goal == kWeight ? kMixed : kWinograd;
    points = winograd::points_for(shape.axes[3].taps);
    if (method == kWinograd) planes = points * points, side = winograd::kSide;
  }
  cell_ = {1, 1, side, side};
  int64_t inputs_per_cell = side * side;
  for (int i = 0; i < kAxes; ++i) {
    cells_[i] = divide_up(shape.axes[i].out, cell_[i]);
    total_cells *= cells_[i];
    inputs_per_cell *= std::min(shape.axes[i].stride, shape.axes[i].taps);
  }
  cut_channels(goal, element_bytes);

  // Positions that lie a large power of two apart would compete for a few cache sets.
  const int64_t line = kCacheLine / element_bytes;
  const auto skewed = [&](int64_t count) { return count % (4 * line) == 0 ? count + line : count; };
  const int64_t in_pixel = skewed(method == kDirect ? in_block : round_up(in_block, lanes));
  const int64_t out_pixel = skewed(round_up(out_block, lanes));

  // Each box passes over all of its slice's weights, so large weights call for large boxes.
  const int64_t products = method == kWinograd ? planes * (in_pixel + out_pixel) : 0;
  const int64_t per_cell = inputs_per_cell * in_pixel + side * side * out_pixel + products;
  const int64_t weights = planes * (method == kDepthwise ? 1 : in_block) * out_block;
  const int64_t box_bytes = kBoxBytes * (method == kMixed ? 4 : method == kWinograd ? 2 : 1);
  int64_t most_cells = std::max<int64_t>(1, std::max(box_bytes / element_bytes, weights) / per_cell);
  if (streams_weights) {
    most_cells = 2 * kStreamedBytes / element_bytes / (out_pixel * (method == kWinograd ? planes : 2));
  } else if (const int64_t threads = get_num_threads(); goal != kWeight && slices < 2 * threads) {
    const int64_t even_share = threads / std::gcd(threads, slices);
    most_cells = divide_up(total_cells, round_up(divide_up(total_cells, most_cells), even_share));
  }
  cut_positions(std::max(most_cells, kMinCells));

  PerAxis outputs;
  std::array<Axis, kAxes> output_axes;
  for (int i = 0; i < kAxes; ++i) {
    outputs[i] = box_[i] * cell_[i];
    output_axes[i] = {.in = shape.axes[i].out, .in_step = shape.axes[i].out_step};
  }
  input = Window(shape.axes, outputs, shape.in.image_step, in_pixel);
  output = Window(output_axes, outputs, shape.out.image_step, out_pixel);
  input_cells = cell_offsets(input, box_, cell_);
  if (method != kWinograd) return;

  const auto cells = static_cast<int64_t>(input_cells.size());
  output_cells = cell_offsets(output, box_, cell_);
  input_rows = grid_offsets(cells, in_pixel);
  output_rows = grid_offsets(cells, out_pixel);
  counting = grid_offsets(in_block, 1);
  input_plane = round_up(cells * in_pixel, 2 * line) + line;
  output_plane = round_up(cells * out_pixel, 2 * line) + line;
}

void Plan::cut_channels(Goal goal, int64_t element_bytes) {
  const int64_t line = kCacheLine / element_bytes, ins = shape.in.count, outs = shape.out.count;
  if (method == kDepthwise) {
    in_block = out_block = block_of(shape.groups, 2 * line, lanes);
    slices = divide_up(shape.groups, out_block);
    return;
  }
  // Streaming packs the weights again for each box, and spares loading the inputs again for each slice. Those loads
  // weigh most where there is just one tap.
  const bool is_heavy = planes * ins * outs * element_bytes > (planes == 1 ? 1 : 4) * kStreamedBytes;
  constexpr int64_t kFewCells = 1024, kFewWinogradCells = 320;  // More make too many boxes to pack the weights for.
  const bool has_few_cells = total_cells <= (method == kWinograd ? kFewWinogradCells : kFewCells);
  streams_weights = goal != kWeight && outs > 8 * line && is_heavy && (has_few_cells || planes == 1);
  taps_inner = (streams_weights || method == kWinograd) && std::abs(shape.axes[3].tap_step) < shape.in.weight_step;
  // A slice's Winograd sums are rewritten by every box, so they are kept smaller.
  const int64_t most = (streams_weights || method == kMixed ? 4 : 8) * line;
  out_block = block_of(outs, most, lanes);
  in_block = goal == kWeight ? block_of(ins, most, lanes) : ins;
  if (streams_weights)
    in_block = block_of(ins, std::clamp(kStreamedBytes / element_bytes / (planes * most), line, 8 * line), lanes);
  in_blocks = divide_up(ins, in_block);
  slices = shape.groups * divide_up(outs, out_block) * in_blocks;
}

// A box is whole along the inner axes, cut along one, and one cell thick along the rest. So a short box at the end of
// that axis is a prefix of a full one, and all boxes share their tables.
void Plan::cut_positions(int64_t most_cells) {
  for (int i = kAxes; i-- > 0;) {
    box_[i] = tiles::even_piece(cells_[i], most_cells);
    most_cells = box_[i] < cells_[i] ? 1 : most_cells / cells_[i];
    boxes *= divide_up(cells_[i], box_[i]);
  }
}

Plan::Box Plan::box(int64_t index) const {
  Box result{{}, {}, 1};
  for (int i = kAxes; i-- > 0;) {
    const int64_t count = divide_up(cells_[i], box_[i]), first = index % count * box_[i];
    result.origin[i] = first * cell_[i];
    result.counts[i] = std::min(box_[i], cells_[i] - first);
    result.cells *= result.counts[i];
    index /= count;
  }
  return result;
}

Plan::Slice Plan::slice(int64_t index) const {
  if (method == kDepthwise) {
    const int64_t first = index * out_block, count = std::min(out_block, shape.groups - first);
    return {first, count, first, count, round_up(count, lanes), 1, first * shape.group_weight_step};
  }
  const int64_t out_blocks = divide_up(shape.out.count, out_block);
  const int64_t in = index % in_blocks * in_block, out = index / in_blocks % out_blocks * out_block;
  const int64_t group = index / in_blocks / out_blocks;
  const int64_t ins = std::min(in_block, shape.in.count - in), outs = std::min(out_block, shape.out.count - out);
  return {.first_in = group * shape.in.count + in,
          .ins = ins,
          .first_out = group * shape.out.count + out,
          .outs = outs,
          .width = round_up(outs, lanes),
          .depth = ins,
          .weight_offset = group * shape.group_weight_step + in * shape.in.weight_step + out * shape.out.weight_step};
}

std::vector<int64_t> Plan::patch_offsets(const Slice& slice) const {
  const PerAxis steps = input.tap_steps();
  if (taps_inner)
    return grid_offsets({slice.depth, shape.axes[1].taps, shape.axes[2].taps, shape.axes[3].taps},
                        {1, steps[1], steps[2], steps[3]});
  return grid_offsets({shape.axes[1].taps, shape.axes[2].taps, shape.axes[3].taps, slice.depth},
                      {steps[1], steps[2], steps[3], 1});
}

std::array<CopyAxis, 5> Plan::filter_axes(const Slice& slice, int64_t columns, int64_t row_stride) const {
  std::array<CopyAxis, 5> axes;
  axes[0] = {slice.depth, taps_inner ? shape.taps() * row_stride : row_stride, shape.in.weight_step};
  axes[kAxes] = {columns, 1, method == kDepthwise ? shape.group_weight_step : shape.out.weight_step};
  int64_t step = taps_inner ? row_stride : plane_rows(slice.depth) * row_stride;
  for (int i = kAxes; i-- > 1; step *= shape.axes[i].taps) axes[i] = {shape.axes[i].taps, step, shape.axes[i].tap_step};
  return axes;
}

int64_t Plan::work_per_cell() const {
  const Slice largest = slice(0);
  return (planes * largest.depth + 8) * largest.width;
}

}  // namespace pullback::kernels::conv
