#include "cuda/common/grid.h"
#include "pullback/kernels/internal/check_indices.h"

namespace pullback::kernels::gpu {
namespace {

// Up to here a single block counts the labels, which spares a launch to clear the count.
constexpr int64_t kFewLabels = 4096;

__global__ void check_positions_kernel(int64_t* out, const int64_t* index, int64_t count, int64_t size, bool wraps,
                                       IndexAlarm alarm) {
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    const int64_t position = index[i] < 0 && wraps ? index[i] + size : index[i];
    const bool fits = position >= 0 && position < size;
    if (!fits) alarm.raise(index[i]);
    out[i] = fits ? position : 0;
  }
}

__global__ void check_labels_kernel(int64_t* out, unsigned long long* counted, const int64_t* labels, int64_t count,
                                    int64_t classes, int64_t ignored, IndexAlarm alarm) {
  unsigned long long in_block = 0;
  for (int64_t i = grid_index(); i - threadIdx.x < count; i += grid_size()) {
    const int64_t label = i < count ? labels[i] : ignored;
    const bool fits = label == ignored || (label >= 0 && label < classes);
    if (!fits) alarm.raise(label);
    if (i < count) out[i] = fits ? label : 0;
    in_block += __syncthreads_count(label != ignored);
  }
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1)
    *counted = in_block;
  else
    atomicAdd(counted, in_block);
}

}  // namespace

void check_positions(const View& out, const View& index, int64_t size, bool wraps) {
  const Device device = out.device();
  const IndexAlarm alarm(device, "index {} is out of range for a size of {}.", size);
  launch_grid(device, check_positions_kernel, grid_for(device, out.numel()), out.as<int64_t>(), index.as<int64_t>(),
              out.numel(), size, wraps, alarm);
}
PULLBACK_CUDA_KERNEL(check_positions);

void check_labels(const View& out, const View& count, const View& labels, int64_t classes, int64_t ignored) {
  const Device device = out.device();
  const bool few = out.numel() <= kFewLabels;
  if (!few) set_bytes(device, count.data, 0, sizeof(int64_t));
  const IndexAlarm alarm(device, "the target {} is out of range for {} classes.", classes);
  launch_grid(device, check_labels_kernel, few ? Grid{1} : grid_for(device, out.numel()), out.as<int64_t>(),
              count.as<unsigned long long>(), labels.as<int64_t>(), out.numel(), classes, ignored, alarm);
}
PULLBACK_CUDA_KERNEL(check_labels);

}  // namespace pullback::kernels::gpu
