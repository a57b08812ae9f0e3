#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "pullback/allocator/stream.h"
#include "pullback/core/call_site.h"

/// What libpullback_cuda's runtime offers to code that calls CUDA itself. These are not in libpullback.
namespace pullback::cuda {

/// Throws DeviceError, naming `call`, unless `status` is success.
void check(cudaError_t status, const char* call);

/// Makes the stream's device the thread's current one for CUDA, and gives the stream's handle.
cudaStream_t activate(Stream stream);

/// While a graph is recorded on this thread, `activate` gives this in place of any stream.
extern thread_local cudaStream_t recording_stream;

/// Follows every launch. It waits for the stream, and throws its failure, under `PULLBACK_SYNC` and in anomaly mode.
void launched(Stream stream);

struct DeviceLimits {
  int multiprocessors;
  int capability;  ///< Ten times the major version, plus the minor.
};
const DeviceLimits& limits_of(Device device);

/// A device's first bad index, in host memory that the device can write. It is thrown at the next synchronisation of
/// any of the device's streams.
struct Fault {
  /// In the device's memory, and not zero from the fault until it is thrown. Kernels race for it, and updates read it.
  int* pending;
  int is_written;
  CallSite site;
  const char* pattern;  ///< The message, with a `{}` for each of the two numbers.
  int64_t value;
  int64_t bound;
};
Fault* fault_of(Stream stream);

}  // namespace pullback::cuda
