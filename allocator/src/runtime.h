#pragma once

#include <cstddef>
#include <cstdint>

#include "pullback/allocator/stream.h"

#pragma GCC visibility push(default)
namespace pullback {

/// A point in a stream: it has passed once the stream has done `position` pieces of work.
struct Mark {
  Stream stream;
  uint64_t position = 0;
};

/// Where an allocator's segments come from.
class MemorySource {
 public:
  /// Aligned to 64 bytes or more. Null if there is not enough; any other failure is thrown.
  virtual void* reserve(size_t bytes) = 0;
  virtual void release(void* memory, size_t bytes) noexcept = 0;

  /// How much an allocator may hold before it crowds out the rest of the program.
  struct Allowance {
    size_t reserved = SIZE_MAX, idle = SIZE_MAX;
  };
  /// For an allocator that holds `reserved` bytes now.
  virtual Allowance allowance(size_t /*reserved*/) noexcept { return {}; }

 protected:
  ~MemorySource() = default;
};

/// All that the library needs of an accelerator, beside its kernels. Streams, events, guards and the allocator are
/// written once over this. A runtime is never destroyed, and any thread may call it.
class Runtime : public MemorySource {
 public:
  /// The point behind all that the stream holds now.
  virtual Mark mark(Stream stream) noexcept = 0;
  virtual bool has_passed(Mark mark) noexcept = 0;
  /// Blocks the host.
  virtual void await(Mark mark) noexcept = 0;
  /// Throws, once, the first failure in the stream's finished work.
  virtual void check(Stream stream) = 0;
  /// Makes the stream's later work wait for a mark, which may be another device's.
  virtual void wait(Stream stream, Mark mark) = 0;
  /// Queues a copy. Either end may be on the host or on another device.
  virtual void copy(Stream stream, void* to, const void* from, size_t bytes) = 0;

 protected:
  ~Runtime() = default;
};

/// Gives the stream's device its index. Throws if there is no such device or stream.
Stream resolve(Stream stream);

MemorySource& host_memory();
/// The same, locked for the GPUs if there are any.
MemorySource& pinned_memory();
Runtime& sim_runtime(DeviceIndex index);
Runtime& cuda_runtime(DeviceIndex index);

/// `device` is an accelerator that `resolve` has accepted.
inline Runtime& runtime_of(Device device) { return (device.is_sim() ? sim_runtime : cuda_runtime)(device.index()); }

}  // namespace pullback
#pragma GCC visibility pop
