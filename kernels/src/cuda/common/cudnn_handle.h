#pragma once

#include <cudnn.h>

#include <string>

#include "cuda/common/library_handle.h"

namespace pullback::kernels::gpu {

struct Cudnn {
  using Handle = cudnnHandle_t;

  static Handle create();
  static void set_stream(Handle handle, cudaStream_t stream);

  /// The call, its status, and the reason that cuDNN gives for this thread's last failure.
  static std::string describe(cudnnStatus_t status, const char* call);
  /// Throws DeviceError.
  [[noreturn]] static void fail(const std::string& description);
  static void check(cudnnStatus_t status, const char* call);
  /// Whether the status blames the driver, the GPU or the installation, so that no other algorithm would do better.
  static bool is_broken(cudnnStatus_t status);

  /// Whether it is turned on, and knows the view's dtype.
  static bool takes(const View& view);
};

}  // namespace pullback::kernels::gpu
