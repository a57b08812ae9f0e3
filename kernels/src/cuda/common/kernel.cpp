#include "cuda/common/kernel.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/entry.h"

namespace pullback::kernels::gpu {
namespace {

void queue_copy(Device device, void* to, const void* data, size_t bytes) {
  if (bytes == 0) return;
  ++host_transfers;
  const Ref<Storage> staged = Storage::allocate_pinned(bytes);
  std::memcpy(staged->data(), data, bytes);
  staged->record_stream(current_stream(device));
  copy_between_devices({to, device}, {staged->data(), kCPU}, bytes, /*non_blocking=*/true);
}

/// Null if there is no room. Each stream has copies of its own, since only that stream is known to follow the upload.
const void* kept_table(Device device, const void* data, size_t bytes) {
  constexpr size_t kMaxBytes = 32 << 10, kMaxTables = 256;
  if (bytes > kMaxBytes) return nullptr;
  static std::mutex mutex;
  static auto& tables = *new std::map<std::tuple<int, int, std::string>, void*>;
  const Stream stream = current_stream(device);
  std::tuple<int, int, std::string> key(stream.device_index(), stream.id(), {static_cast<const char*>(data), bytes});
  const std::lock_guard lock(mutex);
  if (const auto found = tables.find(key); found != tables.end()) return found->second;
  if (tables.size() == kMaxTables) return nullptr;
  cuda::activate(stream);
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) return cudaGetLastError(), nullptr;
  queue_copy(device, memory, data, bytes);
  return tables[std::move(key)] = memory;
}

}  // namespace

thread_local uint64_t host_transfers = 0;
thread_local std::vector<Ref<Storage>>* DeviceMemory::pool = nullptr;

DeviceMemory::DeviceMemory(Device device, size_t bytes) {
  const auto fits = [&](const Ref<Storage>& kept) {
    return kept->use_count() == 1 && kept->nbytes() >= bytes && kept->nbytes() / 2 <= bytes;
  };
  if (!pool)
    storage_ = Storage::allocate(bytes, device);
  else if (const auto found = std::ranges::find_if(*pool, fits); found != pool->end())
    storage_ = *found;
  else
    storage_ = pool->emplace_back(Storage::allocate(bytes, device));
}

DeviceMemory upload(Device device, const void* data, size_t bytes) {
  DeviceMemory memory(device, bytes);
  queue_copy(device, memory.as(), data, bytes);
  return memory;
}

ConstantTable::ConstantTable(Device device, const void* data, size_t bytes) : data_(kept_table(device, data, bytes)) {
  if (data_) return;
  passing_ = upload(device, data, bytes);
  data_ = passing_.as();
}

void download(Device device, void* to, const void* from, size_t bytes) {
  ++host_transfers;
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
