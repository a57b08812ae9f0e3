#include "pullback/core/internal/pool.h"

#include <atomic>
#include <cstdlib>
#include <utility>

#include "pullback/core/internal/check.h"

namespace pullback::pool {
namespace {

#ifdef PULLBACK_ADDRESS_SANITIZER
constexpr size_t kCacheBytes = 0;  // Every block goes back to the sanitizer, which then sees a use after free.
#else
constexpr size_t kCacheBytes = size_t{64} << 20;
#endif

constinit std::atomic<int64_t> fresh_blocks{0};

struct CacheCloser {
  ~CacheCloser() {
    trim();
    detail::cache.room = 0;
  }
};

void open_cache() {
  thread_local const CacheCloser closer;
  detail::cache.opened = true;
  detail::cache.room = kCacheBytes;
}

}  // namespace

PULLBACK_THREAD_LOCAL detail::Cache detail::cache{};

void* detail::allocate_fresh(size_t bytes) {
  if (!cache.opened) open_cache();
  fresh_blocks.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(bytes)) return memory;
  trim();
  void* memory = std::malloc(bytes);
  PULLBACK_CHECK(memory, OutOfMemoryError, "the system refused {} bytes.", bytes);
  return memory;
}

void trim() noexcept {
  for (size_t size_class = 0; size_class <= detail::class_of(kLargestBlock); ++size_class)
    for (detail::FreeBlock*& list = detail::cache.lists[size_class]; list;) {
      std::free(std::exchange(list, list->next));
      detail::cache.room += detail::size_of(size_class);
    }
}

int64_t system_allocations() { return fresh_blocks.load(std::memory_order_relaxed); }

}  // namespace pullback::pool
