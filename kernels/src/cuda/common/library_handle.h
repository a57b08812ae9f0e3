#pragma once

#include <bit>
#include <mutex>

#include "cuda/common/kernel.h"

namespace pullback::kernels::gpu {

/// A device's one handle for cuBLAS or cuDNN, set to the current stream, and this thread's alone while it lives. A
/// handle takes long to make and holds memory on the device, so threads share it, and it is never destroyed.
template <class Library>
class LibraryHandle {
 public:
  explicit LibraryHandle(Device device)
      : stream_(current_stream(device)),
        native_(cuda::activate(stream_)),
        slot_(slots()[device.index()]),
        lock_(slot_.mutex) {
    if (!slot_.handle) slot_.handle = Library::create();
    Library::set_stream(slot_.handle, native_);
  }

  operator typename Library::Handle() const { return slot_.handle; }
  cudaStream_t stream() const { return native_; }
  void launched() const { cuda::launched(stream_); }

 private:
  struct Slot {
    std::mutex mutex;
    typename Library::Handle handle = nullptr;
  };

  static Slot* slots() {
    static Slot* const made = new Slot[kMaxDevices];
    return made;
  }

  Stream stream_;
  cudaStream_t native_;
  Slot& slot_;
  std::lock_guard<std::mutex> lock_;
};

/// A factor of 0, 1 or the like, in the type that both libraries want for it: double for float64, and otherwise float.
class Factor {
 public:
  Factor(double value, ScalarType dtype)
      : wide_(value), narrow_(static_cast<float>(value)), is_wide_(dtype == kDouble) {}
  const void* address() const { return is_wide_ ? static_cast<const void*>(&wide_) : &narrow_; }

 private:
  double wide_;
  float narrow_;
  bool is_wide_;
};

/// The largest power of two, up to 256, that divides the address.
inline uint32_t alignment_of(const void* data) {
  return 1u << std::countr_zero(reinterpret_cast<uintptr_t>(data) | 256);
}

/// Tensor cores take bfloat16 from sm_80 on.
inline bool libraries_take(ScalarType dtype, Device device) {
  return isFloatingType(dtype) && (dtype != kBFloat16 || cuda::limits_of(device).capability >= 80);
}

}  // namespace pullback::kernels::gpu
