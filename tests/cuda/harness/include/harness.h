#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

/// The pretended GPUs that the stand-ins share. A stream puts its work off until the host waits for it, or has run far
/// ahead of it, so that a missing wait or a dangling pointer gives a wrong answer.
namespace harness {

inline constexpr int kDevices = 2;

int current_device();
/// The first device is an sm_80, and the second an sm_75.
inline bool has_ampere() { return current_device() == 0; }

/// How often a stand-in has been called: by its own name, "kernel" for launches, or "wait" for all that block the host.
int64_t calls(const std::string& name);
void count_call(const char* name);

/// Makes the next launch fail with `status`: at once, or else when it runs.
void fail_next_launch(cudaError_t status, bool at_once);

/// False, with the reason on standard error, unless the condition holds.
bool require(bool condition, const char* call, const char* rule);
/// Whether the bytes lie within one allocation on the current device.
bool on_device(const void* data, size_t bytes);
/// Whether the stream is one of the current device's.
bool is_current(cudaStream_t stream);
/// Queues work, which alone may touch the devices' memory.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Runs the queued work of every stream.
void drain_all();

/// Runs all of a grid now.
void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, void (*run)(const void*), const void* closure);

}  // namespace harness

/// Returns `status` from a stand-in whose caller has broken a documented rule.
#define HARNESS_REQUIRE(condition, status) \
  if (!harness::require(condition, __func__, #condition)) return status
