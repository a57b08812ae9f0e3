#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "pullback/allocator/stream.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Gives an accelerator its index, the thread's current one if it has none. Throws if the device does not exist.
Device resolve_accelerator(Device device);
inline Device resolve(Device device) { return device.is_cpu() ? device : resolve_accelerator(device); }

/// Queues host code on the current stream of a simulated device. What it throws is rethrown when the stream is next
/// synchronised. Until then the stream drops work that `updates` a tensor in place, so that a bad index or label
/// neither writes nor trains.
void enqueue(Device device, std::function<void()> work, bool updates = false);

/// While it is set, the host waits for each launch on a GPU, so that a failure is thrown by the op that caused it.
extern std::atomic<bool> waits_after_launches;

/// One end of a copy between devices.
struct Address {
  void* data;
  Device device;
};

/// Copies bytes between two different devices, after the work on both current streams and before their later work.
/// The host waits for a copy to or from the CPU unless `non_blocking`, which is for pinned memory alone; the caller
/// then records the accelerator's stream on the pinned storage.
void copy_between_devices(Address to, Address from, size_t nbytes, bool non_blocking);

/// A thread's current streams and current device indices, to be handed to another thread.
struct StreamState {
  uint8_t streams[2][kMaxDevices] = {};  // For CUDA, then for sim.
  DeviceIndex devices[2] = {};

  static StreamState& current();
  bool operator==(const StreamState&) const = default;
  Stream of(Device device) const {
    return Stream(device, device.is_cpu() ? 0 : streams[device.is_sim()][device.index()]);
  }
};

}  // namespace pullback
#pragma GCC visibility pop
