#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "pullback/allocator/stream.h"
#include "pullback/core/device.h"

#pragma GCC visibility push(default)
namespace pullback {

/// How many devices of this type there are.
int device_count(DeviceType type);
/// The device that this thread means by `type` without an index.
Device current_device(DeviceType type);
void set_current_device(Device device);

Stream default_stream(Device device);
/// The device's other streams, in turn.
Stream stream_from_pool(Device device);
/// Blocks until all the work on all the device's streams is done, and throws what any of it threw.
void synchronize(Device device);

/// A point in a stream's work. Until it is recorded, it counts as passed.
class Event {
 public:
  /// Moves the event behind all that `stream` holds now.
  void record(Stream stream);
  /// Makes the later work of `stream` wait for the event. It does not block the host.
  void block(Stream stream) const;
  /// Whether the event has passed.
  bool query() const;
  /// Blocks until it has.
  void synchronize() const;
  bool was_marked_for_recording() const { return stream_.has_value(); }

 private:
  std::optional<Stream> stream_;
  uint64_t position_ = 0;
};

/// Makes a device this thread's current one of its type, while it lives.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard();

  Device original_device() const { return original_; }

 private:
  Device original_;
};

/// Makes a stream and its device this thread's current ones, while it lives.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream);
  StreamGuard(const StreamGuard&) = delete;
  ~StreamGuard();

  Stream original_stream() const { return original_; }

 private:
  DeviceGuard device_;
  Stream original_;
};

/// The simulated accelerators, `sim:0` and so on. The settings are process-wide.
namespace sim {

/// 4 unless it has been set. Tensors on a device that is taken away can only be destroyed.
int device_count();
void set_device_count(int count);
/// The most bytes that one device may reserve: 4 GiB unless it has been set. Without a device, for all of them.
void set_memory_budget(size_t bytes, std::optional<Device> device = {});
/// Holds work back at random, by up to this long, which exposes missing waits between streams. Zero turns it off.
void set_delays(int64_t max_microseconds, uint64_t seed = 0);

}  // namespace sim
}  // namespace pullback
#pragma GCC visibility pop
