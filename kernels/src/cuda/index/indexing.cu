// Gathering, and arithmetic on positions.

#include "cuda/common/cub_calls.h"
#include "cuda/common/vectors.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/indexing.h"

namespace pullback::kernels::gpu {
namespace {

template <class Word>
__global__ void __launch_bounds__(kBlock) gather_words(void* out, const void* from, const void* index,
                                                       int64_t step_bytes, const __grid_constant__ Layout<3> layout) {
  for_each_index(layout.count, [&](int64_t i) {
    const auto offsets = layout.offsets(i);
    at<Word>(out, offsets[0]) = at<Word>(from, offsets[1] + at<int64_t>(index, offsets[2]) * step_bytes);
  });
}

__global__ void __launch_bounds__(kBlock) join_positions(void* out, const void* major, const void* index, int64_t size,
                                                         const __grid_constant__ Layout<3> layout) {
  for_each_index(layout.count, [&](int64_t i) {
    const auto offsets = layout.offsets(i);
    const int64_t own = at<int64_t>(index, offsets[2]);
    at<int64_t>(out, offsets[0]) = at<int64_t>(major, offsets[1]) * size + (own < 0 ? own + size : own);
  });
}

__global__ void __launch_bounds__(kBlock)
    locate_positions(void* out, const void* positions, const __grid_constant__ Layout<2> layout,
                     const __grid_constant__ Layout<1> target) {
  for_each_index(layout.count, [&](int64_t i) {
    const auto offsets = layout.offsets(i);
    at<int64_t>(out, offsets[0]) = target.offsets(at<int64_t>(positions, offsets[1]))[0];
  });
}

struct Shape {
  int rank;
  Divisor sizes[kMaxDims];
};

__global__ void __launch_bounds__(kBlock)
    split_positions(int64_t* out, const int64_t* positions, int64_t count, const __grid_constant__ Shape shape) {
  for_each_index(count, [&](int64_t i) {
    int64_t rest = positions[i];
#pragma unroll 1
    for (int dim = shape.rank - 1; dim >= 0; --dim) out[dim * count + i] = shape.sizes[dim].take(rest);
  });
}

/// `counts` are the running totals of a mask. `room` guards against a mask that has changed since it was counted.
__global__ void __launch_bounds__(kBlock) list_rises(int64_t* out, int64_t room, const int64_t* counts, int64_t count) {
  for_each_index(count, [&](int64_t i) {
    const int64_t before = i > 0 ? counts[i - 1] : 0;
    if (counts[i] > before && before < room) out[before] = i;
  });
}

}  // namespace

void gather(const View& out, const View& from, const View& index, int64_t step) {
  if (out.numel() == 0) return;
  Layout<3> layout = layout_of<3>({&out, &from, &index});
  const int64_t step_bytes = step * width_of(out), steps = step_bytes | kVectorBytes;
  visit_word(join_into_words(layout, width_of(out), {out.data, from.data}, steps & -steps), [&]<class Word> {
    launch_grid(out.device(), gather_words<Word>, grid_for(out.device(), layout.count), out.data, from.data, index.data,
                step_bytes, layout);
  });
}
PULLBACK_CUDA_KERNEL(gather);

void fold_positions(const View& out, const View& major, const View& index, int64_t size) {
  launch_grid(out.device(), join_positions, grid_for(out.device(), out.numel()), out.data, major.data, index.data, size,
              layout_of<3>({&out, &major, &index}));
}
PULLBACK_CUDA_KERNEL(fold_positions);

void offsets_of(const View& out, const View& positions, const Dims& sizes, const Dims& strides) {
  Layout<1> target;
  for (size_t dim = sizes.size(); dim-- > 0;) target.add(sizes[dim], {strides[dim]});
  launch_grid(out.device(), locate_positions, grid_for(out.device(), out.numel()), out.data, positions.data,
              layout_of<2>({&out, &positions}), target);
}
PULLBACK_CUDA_KERNEL(offsets_of);

void coordinates_of(const View& out, const View& positions, const Dims& sizes) {
  if (out.numel() == 0) return;
  Shape shape{static_cast<int>(sizes.size()), {}};
  std::copy(sizes.begin(), sizes.end(), shape.sizes);
  launch_grid(out.device(), split_positions, grid_for(out.device(), positions.numel()), out.as<int64_t>(),
              positions.as<int64_t>(), positions.numel(), shape);
}
PULLBACK_CUDA_KERNEL(coordinates_of);

void true_positions(const View& out, const View& mask) {
  if (out.numel() == 0) return;
  const Device device = out.device();
  const Temporary counts(mask.sizes(), kLong, device);
  kernels::copy(counts, mask);
  sum_inclusively(device, counts.as<int64_t>(), counts.as<int64_t>(), counts.numel());
  launch_grid(device, list_rises, grid_for(device, counts.numel()), out.as<int64_t>(), out.numel(),
              counts.as<int64_t>(), counts.numel());
}
PULLBACK_CUDA_KERNEL(true_positions);

}  // namespace pullback::kernels::gpu
