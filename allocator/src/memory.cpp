#include "pullback/allocator/memory.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <utility>

#include "caching_allocator.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/internal/graph_report.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/stack.h"
#include "small_buffers.h"

namespace pullback {
namespace {

using State = MemoryBlock::State;

// A sanitizer must see each of the CPU's buffers come and go. A stream may use a buffer after it has been freed, so
// accelerators keep their caches.
#ifdef PULLBACK_ADDRESS_SANITIZER
constexpr bool kBypassHostCache = true;
#else
constexpr bool kBypassHostCache = false;
#endif

// The host pays only for the pages that it touches, so its segments are large, which lets free blocks merge.
constexpr CachingAllocator::Policy kHostPolicy{0, 64 * kMiB, 64 * kMiB, kBypassHostCache, !kBypassHostCache};
constexpr CachingAllocator::Policy kAcceleratorPolicy{kMiB, 20 * kMiB, 10 * kMiB, false, false};

CachingAllocator& host_allocator() {
  static CachingAllocator* const allocator = new CachingAllocator(kCPU, host_memory(), kHostPolicy);
  return *allocator;
}

// Made at load time, so that no fork finds another thread in the middle of making it.
[[maybe_unused]] const CachingAllocator& early_host_allocator = host_allocator();

// Without a cache, compute-sanitizer and AddressSanitizer know where each of a GPU's buffers ends.
bool caches_gpu_memory() {
  const char* setting = std::getenv("PULLBACK_CUDA_CACHE");
  return !setting || std::string_view(setting) != "0";
}

CachingAllocator** allocators_for(DeviceType type, int count, bool cached) {
  auto** made = new CachingAllocator*[count];
  CachingAllocator::Policy policy = kAcceleratorPolicy;
  policy.bypassed = !cached;
  for (int index = 0; index < count; ++index)
    made[index] = new CachingAllocator(Device(type, index), runtime_of(Device(type, index)), policy);
  return made;
}

// So that emptying every cache does not go looking for GPUs.
constinit std::atomic<int> gpus_with_allocators{0};

std::vector<MemoryHolder> holders_in(CachingAllocator& allocator, int64_t in_use) {
  std::map<std::pair<const void*, const char*>, MemoryHolder> by_site;
  for (const auto& block : allocator.blocks()) {
    if (block.state != State::Used) continue;
    const auto frames = frames_of(block.site.address);
    MemoryHolder& holder = by_site[{frames.empty() ? nullptr : frames.front(), block.site.op}];
    holder.site = block.site;
    holder.bytes += static_cast<int64_t>(block.size);
    ++holder.buffers;
    in_use -= static_cast<int64_t>(block.size);
  }
  std::vector<MemoryHolder> holders;
  for (const auto& entry : by_site) holders.push_back(entry.second);
  if (in_use > 0) holders.push_back({{}, in_use, 0});
  std::stable_sort(holders.begin(), holders.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return holders;
}

std::string table_of(const std::vector<MemoryHolder>& holders, size_t max_rows) {
  std::string table;
  int64_t rest = 0;
  for (size_t row = 0; row < holders.size(); ++row) {
    const MemoryHolder& holder = holders[row];
    if (row >= max_rows)
      rest += holder.bytes;
    else if (holder.buffers == 0)
      table += message("\n{:>12}  in buffers of up to 64 KiB", readable_bytes(holder.bytes));
    else
      table +=
          message("\n{:>12}  in {} {} from {} ({})", readable_bytes(holder.bytes), holder.buffers,
                  holder.buffers == 1 ? "buffer" : "buffers", holder.site.op ? holder.site.op : "a call", holder.site);
  }
  if (rest > 0) table += message("\n{:>12}  from {} other calls", readable_bytes(rest), holders.size() - max_rows);
  return table;
}

std::string graphs_on(Device device, size_t max_rows) try {
  return graph_report ? graph_report(device, max_rows) : "";
} catch (const std::bad_alloc&) {
  return "";
}

std::string json_of(const CachingAllocator::BlockFacts& block) {
  const char* state = block.state == State::Free ? "free" : block.state == State::Used ? "used" : "draining";
  const std::string facts = message(R"("size": {}, "state": "{}")", block.size, state);
  if (block.state == State::Free) return "{" + facts + "}";
  return message(R"({{{}, "requested": {}, "op": {}, "line": {}}})", facts, block.requested,
                 json_string(block.site.op ? block.site.op : ""), json_string(block.site.location()));
}

}  // namespace

CachingAllocator& allocator_of(Device device) {
  if (device.is_cpu()) return host_allocator();
  if (device.is_sim()) {
    static CachingAllocator** const simulated = allocators_for(kSim, kMaxDevices, true);
    return *simulated[device.index()];
  }
  static CachingAllocator** const gpus =
      allocators_for(kCUDA, gpus_with_allocators = device_count(kCUDA), caches_gpu_memory());
  return *gpus[device.index()];
}

CachingAllocator& pinned_allocator() {
  static CachingAllocator& allocator = *new CachingAllocator(kCPU, pinned_memory(), kAcceleratorPolicy);
  return allocator;
}

void fail_allocation(size_t bytes, Device device, bool pinned) {
  const MemoryStats stats = pinned ? pinned_memory_stats() : memory_stats(device);
  const auto holders = holders_in(pinned ? pinned_allocator() : allocator_of(device), stats.in_use);
  fail<OutOfMemoryError>(
      "{} is out of memory: {} bytes ({}) were requested, with {} in use, {} cached and a largest free block of {}. "
      "Check the shapes, use a smaller batch, or drop tensors that hold a graph.{}{}{}",
      pinned ? "the pinned pool" : device.str(), bytes, readable_bytes(bytes), readable_bytes(stats.in_use),
      readable_bytes(stats.cached), readable_bytes(stats.largest_free_block),
      holders.empty() ? "" : " The largest holders:", table_of(holders, 5), pinned ? "" : graphs_on(device, 3));
}

MemoryStats memory_stats(Device device) {
  MemoryStats stats = allocator_of(resolve(device)).stats();
  if (!device.is_cpu()) return stats;
  stats.in_use += small_buffers::unsettled();
  stats.peak = std::max(stats.peak, stats.in_use);
  stats.system_allocations += pool::system_allocations();
  return stats;
}

MemoryStats pinned_memory_stats() { return pinned_allocator().stats(); }
void reset_peak_memory(Device device) { allocator_of(resolve(device)).reset_peak(); }

void empty_cache(Device device) {
  allocator_of(resolve(device)).empty_cache();
  if (!device.is_cpu()) return;
  pinned_allocator().empty_cache();
  pool::trim();
}

void empty_cache() {
  for (int index = 0; index < sim::device_count(); ++index) empty_cache(Device(kSim, index));
  for (int index = 0; index < gpus_with_allocators; ++index) empty_cache(Device(kCUDA, index));
  empty_cache(kCPU);
}

void set_cpu_cache_limit(size_t bytes) { host_allocator().set_idle_limit(bytes); }

void track_small_buffers(bool on) { small_buffers::limit = on ? 0 : small_buffers::kLargest; }

std::vector<MemoryHolder> memory_holders(Device device) {
  return holders_in(allocator_of(resolve(device)), memory_stats(device).in_use);
}

std::string memory_report(Device device, size_t max_rows) {
  const MemoryStats stats = memory_stats(device);
  return resolve_sites(message("{}: {} in use, {} at the peak, {} cached{}{}\n", resolve(device),
                               readable_bytes(stats.in_use), readable_bytes(stats.peak), readable_bytes(stats.cached),
                               table_of(memory_holders(device), max_rows), graphs_on(resolve(device), max_rows)));
}

std::string memory_snapshot(Device device) {
  device = resolve(device);
  const MemoryStats stats = memory_stats(device);
  std::string segments;
  for (const auto& block : allocator_of(device).blocks()) {
    if (block.starts_segment)
      segments += message("{}\n  {{\"address\": {}, \"stream\": {}, \"blocks\": [", segments.empty() ? "" : "]},",
                          reinterpret_cast<uintptr_t>(block.data), block.stream);
    segments += (block.starts_segment ? "\n    " : ",\n    ") + json_of(block);
  }
  if (!segments.empty()) segments += "]}";
  return message(R"({{"device": "{}", "in_use": {}, "peak": {}, "cached": {}, "segments": [{}]}})", device,
                 stats.in_use, stats.peak, stats.cached, segments) +
         "\n";
}

}  // namespace pullback
