#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#if defined(__SANITIZE_ADDRESS__)
#define PULLBACK_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define PULLBACK_ADDRESS_SANITIZER
#endif
#endif

/// State of one thread that hot paths read without a call or a guard.
#define PULLBACK_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

#pragma GCC visibility push(default)
/// Per-thread free lists in front of malloc, for tensors, nodes and small buffers. A block joins the lists of
/// whichever thread frees it, so no thread has to outlive its blocks.
namespace pullback::pool {

inline constexpr size_t kLargestBlock = size_t{1} << 17;

namespace detail {

struct FreeBlock {
  FreeBlock* next;
};

// Sixteen-byte steps up to 512 bytes, then eight classes to each doubling.
constexpr size_t class_of(size_t bytes) {
  if (bytes <= 512) return (bytes + 15) / 16;
  const int shift = 60 - __builtin_clzll(bytes - 1);
  return 33 + (shift - 6) * 8 + ((bytes - 1) >> shift & 7);
}
constexpr size_t size_of(size_t size_class) {
  return size_class <= 32 ? size_class * 16 : (9 + (size_class - 33) % 8) << (6 + (size_class - 33) / 8);
}

struct Cache {
  FreeBlock* lists[class_of(kLargestBlock) + 1];
  size_t room;  // Bytes that may still be cached: zero before the first use and after the thread's end.
  bool opened;
};
extern PULLBACK_THREAD_LOCAL Cache cache;

void* allocate_fresh(size_t bytes);

}  // namespace detail

/// At least `bytes` (above zero), aligned to 16. Throws OutOfMemoryError.
inline void* allocate(size_t bytes) {
  if (bytes > kLargestBlock) return detail::allocate_fresh(bytes);
  const size_t size_class = detail::class_of(bytes);
  detail::FreeBlock* block = detail::cache.lists[size_class];
  if (!block) return detail::allocate_fresh(detail::size_of(size_class));
  detail::cache.lists[size_class] = block->next;
  detail::cache.room += detail::size_of(size_class);
  return block;
}

/// `bytes` is what was asked of `allocate`.
inline void deallocate(void* memory, size_t bytes) noexcept {
  const size_t size_class = detail::class_of(bytes);
  if (bytes > kLargestBlock || detail::cache.room < detail::size_of(size_class)) return __builtin_free(memory);
  detail::cache.room -= detail::size_of(size_class);
  auto* block = static_cast<detail::FreeBlock*>(memory);
  block->next = detail::cache.lists[size_class];
  detail::cache.lists[size_class] = block;
}

/// Gives this thread's cached blocks back to the system.
void trim() noexcept;

/// How often, on all threads, the pool has had to ask the system for memory.
int64_t system_allocations();

/// Makes `new` and `delete` of a derived class use the pool.
struct Pooled {
  static void* operator new(size_t bytes) { return allocate(bytes); }
  static void operator delete(void* memory, size_t bytes) noexcept { deallocate(memory, bytes); }
};

/// Makes a standard container use the pool.
template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>&) {}
  T* allocate(size_t count) { return static_cast<T*>(pool::allocate(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) noexcept { pool::deallocate(memory, count * sizeof(T)); }
  friend bool operator==(Allocator, Allocator) { return true; }
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace pullback::pool
#pragma GCC visibility pop
