#pragma once

#include <cstddef>

#include "runtime.h"

#pragma GCC visibility push(default)
namespace pullback {

/// What libpullback needs of libpullback_cuda, beside the CUDA kernels. It is never destroyed.
class CudaBackend {
 public:
  /// At least one.
  virtual int device_count() noexcept = 0;
  virtual Runtime& runtime(DeviceIndex index) noexcept = 0;
  /// Locks host pages, so that every device can copy them asynchronously. False if no more can be locked.
  virtual bool pin(void* memory, size_t bytes) = 0;
  virtual void unpin(void* memory) noexcept = 0;
  /// Waits for every stream of the device, the user's own among them.
  virtual void synchronize(DeviceIndex index) = 0;
  virtual void* native_stream(Stream stream) = 0;

 protected:
  ~CudaBackend() = default;
};

/// libpullback_cuda calls this as it is loaded. `start` throws DeviceError if there is no usable device.
bool register_cuda_backend(CudaBackend& (*start)());

/// Opens libpullback_cuda the first time. Null if there is no usable GPU, and `why_no_cuda` then says why.
CudaBackend* cuda_backend();
const char* why_no_cuda();

}  // namespace pullback
#pragma GCC visibility pop
