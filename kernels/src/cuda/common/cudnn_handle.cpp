#include "cuda/common/cudnn_handle.h"

#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/check.h"

namespace pullback::kernels::gpu {

Cudnn::Handle Cudnn::create() {
  Handle handle = nullptr;
  check(cudnnCreate(&handle), "cudnnCreate");
  return handle;
}

void Cudnn::set_stream(Handle handle, cudaStream_t stream) { check(cudnnSetStream(handle, stream), "cudnnSetStream"); }

std::string Cudnn::describe(cudnnStatus_t status, const char* call) {
  char reason[1024] = "";
  cudnnGetLastErrorString(reason, sizeof(reason));
  return message(*reason ? "{} failed with {} ({})" : "{} failed with {}", call, cudnnGetErrorString(status),
                 &reason[0]);
}

void Cudnn::fail(const std::string& description) {
  pullback::fail<DeviceError>("{}. globalContext().setUserEnabledCuDNN(false) does without cuDNN, slowly.",
                              description);
}

void Cudnn::check(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) fail(describe(status, call));
}

bool Cudnn::is_broken(cudnnStatus_t status) {
  return (status >= CUDNN_STATUS_NOT_INITIALIZED && status < CUDNN_STATUS_BAD_PARAM) ||
         (status >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
          status <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE);
}

bool Cudnn::takes(const View& view) {
  return globalContext().userEnabledCuDNN() && libraries_take(view.dtype(), view.device());
}

}  // namespace pullback::kernels::gpu
