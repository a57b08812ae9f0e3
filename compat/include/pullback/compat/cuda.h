#pragma once

/// \file
/// `c10::cuda` and `at::cuda`: streams, guards and events by libtorch's names. They need no toolkit, but for the calls
/// that are CUDA's own.

#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#define PULLBACK_HAS_CUDA_RUNTIME
#else
using cudaStream_t = struct CUstream_st*;
#endif

#include "torch/types.h"

namespace pullback::cuda {

/// A GPU's stream, which converts to its `cudaStream_t`. That also makes the GPU current for the launch that follows.
class CUDAStream : public Stream {
 public:
  explicit CUDAStream(Stream stream) : Stream(stream) {
    PULLBACK_REQUIRE_WITH(DeviceError, device().is_cuda(), "a stream of ", device(), " is not a CUDAStream.");
  }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(native_stream(*this)); }
  operator cudaStream_t() const { return stream(); }
  Stream unwrap() const { return *this; }
  friend bool operator==(CUDAStream a, CUDAStream b) { return a.unwrap() == b.unwrap(); }
};

/// An index of -1 means the current GPU.
inline CUDAStream getCurrentCUDAStream(int64_t index = -1) { return CUDAStream(current_stream({kCUDA, index})); }
inline CUDAStream getDefaultCUDAStream(int64_t index = -1) { return CUDAStream(default_stream({kCUDA, index})); }
inline CUDAStream getStreamFromPool(bool /*high_priority*/ = false, int64_t index = -1) {
  return CUDAStream(stream_from_pool({kCUDA, index}));
}
inline void setCurrentCUDAStream(CUDAStream stream) { set_current_stream(stream); }

inline DeviceIndex current_device() { return pullback::current_device(kCUDA).index(); }
inline void set_device(int64_t index) {
  set_current_device({kCUDA, index});
  getCurrentCUDAStream().stream();
}
inline void device_synchronize() { synchronize(); }
using pullback::getNumGPUs;

struct OptionalCUDAGuard : OptionalDeviceGuard {
  OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  explicit OptionalCUDAGuard(int index) { set_index(index); }

  void set_device(Device device) {
    PULLBACK_REQUIRE_WITH(DeviceError, device.is_cuda(), "a CUDAGuard takes a GPU, not ", device, ".");
    reset_device(device);
  }
  void set_index(int64_t index) { set_device({kCUDA, index}); }
};

struct CUDAGuard : OptionalCUDAGuard {
  explicit CUDAGuard(Device device) : OptionalCUDAGuard(device) {}
  explicit CUDAGuard(int index) : OptionalCUDAGuard(index) {}
  Device original_device() const { return *OptionalCUDAGuard::original_device(); }
  Device current_device() const { return *OptionalCUDAGuard::current_device(); }
};

struct CUDAStreamGuard : StreamGuard {
  explicit CUDAStreamGuard(Stream stream) : StreamGuard(CUDAStream(stream)) { native_stream(stream); }
};

/// It orders work, and does not time it.
struct CUDAEvent : Event {
  void record(Stream stream = getCurrentCUDAStream()) { Event::record(stream); }
};

namespace CUDACachingAllocator {
inline void emptyCache() { empty_cache(); }
inline void resetPeakStats(int64_t index) { reset_peak_memory({kCUDA, index}); }
}  // namespace CUDACachingAllocator

#ifdef PULLBACK_HAS_CUDA_RUNTIME
[[gnu::always_inline]] inline void check_status(cudaError_t status, const char* call) {
  PULLBACK_REQUIRE_WITH(DeviceError, status == cudaSuccess, call, " failed: ", cudaGetErrorString(status), ".");
}

inline cudaDeviceProp* getDeviceProperties(int64_t index) {
  static std::vector<cudaDeviceProp> all = [] {
    std::vector<cudaDeviceProp> found(device_count());
    for (size_t i = 0; i < found.size(); ++i)
      check_status(cudaGetDeviceProperties(&found[i], static_cast<int>(i)), "cudaGetDeviceProperties");
    return found;
  }();
  return &all[getCurrentCUDAStream(index).device_index()];
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }
#endif

}  // namespace pullback::cuda

#define C10_CUDA_CHECK(call) ::pullback::cuda::check_status((call), #call)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ::pullback::cuda::check_status(cudaGetLastError(), "the kernel's launch")
#define C10_WARP_SIZE 32
