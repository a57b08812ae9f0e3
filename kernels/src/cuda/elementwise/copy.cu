// Copies and fills, in any layout. They move words of up to 16 bytes, whatever the dtype.

#include "cuda/elementwise/copy.h"

#include <cstring>

#include "cuda/common/elements.h"
#include "cuda/common/vectors.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels::gpu {
namespace {

template <class Word>
__global__ void __launch_bounds__(kBlock)
    move_words(void* to, const void* from, const __grid_constant__ Layout<2> layout) {
  for_each_index(layout.count, [&](int64_t i) {
    const auto offsets = layout.offsets(i);
    at<Word>(to, offsets[0]) = at<Word>(from, offsets[1]);
  });
}

template <class Word>
__global__ void __launch_bounds__(kBlock) fill_words(void* to, Word word, const __grid_constant__ Layout<1> layout) {
  for_each_index(layout.count, [&](int64_t i) { at<Word>(to, layout.offsets(i)[0]) = word; });
}

/// Matrices whose rows are packed in the destination and whose columns are packed in the source.
struct Transposition {
  int64_t rows, columns, to_row_bytes, from_column_bytes;
  Divisor squares_down, squares_across;
  Layout<2> matrices;
};

/// A block turns one square in shared memory, so that both its loads and its stores are coalesced.
template <class Word>
__global__ void __launch_bounds__(kBlock)
    transpose_squares(void* to, const void* from, const __grid_constant__ Transposition shape) {
  __shared__ Word square[kWarp][kWarp + 1];  // The spare word spreads a column over all banks.
  int64_t matrix = blockIdx.x;
  const int64_t left = shape.squares_across.take(matrix) * kWarp, top = shape.squares_down.take(matrix) * kWarp;
  const auto offsets = shape.matrices.offsets(matrix);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
#pragma unroll
  for (int step = 0; step < kWarp; step += kBlock / kWarp)
    if (const int column = warp + step; left + column < shape.columns && top + lane < shape.rows)
      square[column][lane] = (&at<Word>(from, offsets[1] + (left + column) * shape.from_column_bytes))[top + lane];
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kWarp; step += kBlock / kWarp)
    if (const int row = warp + step; top + row < shape.rows && left + lane < shape.columns)
      (&at<Word>(to, offsets[0] + (top + row) * shape.to_row_bytes))[left + lane] = square[lane][row];
}

/// The axis along which the source is packed, if turning squares pays. Otherwise zero.
int axis_to_turn(const Layout<2>& layout, int64_t width) {
  constexpr int64_t kShortestSide = 12;
  if (layout.strides[0][0] != width || layout.strides[0][1] <= width || layout.inner_size() < kShortestSide) return 0;
  for (int axis = 1; axis < layout.rank; ++axis)
    if (layout.strides[axis][1] == width && layout.sizes[axis].value() >= kShortestSide) return axis;
  return 0;
}

void transpose(const View& to, const View& from, const Layout<2>& layout, int turned) {
  const int64_t rows = layout.sizes[turned].value(), columns = layout.inner_size();
  Transposition shape{
      rows, columns, layout.strides[turned][0], layout.strides[0][1], divide_up(rows, kWarp), divide_up(columns, kWarp),
      {}};
  for (int axis = 1; axis < layout.rank; ++axis)
    if (axis != turned) shape.matrices.add(layout.sizes[axis].value(), layout.strides[axis]);
  const Grid grid = exact_grid(shape.matrices.count * shape.squares_down.value() * shape.squares_across.value());
  visit_width(to.dtype(),
              [&]<class Word> { launch_grid(to.device(), transpose_squares<Word>, grid, to.data, from.data, shape); });
}

}  // namespace

void move_elements(Device device, void* to, const void* from, Layout<2> layout, int64_t width) {
  if (layout.rank == 1 && layout.strides[0][0] == width && layout.strides[0][1] == width) {
    if (to == from) return;
    const Stream stream = current_stream(device);
    cuda::check(cudaMemcpyAsync(to, from, layout.count * width, cudaMemcpyDeviceToDevice, cuda::activate(stream)),
                "cudaMemcpyAsync");
    return cuda::launched(stream);
  }
  visit_word(join_into_words(layout, width, {to, from}), [&]<class Word> {
    launch_grid(device, move_words<Word>, grid_for(device, layout.count), to, from, layout);
  });
}

void copy(const View& to, const View& from) {
  if (to.numel() == 0) return;
  if (to.dtype() != from.dtype()) return cast(to, from);
  const Layout<2> layout = layout_of<2>({&to, &from});
  if (const int turned = axis_to_turn(layout, width_of(to))) return transpose(to, from, layout, turned);
  move_elements(to.device(), to.data, from.data, layout, width_of(to));
}
PULLBACK_CUDA_KERNEL(copy);

void fill(const View& to, const Scalar& value) {
  if (to.numel() == 0) return;
  const int64_t width = width_of(to);
  alignas(kVectorBytes) char pattern[kVectorBytes];
  if (value.isFloatingPoint())
    store_converted(value.toDouble(), pattern, to.dtype());
  else
    store_converted(value.unchecked<int64_t>(), pattern, to.dtype());
  for (int64_t i = width; i < kVectorBytes; ++i) pattern[i] = pattern[i - width];
  if (to.geometry->is_dense() && std::memcmp(pattern, pattern + 1, kVectorBytes - 1) == 0)
    return set_bytes(to.device(), to.data, pattern[0], to.numel() * width);

  Layout<1> layout = layout_of<1>({&to});
  visit_word(join_into_words(layout, width, {to.data}), [&]<class Word> {
    Word word;
    std::memcpy(&word, pattern, sizeof word);
    launch_grid(to.device(), fill_words<Word>, grid_for(to.device(), layout.count), to.data, word, layout);
  });
}
PULLBACK_CUDA_KERNEL(fill);

}  // namespace pullback::kernels::gpu
