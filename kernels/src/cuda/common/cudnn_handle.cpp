#include "cuda/common/cudnn_handle.h"

#include <climits>

#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/check.h"

namespace pullback::kernels::gpu {

Cudnn::Handle Cudnn::create() {
  Handle handle = nullptr;
  check(cudnnCreate(&handle), "cudnnCreate");
  return handle;
}

void Cudnn::set_stream(Handle handle, cudaStream_t stream) { check(cudnnSetStream(handle, stream), "cudnnSetStream"); }

void Cudnn::check(cudnnStatus_t status, const char* call) {
  PULLBACK_CHECK(status == CUDNN_STATUS_SUCCESS, DeviceError,
                 "{} failed with {}. globalContext().setUserEnabledCuDNN(false) does without cuDNN, slowly.", call,
                 cudnnGetErrorString(status));
}

bool Cudnn::supports(cudnnStatus_t status, const char* call) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status, call);
  return true;
}

bool Cudnn::takes(const View& view) {
  return globalContext().userEnabledCuDNN() && libraries_take(view.dtype(), view.device()) && view.numel() <= INT_MAX;
}

cudnnDataType_t Cudnn::data_type(ScalarType dtype) {
  if (dtype == kFloat || dtype == kDouble) return dtype == kFloat ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
  return dtype == kHalf ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// cuDNN reads the layout off the strides, so even a dimension of size one gets the stride that the layout gives it.
TensorDescriptor::TensorDescriptor(IntArrayRef sizes, ScalarType dtype, bool channels_last) {
  const int count = static_cast<int>(sizes.size());
  int lengths[5], strides[5], extent = 1;
  const auto lay = [&](int dim) {
    strides[dim] = extent;
    extent *= lengths[dim] = static_cast<int>(sizes[dim]);
  };
  if (channels_last) lay(1);
  for (int dim = count - 1; dim >= 0; --dim)
    if (dim != 1 || !channels_last) lay(dim);
  Cudnn::check(cudnnSetTensorNdDescriptor(*this, Cudnn::data_type(dtype), count, lengths, strides),
               "cudnnSetTensorNdDescriptor");
}

}  // namespace pullback::kernels::gpu
