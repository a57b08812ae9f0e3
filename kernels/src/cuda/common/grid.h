#pragma once

// Launching a grid, for .cu files. They never write <<<>>>, so that the tests can build them with the host's compiler.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "cuda/common/kernel.h"

namespace pullback::kernels::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;
inline constexpr int kBlock = 256;

struct Grid {
  dim3 blocks;
  dim3 threads = kBlock;
  size_t shared_bytes = 0;  ///< For `dynamic_shared`. At most 48 KiB.
};

/// A thread for each of `count` items, up to many times what the device holds at once; so the kernel loops, from
/// `grid_index()` by `grid_size()`.
inline Grid grid_for(Device device, int64_t count, int threads = kBlock) {
  const int64_t most = int64_t{cuda::limits_of(device).multiprocessors} * 65536 / threads;
  return {static_cast<unsigned>(std::min(divide_up(count, threads), most)), static_cast<unsigned>(threads)};
}

/// Queues a kernel on the current stream. A grid without blocks does nothing.
template <class... Parameters, class... Arguments>
void launch_grid(Device device, void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments must fit in 4 KiB");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  const Stream stream = current_stream(device);
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = cuda::activate(stream);
  cuda::check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
  cuda::launched(stream);
}

__device__ inline int64_t grid_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t grid_size() { return int64_t{gridDim.x} * blockDim.x; }

/// The block's `Grid::shared_bytes`, aligned to 16.
template <class T>
__device__ T* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
#else
  return static_cast<T*>(harness::dynamic_shared());
#endif
}

/// Whether a bad index is still to be thrown. Until it is, a kernel that changes a tensor in place must not write.
class PendingFault {
 public:
  /// One that is never pending.
  PendingFault() = default;
  explicit PendingFault(Device device) : flag_(cuda::fault_of(current_stream(device))->pending) {}

  __device__ explicit operator bool() const { return flag_ && *flag_; }

 private:
  const int* flag_ = nullptr;
};

/// A kernel's way to refuse an index: the device's next synchronisation throws IndexError, with the op and the user's
/// line. The kernel goes on, and must leave the memory at that index alone.
class IndexAlarm {
 public:
  /// `pattern` is a literal, with one `{}` for the index and another for `bound`.
  IndexAlarm(Device device, const char* pattern, int64_t bound)
      : fault_(cuda::fault_of(current_stream(device))),
        pending_(fault_->pending),
        site_(launch_site()),
        pattern_(pattern),
        bound_(bound) {}

  __device__ void raise(int64_t index) const {
    if (atomicExch(pending_, 1) != 0) return;
    fault_->site = site_;
    fault_->pattern = pattern_;
    fault_->value = index;
    fault_->bound = bound_;
    __threadfence_system();
    *static_cast<volatile int*>(&fault_->is_written) = 1;
  }

 private:
  cuda::Fault* fault_;
  int* pending_;
  CallSite site_;
  const char* pattern_;
  int64_t bound_;
};

}  // namespace pullback::kernels::gpu
