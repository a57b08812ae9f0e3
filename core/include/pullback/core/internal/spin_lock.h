#pragma once

#include <sched.h>

#include "pullback/core/ref.h"

namespace pullback {

/// One step of waiting for another thread: pauses at first, then lets that thread have the core.
inline void relax(int attempt) {
  if (attempt >= 64) return void(sched_yield());
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// A one-byte lock for short sections that run no code of the user's.
class SpinLock {
 public:
  void lock() {
    if (detail::single_threaded()) return void(held_ = true);
    for (int attempt = 0; __atomic_exchange_n(&held_, true, __ATOMIC_ACQUIRE);)
      while (__atomic_load_n(&held_, __ATOMIC_RELAXED)) relax(attempt += attempt < 64);
  }
  void unlock() { __atomic_store_n(&held_, false, __ATOMIC_RELEASE); }

 private:
  bool held_ = false;
};

}  // namespace pullback
