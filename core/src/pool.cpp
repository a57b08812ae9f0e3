#include "pullback/core/internal/pool.h"

#include <atomic>
#include <cstdlib>
#include <utility>

#include "pullback/core/internal/allocation_faults.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/pool_depot.h"

namespace pullback::pool {
namespace {

#ifdef PULLBACK_ADDRESS_SANITIZER
constexpr size_t kCacheBytes = 0;  // Every block goes back to the sanitizer, which then sees a use after free.
#else
constexpr size_t kCacheBytes = size_t{64} << 20;
#endif

constinit std::atomic<int64_t> fresh_blocks{0};

using detail::FreeBlock;
constexpr size_t kClasses = detail::class_of(kLargestBlock) + 1;

// What threads have shared, up to the size of one thread's cache.
struct Depot {
  FreeBlock* lists[kClasses] = {};
  std::atomic<size_t> bytes{0};
};
constinit Depot depot;

std::mutex& depot_mutex() {
  static std::mutex& mutex = new_global_mutex();
  return mutex;
}

void move_block(FreeBlock*& from, FreeBlock*& to) {
  FreeBlock* block = std::exchange(from, from->next);
  block->next = std::exchange(to, block);
}

// Small blocks come several at a time, to spare the lock.
bool refill_from_depot(size_t size_class) {
  if (depot.bytes.load(std::memory_order_relaxed) == 0) return false;
  const size_t bytes = detail::size_of(size_class);
  FreeBlock*& own = detail::cache.lists[size_class];
  const std::lock_guard lock(depot_mutex());
  size_t taken = 0;
  for (; taken < 4096 && depot.lists[size_class] && taken + bytes <= detail::cache.room; taken += bytes)
    move_block(depot.lists[size_class], own);
  detail::cache.room -= taken;
  depot.bytes.fetch_sub(taken, std::memory_order_relaxed);
  return own != nullptr;
}

// Returns the bytes that were freed.
size_t free_all(FreeBlock** lists) {
  size_t bytes = 0;
  for (size_t size_class = 0; size_class < kClasses; ++size_class)
    for (FreeBlock*& list = lists[size_class]; list; bytes += detail::size_of(size_class))
      std::free(std::exchange(list, list->next));
  return bytes;
}

struct CacheCloser {
  ~CacheCloser() {
    free_all(detail::cache.lists);
    detail::cache.room = 0;
  }
};

void* ask_system(size_t bytes) {
  if (void* memory = std::malloc(bytes)) return memory;
  trim();
  return std::malloc(bytes);
}

void open_cache() {
  thread_local const CacheCloser closer;
  detail::cache.opened = true;
  detail::cache.room = kCacheBytes;
}

}  // namespace

PULLBACK_THREAD_LOCAL detail::Cache detail::cache{};

void* detail::allocate_fresh(size_t bytes) {
  if (!cache.opened) open_cache();
  if (bytes <= kLargestBlock && refill_from_depot(class_of(bytes))) return allocate(bytes);
  fresh_blocks.fetch_add(1, std::memory_order_relaxed);
  void* memory = allocation_faults::strikes() ? nullptr : ask_system(bytes);
  PULLBACK_CHECK(memory, OutOfMemoryError, "the system refused {} bytes.", bytes);
  return memory;
}

void trim() noexcept {
  detail::cache.room += free_all(detail::cache.lists);
  const std::lock_guard lock(depot_mutex());
  depot.bytes -= free_all(depot.lists);
}

void share_cached_blocks() noexcept {
  if (!detail::cache.opened || detail::cache.room == kCacheBytes) return;
  const std::lock_guard lock(depot_mutex());
  const size_t space = kCacheBytes - depot.bytes.load(std::memory_order_relaxed);
  size_t moved = 0;
  for (size_t size_class = 0; size_class < kClasses; ++size_class) {
    const size_t bytes = detail::size_of(size_class);
    for (FreeBlock*& own = detail::cache.lists[size_class]; own && moved + bytes <= space; moved += bytes)
      move_block(own, depot.lists[size_class]);
  }
  detail::cache.room += moved;
  depot.bytes.fetch_add(moved, std::memory_order_relaxed);
}

void share_surplus_blocks() noexcept {
  constexpr size_t kMinSurplus = size_t{1} << 20;
  if (detail::cache.room + kMinSurplus <= kCacheBytes) share_cached_blocks();
}

int64_t system_allocations() { return fresh_blocks.load(std::memory_order_relaxed); }

}  // namespace pullback::pool
