#include <cmath>
#include <vector>

#include "cuda/common/batch.h"
#include "cuda/common/floats.h"
#include "cuda/common/teams.h"
#include "cuda/common/vectors.h"
#include "pullback/kernels/internal/tensor_lists.h"

namespace pullback::kernels::gpu {
namespace {

/// The vectors that each thread takes.
constexpr int kRounds = 8;

template <class S>
struct Listed {
  static constexpr int64_t kBlockElements = int64_t{kBlock} * kRounds * Vector<S>::kLanes;

  const void* begin() const { return data; }
  const void* end() const { return data + count; }

  /// Calls `body(address, room)` for each of this thread's vectors.
  template <class Body>
  __device__ __forceinline__ void for_each_vector(int64_t block, Body body) const {
#pragma unroll 4
    for (int round = 0; round < kRounds; ++round) {
      const int64_t first = block * kBlockElements + (round * kBlock + threadIdx.x) * Vector<S>::kLanes;
      if (first < count) body(data + first, count - first);
    }
  }

  S* data;
  int64_t count;
  int number;  ///< Its place in the caller's list.
  ScalarType dtype;
};

/// Calls `launch(batch)` until every view has been in a batch of its own width.
template <class Launch>
void for_each_batch(const std::vector<View>& views, bool writes, Launch launch) {
  for (const ScalarType kind : {kFloat, kHalf, kDouble})
    visit_stored(kind, [&]<class S> {
      Batch<Listed<S>> batch;
      for (size_t i = 0; i < views.size(); ++i) {
        if (width_of(views[i]) != sizeof(S)) continue;
        const Listed<S> item{views[i].as<S>(), views[i].numel(), static_cast<int>(i), views[i].dtype()};
        if (batch.is_full() || (writes && batch.overlaps(item))) launch(batch), batch.count = 0;
        batch.add(item, divide_up(item.count, Listed<S>::kBlockElements));
      }
      if (batch.count > 0) launch(batch);
    });
}

__device__ inline double merged_by(ReduceOp fold, double a, double b) {
  return fold != ReduceOp::AbsMax ? a + b : b > a || is_nan(b) ? b : a;
}

/// `whole` is one team of a whole block.
template <class S>
__global__ void __launch_bounds__(kBlock)
    reduce_listed(ReduceOp fold, double* partials, const __grid_constant__ Batch<Listed<S>> batch, Teams whole) {
  const auto place = batch.place();
  const Listed<S>& item = batch.items[place.item];
  const Floats<S> floats(item.data, item.dtype);
  double total = 0;
  item.for_each_vector(place.block, [&](const S* from, int64_t room) {
    for (const S stored : load_within(from, room).lanes) {
      const double size = std::fabs(floats.widen(stored));
      total = merged_by(fold, total, fold == ReduceOp::SquareSum ? size * size : size);
    }
  });
  total = whole.combine(total, [=](double a, double b) { return merged_by(fold, a, b); });
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

/// A block for each item.
template <class S>
__global__ void __launch_bounds__(kBlock) finish_listed(ReduceOp fold, double* out, const double* partials,
                                                        const __grid_constant__ Batch<Listed<S>> batch, Teams whole) {
  double total = 0;
#pragma unroll 1
  for (unsigned i = batch.first_blocks[blockIdx.x] + threadIdx.x; i < batch.first_blocks[blockIdx.x + 1]; i += kBlock)
    total = merged_by(fold, total, partials[i]);
  total = whole.combine(total, [=](double a, double b) { return merged_by(fold, a, b); });
  if (threadIdx.x == 0) out[batch.items[blockIdx.x].number] = total;
}

template <class S>
__global__ void __launch_bounds__(kBlock)
    scale_listed(const __grid_constant__ Batch<Listed<S>> batch, Real<S> factor, PendingFault halted) {
  if (halted) return;
  const auto place = batch.place();
  const Listed<S>& item = batch.items[place.item];
  const Floats<S> floats(item.data, item.dtype);
  item.for_each_vector(place.block, [&](S* data, int64_t room) {
    Vector<S> values = load_within(data, room);
    for (S& value : values.lanes) value = floats.narrow(floats.widen(value) * factor);
    store_within(values, data, room);
  });
}

}  // namespace

void reduce_each(ReduceOp fold, const View& out, const std::vector<View>& views) {
  const Device device = out.device();
  const Teams whole(1, int64_t{kBlock} * Teams::kShare, 1);
  for_each_batch(views, /*writes=*/false, [&]<class S>(const Batch<Listed<S>>& batch) {
    const DeviceMemory partials(device, batch.first_blocks[batch.count] * sizeof(double));
    launch_grid(device, reduce_listed<S>, batch.grid(), fold, partials.as<double>(), batch, whole);
    launch_grid(device, finish_listed<S>, exact_grid(batch.count), fold, out.as<double>(), partials.as<double>(), batch,
                whole);
  });
}
PULLBACK_CUDA_KERNEL(reduce_each);

void scale_each(const std::vector<View>& views, double factor) {
  for_each_batch(views, /*writes=*/true, [&]<class S>(const Batch<Listed<S>>& batch) {
    const Device device = views[0].device();
    launch_grid(device, scale_listed<S>, batch.grid(), batch, static_cast<Real<S>>(factor), PendingFault(device));
  });
}
PULLBACK_CUDA_KERNEL(scale_each);

}  // namespace pullback::kernels::gpu
