#include "cuda/timeline.h"

#include <atomic>
#include <new>
#include <utility>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"

namespace pullback::cuda {
namespace {

// A mark may be made in the middle of a launch on another device, as when a buffer is freed.
class DeviceSwitch {
 public:
  explicit DeviceSwitch(Device device) : status_(cudaGetDevice(&outer_)), inner_(device.index()) {
    if (status_ == cudaSuccess) status_ = cudaSetDevice(inner_);
  }
  DeviceSwitch(const DeviceSwitch&) = delete;
  ~DeviceSwitch() {
    if (status_ == cudaSuccess && outer_ != inner_ && has_context[outer_ % kMaxDevices]) cudaSetDevice(outer_);
  }

  cudaError_t status() const { return status_; }

  // Going back to a device that the program has not used would make a context there, which costs memory.
  static inline std::atomic<bool> has_context[kMaxDevices] = {};

 private:
  int outer_ = 0;
  cudaError_t status_;
  int inner_;
};

// No stream of ours waits for the default one, so the host does.
void clear_pending(const Fault& fault) {
  cuda::check(cudaMemsetAsync(fault.pending, 0, sizeof(int), nullptr), "cudaMemsetAsync");
  cuda::check(cudaStreamSynchronize(nullptr), "cudaStreamSynchronize");
}

std::mutex faults_mutex;

// For the thread's current device.
Fault* shared_fault(Device device) {
  static Fault* faults[kMaxDevices];
  const std::lock_guard lock(faults_mutex);
  if (Fault* const made = faults[device.index()]) return made;
  // With unified addressing, the device knows this memory by the host's pointer.
  void *report = nullptr, *pending = nullptr;
  cuda::check(cudaHostAlloc(&report, sizeof(Fault), cudaHostAllocMapped | cudaHostAllocPortable), "cudaHostAlloc");
  cuda::check(cudaMalloc(&pending, sizeof(int)), "cudaMalloc");
  auto* const fault = new (report) Fault{};
  fault->pending = static_cast<int*>(pending);
  clear_pending(*fault);
  return faults[device.index()] = fault;
}

// All that was queued while the fault was pending finishes first, so none of it updates anything.
void throw_if_written(Fault& shared, Device device) {
  if (!__atomic_load_n(&shared.is_written, __ATOMIC_ACQUIRE)) return;
  const std::lock_guard lock(faults_mutex);
  if (!__atomic_load_n(&shared.is_written, __ATOMIC_ACQUIRE)) return;
  const DeviceSwitch there(device);
  cuda::check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  const Fault fault = shared;
  __atomic_store_n(&shared.is_written, 0, __ATOMIC_RELEASE);
  clear_pending(fault);
  const SiteScope culprit(fault.site);
  const ModuleScope unknown(nullptr);
  fail<IndexError>(fault.pattern, fault.value, fault.bound);
}

}  // namespace

// Stream 0 is CUDA's own default stream, so a user's kernel that names no stream is ordered with ours.
Timeline::Timeline(Stream stream) : device_(stream.device()) {
  cuda::check(cudaSetDevice(device_.index()), "cudaSetDevice");
  DeviceSwitch::has_context[device_.index()] = true;
  if (stream.id() != 0) cuda::check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreate");
  fault_ = shared_fault(device_);
}

uint64_t Timeline::mark() noexcept {
  const std::lock_guard lock(mutex_);
  // Otherwise a program that never asks about its marks would gather events without end.
  if (spare_.empty()) retire_finished();
  const DeviceSwitch here(device_);
  if (!succeeded(here.status())) return passed_;
  cudaEvent_t event = nullptr;
  if (!spare_.empty()) {
    event = spare_.back();
    spare_.pop_back();
  } else if (!succeeded(cudaEventCreateWithFlags(&event, cudaEventDisableTiming))) {
    succeeded(cudaStreamSynchronize(handle_));
    return passed_;
  }
  succeeded(cudaEventRecord(event, handle_));
  pending_.push_back(event);
  return passed_ + pending_.size();
}

bool Timeline::has_passed(uint64_t position) noexcept {
  const std::lock_guard lock(mutex_);
  if (position > passed_) retire_finished();
  return position <= passed_;
}

// Another thread may meanwhile retire the event and record it again. That is later in this stream, so the wait is only
// longer.
void Timeline::await(uint64_t position) noexcept {
  std::unique_lock lock(mutex_);
  if (position <= passed_) return;
  cudaEvent_t event = event_at(position);
  lock.unlock();
  const cudaError_t status = cudaEventSynchronize(event);
  lock.lock();
  succeeded(status);
  for (; passed_ < position; ++passed_, pending_.pop_front()) spare_.push_back(pending_.front());
}

void Timeline::hold_back(cudaStream_t other, uint64_t position) {
  const std::lock_guard lock(mutex_);
  if (position > passed_) cuda::check(cudaStreamWaitEvent(other, event_at(position), 0), "cudaStreamWaitEvent");
}

void Timeline::check() {
  const std::lock_guard lock(mutex_);
  const cudaError_t failure = std::exchange(failure_, cudaSuccess);
  PULLBACK_CHECK(failure == cudaSuccess, DeviceError,
                 "work on {} failed with {}: {}. It may be an earlier op's; PULLBACK_SYNC=1 finds which.", device_,
                 cudaGetErrorName(failure), cudaGetErrorString(failure));
  throw_if_written(*fault_, device_);
}

void Timeline::retire_finished() noexcept {
  for (; !pending_.empty(); ++passed_, pending_.pop_front()) {
    const cudaError_t status = cudaEventQuery(pending_.front());
    if (status == cudaErrorNotReady) return;
    succeeded(status);
    spare_.push_back(pending_.front());
  }
}

bool Timeline::succeeded(cudaError_t status) noexcept {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  if (failure_ == cudaSuccess) failure_ = status;
  return false;
}

}  // namespace pullback::cuda
