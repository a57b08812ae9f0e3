#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "pullback/core/internal/pool.h"

/// Counts the bytes of the CPU's small buffers without a locked instruction. Each thread keeps a balance of its own,
/// and moves it to the CPU allocator's total whenever it has grown large.
namespace pullback::small_buffers {

inline constexpr size_t kLargest = size_t{1} << 16;

/// `kLargest`, or zero while every buffer is to be tracked.
[[gnu::visibility("hidden")]] extern std::atomic<size_t> limit;

struct Balance {
  int64_t bytes = 0;
  bool taken = true;
  Balance* next = nullptr;
};
extern PULLBACK_THREAD_LOCAL Balance* own_balance;

void count_slowly(int64_t bytes) noexcept;

inline void count(int64_t bytes) noexcept {
  if (Balance* balance = own_balance; __builtin_expect(balance != nullptr, 1)) {
    const int64_t sum = balance->bytes + bytes;
    if (__builtin_expect(static_cast<uint64_t>(sum) + kLargest <= 2 * kLargest, 1))
      return __atomic_store_n(&balance->bytes, sum, __ATOMIC_RELAXED);
  }
  count_slowly(bytes);
}

/// What the total does not hold yet.
int64_t unsettled();

}  // namespace pullback::small_buffers
