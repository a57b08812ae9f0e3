#pragma once

// A kernel's CUDA form is a function of the same name in `kernels::gpu`.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pullback/allocator/internal/cuda_stream.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/dispatch.h"

/// Follows that function, in its namespace, and fills the kernel's slot as the library is loaded.
#define PULLBACK_CUDA_KERNEL(name) [[maybe_unused]] const bool name##_is_filled = (kernels::name.cuda = gpu::name, true)

namespace pullback::kernels::gpu {

/// Uninitialised memory for work on the current stream. It may be dropped as soon as that work is queued.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(Device device, size_t bytes);

  template <class T = void>
  T* as() const {
    return storage_ ? static_cast<T*>(storage_->data()) : nullptr;
  }

  /// While a graph is recorded, the memory comes from here, and stays here for its launches.
  static thread_local std::vector<Ref<Storage>>* pool;

 private:
  Ref<Storage> storage_;
};

/// A view that owns its uninitialised elements, in the same way.
class Temporary : public View {
 public:
  explicit Temporary(const Ref<const Geometry>& layout)
      : View{nullptr, layout}, memory_(layout->device(), layout->span() * elementSize(layout->dtype())) {
    data = memory_.as();
  }
  Temporary(IntArrayRef sizes, ScalarType dtype, Device device) : Temporary(Geometry::packed(sizes, dtype, device)) {}

 private:
  DeviceMemory memory_;
};

/// Counts this thread's uploads and downloads, which cannot be part of a graph.
extern thread_local uint64_t host_transfers;

/// Queues a copy of the host's bytes, which may change at once. The host does not wait.
DeviceMemory upload(Device device, const void* data, size_t bytes);

/// The host's bytes on the device, for work on the current stream. A training loop asks for the same small tables in
/// every step, so the first few megabytes of those are kept for good, outside the allocator.
class ConstantTable {
 public:
  ConstantTable(Device device, const void* data, size_t bytes);

  template <class T>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  DeviceMemory passing_;
  const void* data_;
};

/// Waits for the current stream, and throws its failure.
void download(Device device, void* to, const void* from, size_t bytes);
template <class T>
T download(Device device, const T* from) {
  T value;
  download(device, &value, from, sizeof(T));
  return value;
}

void set_bytes(Device device, void* data, uint8_t byte, size_t bytes);

/// The op that is running on this thread, and the user's line.
CallSite launch_site();

}  // namespace pullback::kernels::gpu
