#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/conv/direct.h"
#include "cpu/conv/direct_window.h"
#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/tiles.h"
#include "pullback/core/internal/shape.h"

namespace pullback::kernels::conv {

/// How a direct convolution is cut up. Channels are cut into slices, and positions into boxes of cells, where a cell is
/// one output or one Winograd square of them. For each slice and box, a task copies the images into windows that fit
/// the cache and multiplies there, with output channels in the vectors' lanes.
///
/// An output is usually computed box by box, from weights that are packed ahead. Where weights outweigh the images it
/// is the other way round: a box's inputs are loaded ahead, and the weights stream past them one slice at a time.
struct Plan {
  /// `kMixed` is for a weight: Winograd's method within `inner_outputs`, and the direct one around them.
  enum Method { kDirect, kDepthwise, kWinograd, kMixed };
  /// `kDirectOutput` is an output that may not use Winograd's method.
  enum Goal { kOutput, kDirectOutput, kWeight };

  struct Slice {
    int64_t first_in;  ///< Counted over all groups.
    int64_t ins;
    int64_t first_out;
    int64_t outs;
    int64_t width;  ///< `outs`, rounded up to whole vectors.
    int64_t depth;  ///< The input channels of each filter.
    int64_t weight_offset;
  };
  struct Box {
    PerAxis origin;  ///< Its first output.
    PerAxis counts;  ///< Of cells.
    int64_t cells;
  };

  /// Only the cut of an output's plan depends on the thread count, and no result depends on that cut.
  Plan(const Shape& shape, Goal goal, int64_t lanes, int64_t element_bytes);

  Slice slice(int64_t index) const;
  Box box(int64_t index) const;
  /// Where each tap of each of a slice's input channels lies in the input window, relative to its cell.
  std::vector<int64_t> patch_offsets(const Slice& slice) const;
  /// Copies a slice's filters, from the weight to a buffer with a row of `columns` for each tap and input channel.
  std::array<CopyAxis, 5> filter_axes(const Slice& slice, int64_t columns, int64_t row_stride) const;
  /// A slice's matrix of weights for one tap, or one Winograd product, has this many rows. Being odd keeps the
  /// products out of each other's cache sets.
  int64_t plane_rows(int64_t depth) const { return method == kWinograd ? depth | 1 : depth; }
  /// Multiply-adds for one cell of one slice, with copying a channel counted as a few.
  int64_t work_per_cell() const;

  Shape shape;
  Method method;
  bool streams_weights = false;
  /// Whether filters are copied as `[depth][taps]`, as a weight usually has them, and not as `[taps][depth]`.
  bool taps_inner = false;
  int64_t lanes;
  int64_t planes;  ///< Taps, or Winograd products.
  int64_t points = 0;
  int64_t side = 1;  ///< Of a cell.
  int64_t in_block;
  int64_t out_block;
  int64_t in_blocks = 1;  ///< Consecutive slices that differ in their inputs alone.
  int64_t slices;
  int64_t boxes = 1;
  int64_t total_cells = 1;
  Window input;
  Window output;
  /// Where each cell of a box starts, in each window and in a plane of Winograd products.
  std::vector<int64_t> input_cells;
  std::vector<int64_t> output_cells;
  std::vector<int64_t> input_rows;
  std::vector<int64_t> output_rows;
  std::vector<int64_t> counting;  ///< 0, 1, 2 and so on, for each input channel.
  int64_t input_plane = 0;
  int64_t output_plane = 0;

 private:
  void cut_channels(Goal goal, int64_t element_bytes);
  void cut_positions(int64_t most_cells);

  PerAxis cell_;
  PerAxis cells_;
  PerAxis box_;
};

/// In a filter's gradient, Winograd's method mixes the terms of different taps. That is harmless within outputs
/// `[first, last)`, since every tap sums those anyway, and the inputs between them. Nearer the edges, some do not.
struct InnerOutputs {
  int64_t first, last;
};
InnerOutputs inner_outputs(const Axis& axis);

bool winograd_pays(const Shape& shape, Plan::Goal goal, int64_t lanes);

/// Runs a product of any depth.
template <class T>
void multiply_deep(void (*multiply)(const tiles::Block<T>&), tiles::Block<T> block) {
  const int64_t piece = round_up(tiles::even_piece(block.depth, tiles::kMaxDepth), tiles::kRun);
  for (int64_t left = block.depth; left > 0; left -= block.depth) {
    block.depth = left < piece ? left : piece;
    multiply(block);
    block.a_depth += block.depth;
    block.b_first += block.depth;
    block.accumulate();
  }
}

}  // namespace pullback::kernels::conv
