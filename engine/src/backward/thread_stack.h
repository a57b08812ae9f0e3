#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>

namespace pullback {

/// The addresses that a thread's stack may grow to fill. Empty if the system does not tell.
struct StackRange {
  uintptr_t lowest;
  size_t size;
};

inline StackRange own_stack() {
  thread_local const StackRange stack = [] {
    void* lowest = nullptr;
    size_t size = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &size);
      pthread_attr_destroy(&attributes);
    }
    return StackRange{reinterpret_cast<uintptr_t>(lowest), size};
  }();
  return stack;
}

}  // namespace pullback
