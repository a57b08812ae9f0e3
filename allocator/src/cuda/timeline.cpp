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

}  // namespace

// Stream 0 is CUDA's own default stream, so a user's kernel that names no stream is ordered with ours.
Timeline::Timeline(Stream stream) : device_(stream.device()) {
  cuda::check(cudaSetDevice(device_.index()), "cudaSetDevice");
  DeviceSwitch::has_context[device_.index()] = true;
  if (stream.id() != 0) cuda::check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "cudaStreamCreate");
  // With unified addressing, the device knows this memory by the host's pointer.
  void* memory = nullptr;
  cuda::check(cudaHostAlloc(&memory, sizeof(Fault), cudaHostAllocMapped | cudaHostAllocPortable), "cudaHostAlloc");
  fault_ = new (memory) Fault{};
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
  if (__atomic_load_n(&fault_->state, __ATOMIC_ACQUIRE) != Fault::kWritten) return;
  const Fault fault = *fault_;
  __atomic_store_n(&fault_->state, Fault::kClear, __ATOMIC_RELEASE);
  const SiteScope culprit(fault.site);
  const ModuleScope unknown(nullptr);
  fail<IndexError>(fault.pattern, fault.value, fault.bound);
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
