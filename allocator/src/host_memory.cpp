#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "cuda_backend.h"
#include "pullback/core/internal/container.h"
#include "pullback/core/internal/pool.h"
#include "runtime.h"

namespace pullback {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

const size_t kMemory = std::min(static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(), container::memory_limit());

// What the process's own limits leave beside all else that it has mapped. A program may change them at any time.
size_t room_under_rlimits(size_t reserved) {
  rlimit space{}, data{};
  getrlimit(RLIMIT_AS, &space), getrlimit(RLIMIT_DATA, &data);
  if (space.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  size_t space_pages = 0, data_pages = 0;
  if (std::FILE* file = std::fopen("/proc/self/statm", "re")) {
    if (std::fscanf(file, "%zu %*u %*u %*u %*u %zu", &space_pages, &data_pages) != 2) space_pages = 0;
    std::fclose(file);
  }
  const auto room = [&](size_t limit, size_t pages) {
    const size_t others = std::max(pages * page_bytes(), reserved) - reserved;
    return limit - std::min(limit, others);
  };
  return std::min(room(space.rlim_cur, space_pages), room(data.rlim_cur, data_pages));
}

class HostMemory final : public MemorySource {
 public:
  void* reserve(size_t bytes) noexcept override {
    if (is_mapped(bytes)) return trim_heap(), map(bytes);
    void* memory = nullptr;
    return can_exist(bytes) && posix_memalign(&memory, 64, bytes) == 0 ? memory : nullptr;
  }

  void release(void* memory, size_t bytes) noexcept override {
    if (is_mapped(bytes))
      munmap(memory, bytes);
    else
      std::free(memory);
  }

  // Past an rlimit the program's own malloc fails at once, so there the cache keeps less.
  Allowance allowance(size_t reserved) noexcept override {
    const size_t room = room_under_rlimits(reserved);
    return {std::min(kMemory, room) / 4 * 3, std::min(kMemory / 2, room / 4)};
  }

 private:
  static bool is_mapped([[maybe_unused]] size_t bytes) {
#ifdef PULLBACK_ADDRESS_SANITIZER
    return false;
#else
    return bytes % kHugePage == 0;
#endif
  }

  // Small buffers come from malloc, which keeps their pages when they are freed.
  static void trim_heap() {
    constexpr int64_t kMinBlocks = 1024;
    static constinit std::atomic<int64_t> blocks_at_last_trim{0};
    if (pool::system_allocations() < blocks_at_last_trim + kMinBlocks) return;
    blocks_at_last_trim = pool::system_allocations();
    malloc_trim(0);
  }

  // Under a sanitizer, malloc ends the process where it should refuse.
  static bool can_exist(size_t bytes) { return bytes / page_bytes() <= static_cast<size_t>(sysconf(_SC_PHYS_PAGES)); }

  // On huge pages, a large tensor costs a few page faults and TLB entries instead of thousands.
  static void* map(size_t bytes) {
    void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
    char* start = static_cast<char*>(mapped) + lead;
    if (lead) munmap(mapped, lead);
    munmap(start + bytes, kHugePage - lead);
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
    return start;
  }
};

constinit HostMemory the_host_memory;

class PinnedMemory final : public MemorySource {
 public:
  void* reserve(size_t bytes) override {
    const auto give_back = [bytes](void* memory) { the_host_memory.release(memory, bytes); };
    std::unique_ptr<void, decltype(give_back)> memory(the_host_memory.reserve(bytes), give_back);
    return memory && (!cuda_backend() || cuda_backend()->pin(memory.get(), bytes)) ? memory.release() : nullptr;
  }

  void release(void* memory, size_t bytes) noexcept override {
    if (cuda_backend()) cuda_backend()->unpin(memory);
    the_host_memory.release(memory, bytes);
  }
};

constinit PinnedMemory the_pinned_memory;

}  // namespace

MemorySource& host_memory() { return the_host_memory; }
MemorySource& pinned_memory() { return the_pinned_memory; }

}  // namespace pullback
