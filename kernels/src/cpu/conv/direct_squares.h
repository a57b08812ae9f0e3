#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/conv/direct_plan.h"
#include "cpu/conv/winograd.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/scratch.h"

// The share of a weight's gradient that a `Plan::kMixed` leaves to Winograd's method.
namespace pullback::kernels::conv {

/// Where the 2 by 2 squares of a box's inner outputs start in each window, and likewise the outputs that are left.
struct Partition {
  void cut(const Plan& plan, const Plan::Box& box) {
    for (std::vector<int64_t>* table : {&square_inputs, &square_outputs, &other_inputs, &other_outputs}) table->clear();
    const auto whole_squares = [&](int axis) {
      const InnerOutputs inner = inner_outputs(plan.shape.axes[axis]);
      const int64_t first = std::max<int64_t>(0, inner.first - box.origin[axis]);
      const int64_t last = std::min(box.counts[axis], inner.last - box.origin[axis]);
      return InnerOutputs{first, last - (last - first) % winograd::kSide};
    };
    const InnerOutputs rows = whole_squares(2), columns = whole_squares(3);
    for (int64_t cell = 0; cell < box.cells;) {
      const int64_t row = cell / box.counts[3] % box.counts[2];
      for (int64_t column = 0; column < box.counts[3]; ++column, ++cell) {
        const bool is_inner = row >= rows.first && row < rows.last && column >= columns.first && column < columns.last;
        if (is_inner && ((row - rows.first) % winograd::kSide || (column - columns.first) % winograd::kSide)) continue;
        (is_inner ? square_inputs : other_inputs).push_back(plan.input_cells[cell]);
        (is_inner ? square_outputs : other_outputs).push_back(cell * plan.output.pixel());
      }
    }
  }

  std::vector<int64_t> square_inputs, square_outputs, other_inputs, other_outputs;
};

/// Sums the products of Winograd's method over squares, for one slice at a time.
template <class T>
class SquareSums {
 public:
  explicit SquareSums(const Plan& plan) : plan_(plan) {
    std::iota(counting_.begin(), counting_.end(), 0);
    for (int64_t i = 0; i < kMaxSquares; ++i)
      in_rows_[i] = i * plan.input.pixel(), out_rows_[i] = i * plan.output.pixel();
  }

  void add(const Plan::Slice& slice, const Partition& cells, const T* input, const T* output) {
    const PerAxis in_steps = plan_.input.output_steps(), out_steps = plan_.output.output_steps();
    const int64_t points = plan_.points, total = std::ssize(cells.square_inputs);
    for (int64_t first = 0, count = 0; first < total; first += count, is_empty_ = false) {
      count = tiles::even_piece(total - first, kMaxSquares);
      winograd::run(winograd::Job<T>{.transform = winograd::Transform::kProject,
                                     .points = points,
                                     .side = points,
                                     .to = {inputs_.data(), in_rows_.data(), points * in_plane_, in_plane_},
                                     .from = {input, &cells.square_inputs[first], in_steps[2], in_steps[3]},
                                     .squares = count,
                                     .channels = round_up(slice.ins, plan_.lanes)});
      winograd::run(winograd::Job<T>{.transform = winograd::Transform::kSpread,
                                     .points = points,
                                     .side = winograd::kSide,
                                     .to = {outputs_.data(), out_rows_.data(), points * out_plane_, out_plane_},
                                     .from = {output, &cells.square_outputs[first], out_steps[2], out_steps[3]},
                                     .squares = count,
                                     .channels = slice.width});
      for (int64_t product = 0; product < products_; ++product) {
        tiles::Block<T> block{.rows = slice.depth,
                              .columns = slice.width,
                              .depth = count,
                              .a = &inputs_[product * in_plane_],
                              .a_rows = counting_.data(),
                              .a_depth = in_rows_.data(),
                              .b = &outputs_[product * out_plane_],
                              .b_stride = plan_.output.pixel(),
                              .c = &sums_[product * sum_plane_],
                              .c_stride = slice.width};
        if (!is_empty_) block.accumulate();
        tiles::for_this_processor<T>().multiply(block);
      }
    }
  }

  /// Adds the sums to `[taps][depth][width]` and clears them. Returns false if one was not finite.
  bool move_to(T* filters, const Plan::Slice& slice) {
    if (std::exchange(is_empty_, true)) return true;
    const int64_t side = plan_.shape.axes[3].taps, plane = slice.depth * slice.width, origin = 0;
    const Scratch<T> gathered(side * side * plane);
    const bool is_finite =
        winograd::run(winograd::Job<T>{.transform = winograd::Transform::kGather,
                                       .points = plan_.points,
                                       .side = side,
                                       .to = {gathered.data(), &origin, side * plane, plane},
                                       .from = {sums_.data(), &origin, plan_.points * sum_plane_, sum_plane_},
                                       .squares = 1,
                                       .channels = plane});
    std::transform(filters, filters + side * side * plane, gathered.data(), filters, std::plus());
    return is_finite;
  }

 private:
  static constexpr int64_t kMaxSquares = 64;

  /// An odd number of cache lines keeps the planes out of each other's cache sets.
  static int64_t skewed(int64_t count) { return round_up(count, 128 / sizeof(T)) + 64 / sizeof(T); }

  const Plan& plan_;
  const int64_t products_ = plan_.points * plan_.points;
  const int64_t in_plane_ = skewed(kMaxSquares * plan_.input.pixel());
  const int64_t out_plane_ = skewed(kMaxSquares * plan_.output.pixel());
  const int64_t sum_plane_ = skewed(plan_.in_block * plan_.slice(0).width);
  const Scratch<T> inputs_{products_ * in_plane_}, outputs_{products_ * out_plane_}, sums_{products_ * sum_plane_};
  std::vector<int64_t> counting_ = std::vector<int64_t>(plan_.in_block);
  std::vector<int64_t> in_rows_ = std::vector<int64_t>(kMaxSquares), out_rows_ = in_rows_;
  bool is_empty_ = true;
};

}  // namespace pullback::kernels::conv
