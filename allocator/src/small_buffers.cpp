#include "small_buffers.h"

#include <atomic>
#include <new>

#include "caching_allocator.h"

namespace pullback::small_buffers {
namespace {

// Balances are never freed: a new thread takes over that of one that has ended.
constinit std::atomic<Balance*> newest{nullptr};
constinit thread_local bool has_ended = false;

struct BalanceCloser {
  ~BalanceCloser() {
    __atomic_store_n(&own_balance->taken, false, __ATOMIC_RELEASE);
    own_balance = nullptr;
    has_ended = true;
  }
};

Balance* take_balance() {
  for (Balance* balance = newest.load(); balance; balance = balance->next)
    if (!__atomic_exchange_n(&balance->taken, true, __ATOMIC_ACQUIRE)) return balance;
  // A cache line each, since their threads write them all the time.
  void* memory = operator new (64, std::align_val_t{64}, std::nothrow);
  if (!memory) return nullptr;
  auto* balance = new (memory) Balance{.next = newest.load()};
  while (!newest.compare_exchange_weak(balance->next, balance)) {
  }
  return balance;
}

}  // namespace

constinit std::atomic<size_t> limit{kLargest};
PULLBACK_THREAD_LOCAL Balance* own_balance = nullptr;

void count_slowly(int64_t bytes) noexcept {
  if (!own_balance && !has_ended && (own_balance = take_balance())) {
    thread_local const BalanceCloser closer;
  }
  if (own_balance) {
    bytes += own_balance->bytes;
    __atomic_store_n(&own_balance->bytes, 0, __ATOMIC_RELAXED);
  }
  allocator_of(kCPU).count_outside(bytes);
}

int64_t unsettled() {
  int64_t bytes = 0;
  for (const Balance* balance = newest.load(); balance; balance = balance->next)
    bytes += __atomic_load_n(&balance->bytes, __ATOMIC_RELAXED);
  return bytes;
}

}  // namespace pullback::small_buffers
