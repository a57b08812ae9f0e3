#pragma once

#include <cstdint>

#include "pullback/core/device.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The most streams of one device, its default stream included.
inline constexpr int kStreamsPerDevice = 32;

/// A queue of work on a device: a name that is free to copy. The CPU has one, whose work is done when a call returns.
class Stream {
 public:
  /// Stream 0 is the device's default stream. `device` has an index, unless it is the CPU.
  constexpr explicit Stream(Device device, uint8_t id = 0) : device_(device), id_(id) {}

  constexpr Device device() const { return device_; }
  constexpr DeviceType device_type() const { return device_.type(); }
  constexpr DeviceIndex device_index() const { return device_.index(); }
  constexpr uint8_t id() const { return id_; }

  /// Whether all its work is done.
  bool query() const;
  /// Blocks until all its work is done.
  void synchronize() const;
  /// Makes this stream's later work wait for all that `other` holds now. It does not block the host.
  void wait_stream(Stream other) const;

  friend constexpr bool operator==(Stream a, Stream b) = default;

 private:
  Device device_;
  uint8_t id_;
};

/// The stream on which this thread's ops on `device` run.
Stream current_stream(Device device);
void set_current_stream(Stream stream);

/// Makes a GPU the thread's current device for CUDA, and gives the stream's `cudaStream_t`.
void* native_stream(Stream stream);

}  // namespace pullback
#pragma GCC visibility pop
