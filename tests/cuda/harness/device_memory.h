#pragma once

#include <cstddef>

namespace harness {

inline constexpr int kPageable = -2, kPinned = -1;

/// The device that holds all of these bytes, or else `kPinned` or `kPageable`.
int place_of(const void* data, size_t bytes);

/// While it lives, this thread may touch the devices' memory. Where the processor has protection keys, doing so at any
/// other time is a segmentation fault, as it is with a GPU.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  ~DeviceAccess();

 private:
  int outer_;
};

}  // namespace harness
