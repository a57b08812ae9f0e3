#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "cuda_backend.h"
#include "pullback/core/internal/pool.h"
#include "runtime.h"

namespace pullback {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

class HostMemory final : public MemorySource {
 public:
  void* reserve(size_t bytes) noexcept override {
    if (is_mapped(bytes)) return map(bytes);
    void* memory = nullptr;
    return can_exist(bytes) && posix_memalign(&memory, 64, bytes) == 0 ? memory : nullptr;
  }

  void release(void* memory, size_t bytes) noexcept override {
    if (is_mapped(bytes))
      munmap(memory, bytes);
    else
      std::free(memory);
  }

 private:
  static bool is_mapped([[maybe_unused]] size_t bytes) {
#ifdef PULLBACK_ADDRESS_SANITIZER
    return false;
#else
    return bytes % kHugePage == 0;
#endif
  }

  // Under a sanitizer, malloc ends the process where it should refuse.
  static bool can_exist(size_t bytes) {
    return bytes / static_cast<size_t>(sysconf(_SC_PAGESIZE)) <= static_cast<size_t>(sysconf(_SC_PHYS_PAGES));
  }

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
  void* reserve(size_t bytes) noexcept override {
    void* memory = the_host_memory.reserve(bytes);
    if (!memory || !cuda_backend() || cuda_backend()->pin(memory, bytes)) return memory;
    the_host_memory.release(memory, bytes);
    return nullptr;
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
