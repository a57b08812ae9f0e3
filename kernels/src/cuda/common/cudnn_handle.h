#pragma once

#include <cudnn.h>

#include "cuda/common/library_handle.h"

namespace pullback::kernels::gpu {

struct Cudnn {
  using Handle = cudnnHandle_t;

  static Handle create();
  static void set_stream(Handle handle, cudaStream_t stream);

  /// Throws DeviceError unless `status` is success.
  static void check(cudnnStatus_t status, const char* call);
  /// The same, but false where cuDNN says that it does not support the case.
  static bool supports(cudnnStatus_t status, const char* call);
  /// Whether it is turned on, knows the view's dtype, and can count its elements.
  static bool takes(const View& view);
  static cudnnDataType_t data_type(ScalarType dtype);
};

/// Owns one of cuDNN's descriptors.
template <class Pointer, cudnnStatus_t (*kCreate)(Pointer*), cudnnStatus_t (*kDestroy)(Pointer)>
class Descriptor {
 public:
  Descriptor() { Cudnn::check(kCreate(&pointer_), "making a cuDNN descriptor"); }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { kDestroy(pointer_); }

  operator Pointer() const { return pointer_; }

 private:
  Pointer pointer_ = nullptr;
};

class TensorDescriptor
    : public Descriptor<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor> {
 public:
  /// Packed, with four or five dimensions.
  TensorDescriptor(IntArrayRef sizes, ScalarType dtype, bool channels_last = false);
};

}  // namespace pullback::kernels::gpu
