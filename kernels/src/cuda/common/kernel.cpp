#include "cuda/common/kernel.h"

#include <cstring>

#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/entry.h"

namespace pullback::kernels::gpu {

DeviceMemory upload(Device device, const void* data, size_t bytes) {
  DeviceMemory memory(device, bytes);
  if (bytes == 0) return memory;
  const Ref<Storage> staged = Storage::allocate_pinned(bytes);
  std::memcpy(staged->data(), data, bytes);
  staged->record_stream(current_stream(device));
  copy_between_devices({memory.as(), device}, {staged->data(), kCPU}, bytes, /*non_blocking=*/true);
  return memory;
}

void download(Device device, void* to, const void* from, size_t bytes) {
  copy_between_devices({to, kCPU}, {const_cast<void*>(from), device}, bytes, /*non_blocking=*/false);
}

void set_bytes(Device device, void* data, uint8_t byte, size_t bytes) {
  if (bytes == 0) return;
  const Stream stream = current_stream(device);
  cuda::check(cudaMemsetAsync(data, byte, bytes, cuda::activate(stream)), "cudaMemsetAsync");
  cuda::launched(stream);
}

CallSite launch_site() { return caller.site; }

}  // namespace pullback::kernels::gpu
