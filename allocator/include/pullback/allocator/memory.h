#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "pullback/core/call_site.h"
#include "pullback/core/device.h"

#pragma GCC visibility push(default)
namespace pullback {

/// One device's memory, in bytes. The user's own buffers (`from_blob`) are not counted.
struct MemoryStats {
  int64_t in_use = 0;              ///< Held by tensors and by running kernels.
  int64_t peak = 0;                ///< The most in use so far; on the CPU, to within 64 KiB a thread.
  int64_t cached = 0;              ///< Reserved from the system and not in use.
  int64_t largest_free_block = 0;  ///< The largest piece of that.
  int64_t system_allocations = 0;  ///< How often the system has been asked for memory.
  int64_t recoveries = 0;          ///< How often a refusal made the allocator empty its cache and try again.
};

MemoryStats memory_stats(Device device = kCPU);
MemoryStats pinned_memory_stats();
void reset_peak_memory(Device device = kCPU);

/// Gives unused memory back to the system: that of one device, or of all. It waits for the streams that used it.
void empty_cache(Device device);
void empty_cache();
/// The most unused bytes that the CPU's cache keeps; at first, half of the machine's or the container's memory.
void set_cpu_cache_limit(size_t bytes);

/// The live buffers that one call in the user's program made.
struct MemoryHolder {
  CallSite site;  ///< Empty for the CPU's buffers of up to 64 KiB, which are summed together.
  int64_t bytes = 0;
  int64_t buffers = 0;  ///< Zero where they are not counted.
};

/// While on, new buffers of up to 64 KiB on the CPU are attributed to their lines too, which makes tiny ops slower.
void track_small_buffers(bool on);
/// Largest first.
std::vector<MemoryHolder> memory_holders(Device device = kCPU);
/// The same as a table with a row for each source line.
std::string memory_report(Device device = kCPU, size_t max_rows = 20);
/// The statistics and every segment with its blocks, as JSON.
std::string memory_snapshot(Device device = kCPU);

}  // namespace pullback
#pragma GCC visibility pop
