// With too few output channels to fill a vector, the lanes hold neighbouring positions instead. A padded box of each
// input channel is then one long row, and each tap reads that row at an offset of its own.
#include <algorithm>
#include <vector>

#include "cpu/conv/direct.h"
#include "cpu/conv/direct_plan.h"
#include "cpu/conv/direct_window.h"
#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/tiles.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels::conv {
namespace {

constexpr int64_t kMaxCells = 768;
constexpr int64_t kMinCells = 64;

/// Part of one plane of outputs.
PerAxis box_of(const Shape& shape) {
  const int64_t width = tiles::even_piece(shape.axes[3].out, shape.axes[2].out > 1 ? kMaxCells / 8 : kMaxCells);
  return {1, 1, tiles::even_piece(shape.axes[2].out, kMaxCells / width), width};
}

template <class T>
class NarrowConvolution {
 public:
  NarrowConvolution(const Shape& shape, T* output, const T* input, const T* weight, const T* bias)
      : shape_(shape), output_(output), input_(input), weight_(weight), bias_(bias) {
    const PerAxis steps = window_.tap_steps();
    const Axis &depth = shape.axes[1], &height = shape.axes[2], &width = shape.axes[3];
    for (int64_t channel = 0; channel < in_block_; ++channel) {
      for (int64_t tap = 0; tap < shape.taps(); ++tap) {
        const int64_t z = tap / width.taps / height.taps, y = tap / width.taps % height.taps, x = tap % width.taps;
        in_weight_.push_back(channel * shape.in.weight_step + z * depth.tap_step + y * height.tap_step +
                             x * width.tap_step);
        in_window_.push_back(channel * window_.size() + z * steps[1] + y * steps[2] + x * steps[3]);
      }
    }
    for (int64_t channel = 0; channel < shape.out.count; ++channel) filters_.push_back(channel * shape.out.weight_step);
  }

  void run() const {
    int64_t boxes = shape_.groups;
    for (int i = 0; i < kAxes; ++i) boxes *= divide_up(shape_.axes[i].out, box_[i]);
    const int64_t work = box_[2] * box_[3] * shape_.in.count * shape_.taps() * (shape_.out.count + 2);
    parallel_for(0, boxes, divide_up(tiles::kWorkPerTask, work), [&](int64_t first, int64_t last) {
      // The last panel reads on past its channel's window. Those sums are dropped, but must not meet denormals.
      const int64_t room = in_block_ * window_.size();
      const Scratch<T> windows(room + panel_), sums(shape_.out.count * columns_for(box_[2]));
      std::fill_n(&windows[room], panel_, T(0));
      for (int64_t index = first; index < last; ++index) run_box(index, windows.data(), sums.data());
    });
  }

 private:
  /// Rows of a box follow one another with their padding, whose sums are dropped.
  int64_t columns_for(int64_t rows) const { return round_up((rows - 1) * pitch_ + box_[3], panel_); }

  void run_box(int64_t index, T* windows, T* sums) const {
    PerAxis origin;
    T* output = output_;
    for (int i = kAxes; i-- > 0;) {
      const int64_t count = divide_up(shape_.axes[i].out, box_[i]);
      origin[i] = index % count * box_[i];
      output += origin[i] * shape_.axes[i].out_step;
      index /= count;
    }
    const int64_t group = index, ins = shape_.in.count, outs = shape_.out.count;
    const Axis &height = shape_.axes[2], &width = shape_.axes[3];
    const int64_t rows = std::min(box_[2], height.out - origin[2]), columns = columns_for(rows);
    tiles::Block<T> block{.rows = outs,
                          .columns = columns,
                          .depth = 0,
                          .a = nullptr,
                          .a_rows = filters_.data(),
                          .a_depth = in_weight_.data(),
                          .b = windows,
                          .b_stride = 0,
                          .b_depth = in_window_.data(),
                          .c = sums,
                          .c_stride = columns};
    if (bias_) block.addend = {bias_ + group * outs * shape_.bias_step, shape_.bias_step, 0};
    if (window_.has_padding(origin)) std::fill_n(windows, in_block_ * window_.size(), T(0));
    for (int64_t first = 0; first < ins; first += in_block_) {
      const int64_t channels = std::min(in_block_, ins - first);
      window_.load_inside(windows, input_ + (group * ins + first) * shape_.in.image_step, origin,
                          {channels, window_.size(), shape_.in.image_step});
      block.a = weight_ + group * shape_.group_weight_step + first * shape_.in.weight_step;
      block.depth = channels * shape_.taps();
      kernels_.multiply_gathered(block);
      block.accumulate();
    }
    copy_block<T>(output + group * outs * shape_.out.image_step, sums,
                  {{outs, shape_.out.image_step, columns},
                   {rows, height.out_step, pitch_},
                   {std::min(box_[3], width.out - origin[3]), width.out_step, 1}});
  }

  const Shape& shape_;
  T* const output_;
  const T* const input_;
  const T* const weight_;
  const T* const bias_;
  const tiles::Kernels<T>& kernels_ = tiles::for_this_processor<T>();
  const int64_t panel_ = tiles::kGatheredVectors * kernels_.panels.lanes;
  const PerAxis box_ = box_of(shape_);
  const Window window_{shape_.axes, box_, 0, 1};
  const int64_t pitch_ = window_.output_steps()[2];
  const int64_t in_block_ = tiles::even_piece(shape_.in.count, std::min<int64_t>(8, tiles::kMaxDepth / shape_.taps()));
  std::vector<int64_t> filters_;
  /// For each tap of each channel of a block.
  std::vector<int64_t> in_weight_;
  std::vector<int64_t> in_window_;
};

}  // namespace

// The usual tiles have a lane for each output channel. With half of them empty, it pays to run the lanes along a row of
// the image, if the row is contiguous and at least twice as wide as the filter reaches.
bool is_narrow(const Shape& shape, int64_t lanes) {
  const Axis &height = shape.axes[2], &width = shape.axes[3];
  const bool is_depthwise = shape.in.count == 1 && shape.out.count == 1 && shape.groups > 1;
  if (2 * shape.out.count > lanes || is_depthwise || shape.taps() > tiles::kMaxDepth) return false;
  // With large filters, Winograd's method saves more than its empty lanes waste.
  if (4 * shape.out.count > lanes && shape.in.count >= lanes && width.taps > 3 &&
      winograd_pays(shape, Plan::kOutput, lanes))
    return false;
  if (height.stride != 1 && height.out > 1) return false;
  const PerAxis box = box_of(shape);
  return width.stride == 1 && width.in_step == 1 && box[2] * box[3] >= kMinCells &&
         2 * (width.taps - 1) * width.dilation <= box[3];
}

template <class T>
void direct_narrow(const Shape& shape, T* output, const T* input, const T* weight, const T* bias) {
  NarrowConvolution<T>(shape, output, input, weight, bias).run();
}

template void direct_narrow(const Shape&, float*, const float*, const float*, const float*);
template void direct_narrow(const Shape&, double*, const double*, const double*, const double*);

}  // namespace pullback::kernels::conv
