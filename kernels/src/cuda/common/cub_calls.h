#pragma once

// All that is done with CUB. Each of its instantiations takes seconds to compile, so callers share these two.

#include <cstdint>

#include "cuda/common/kernel.h"

namespace pullback::kernels::gpu {

/// Running sums, which wrap around. `out` may be `in`.
void sum_inclusively(Device device, int64_t* out, const int64_t* in, int64_t count);

/// Keys, each with the number of the thing that it belongs to.
struct Keyed {
  uint64_t* keys;
  int64_t* owners;
  int64_t count;
};

/// Memory for keys that a kernel is to write, and for their sorted copy.
class KeySorter {
 public:
  KeySorter(Device device, int64_t count);

  /// After a `sort`, its result.
  const Keyed& items() const { return items_; }
  /// By the lowest `bits` of the keys. Equal ones keep their order.
  void sort(int bits);

 private:
  Device device_;
  DeviceMemory memory_;
  Keyed items_, spare_;
};

}  // namespace pullback::kernels::gpu
