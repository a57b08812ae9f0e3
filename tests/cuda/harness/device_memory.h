#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace harness {

inline constexpr int kPageable = -2, kPinned = -1;

/// The device that holds all of these bytes, or else `kPinned` or `kPageable`.
int place_of(const void* data, size_t bytes);

/// Whether any call has made a context on the device.
bool has_context(int device);
/// Makes every later call that needs a context fail with `status`, as after a kernel's fault or the runtime's
/// unloading.
void lose_devices(cudaError_t status);
/// Makes a context on the thread's current device, as most of the runtime's calls may.
cudaError_t enter_context();

/// While it lives, this thread may touch the devices' memory. Where the processor has protection keys, doing so at any
/// other time is a segmentation fault, as it is with a GPU.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  ~DeviceAccess();

 private:
  int outer_;
};

}  // namespace harness

#define HARNESS_ENTER_CONTEXT() \
  if (const cudaError_t lost = harness::enter_context()) return lost
