#pragma once

#include <cstdint>

#include "pullback/allocator/storage.h"

namespace pullback::kernels {

/// A kernel's uninitialised working memory, from the host's cache. Aligned to 64 bytes if it is at least that long.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : storage_(Storage::allocate(count * sizeof(T), kCPU)) {}

  T* data() const { return static_cast<T*>(storage_->data()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  Ref<Storage> storage_;
};

}  // namespace pullback::kernels
