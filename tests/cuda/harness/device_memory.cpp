// Stand-ins for the CUDA runtime's devices and memory.

#include "device_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "harness.h"

namespace harness {
namespace {

constexpr size_t kPage = 4096, kAlignment = 256, kCapacity = size_t{2} << 30, kMaxSpoiled = 256 << 10;

struct Allocation {
  size_t bytes;
  int place;
};

std::mutex& mutex = *new std::mutex;
auto& allocations = *new std::map<const char*, Allocation>;
size_t used[kDevices];
thread_local int current = 0;
std::atomic<bool> contexts[kDevices];
std::atomic<cudaError_t> loss{cudaSuccess};

// Negative where there are no protection keys.
const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);

constexpr size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

// The buffer ends as near to an inaccessible page as its alignment allows, and begins with NaNs.
char* map_buffer(size_t bytes) {
  const size_t pages = round_up(bytes, kPage);
  char* start = static_cast<char*>(mmap(nullptr, pages + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return nullptr;
  start += kPage;
  if (key < 0 || pkey_mprotect(start, pages, PROT_READ | PROT_WRITE, key) != 0)
    mprotect(start, pages, PROT_READ | PROT_WRITE);
  const DeviceAccess access;
  std::memset(start, 0xff, std::min(pages, kMaxSpoiled));
  char* buffer = start + pages - round_up(bytes, kAlignment);
  ASAN_POISON_MEMORY_REGION(start, pages);
  ASAN_UNPOISON_MEMORY_REGION(buffer, bytes);
  return buffer;
}

void unmap_buffer(char* buffer, size_t bytes) {
  const size_t pages = round_up(bytes, kPage);
  char* start = buffer - reinterpret_cast<uintptr_t>(buffer) % kPage;
  ASAN_UNPOISON_MEMORY_REGION(start, pages);
  munmap(start - kPage, pages + 2 * kPage);
}

bool exists(int device) { return device >= 0 && device < kDevices; }

}  // namespace

DeviceAccess::DeviceAccess() : outer_(key < 0 ? 0 : pkey_get(key)) {
  if (key >= 0) pkey_set(key, 0);
}

DeviceAccess::~DeviceAccess() {
  if (key >= 0) pkey_set(key, outer_);
}

int place_of(const void* data, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* first = static_cast<const char*>(data);
  auto holder = allocations.upper_bound(first);
  if (holder == allocations.begin()) return kPageable;
  --holder;
  return first + bytes <= holder->first + holder->second.bytes ? holder->second.place : kPageable;
}

int current_device() { return current; }

bool has_context(int device) { return contexts[device]; }
void lose_devices(cudaError_t status) { loss = status; }
cudaError_t enter_context() { return contexts[current] = true, loss; }

bool on_device(const void* data, size_t bytes) { return place_of(data, bytes) == current; }

}  // namespace harness

using namespace harness;

cudaError_t cudaGetDeviceCount(int* count) { return *count = kDevices, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  HARNESS_REQUIRE(exists(device), cudaErrorInvalidDevice);
  return current = device, enter_context();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const std::map<cudaDeviceAttr, int> known = {{cudaDevAttrMultiProcessorCount, 2},
                                               {cudaDevAttrComputeCapabilityMajor, device == 0 ? 8 : 7},
                                               {cudaDevAttrComputeCapabilityMinor, device == 0 ? 0 : 5}};
  HARNESS_REQUIRE(exists(device), cudaErrorInvalidDevice);
  HARNESS_REQUIRE(known.contains(attribute), cudaErrorInvalidValue);
  return *value = known.at(attribute), cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int device, int peer) {
  HARNESS_REQUIRE(exists(device) && exists(peer), cudaErrorInvalidDevice);
  return *possible = device != peer, cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  count_call(__func__);
  HARNESS_REQUIRE(exists(peer) && peer != current, cudaErrorInvalidDevice);
  HARNESS_REQUIRE(flags == 0, cudaErrorInvalidValue);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const int place = place_of(pointer, 1);
  *attributes = {};
  attributes->type = place >= 0         ? cudaMemoryTypeDevice
                     : place == kPinned ? cudaMemoryTypeHost
                                        : cudaMemoryTypeUnregistered;
  attributes->device = place;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  HARNESS_ENTER_CONTEXT();
  count_call(__func__);
  const std::lock_guard lock(mutex);
  char* buffer = bytes <= kCapacity - used[current] ? map_buffer(bytes) : nullptr;
  if (!buffer) return cudaErrorMemoryAllocation;
  used[current] += bytes;
  allocations[buffer] = {bytes, current};
  return *memory = buffer, cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  HARNESS_ENTER_CONTEXT();
  drain_all();
  const std::lock_guard lock(mutex);
  const auto found = allocations.find(static_cast<char*>(memory));
  HARNESS_REQUIRE(found != allocations.end() && found->second.place >= 0, cudaErrorInvalidValue);
  unmap_buffer(static_cast<char*>(memory), found->second.bytes);
  used[found->second.place] -= found->second.bytes;
  allocations.erase(found);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  HARNESS_ENTER_CONTEXT();
  HARNESS_REQUIRE(place_of(memory, 1) == kPageable, cudaErrorHostMemoryAlreadyRegistered);
  const std::lock_guard lock(mutex);
  allocations[static_cast<char*>(memory)] = {bytes, kPinned};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(mutex);
  HARNESS_REQUIRE(allocations.erase(static_cast<char*>(memory)) == 1, cudaErrorHostMemoryNotRegistered);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
  *memory = std::malloc(bytes);
  return *memory ? cudaHostRegister(*memory, bytes, flags) : cudaErrorMemoryAllocation;
}
