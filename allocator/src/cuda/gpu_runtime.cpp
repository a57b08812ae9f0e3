// The runtime interface over CUDA's own.

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "cuda/timeline.h"
#include "cuda_backend.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/environment.h"
#include "pullback/core/internal/log.h"

namespace pullback::cuda {
namespace {

constexpr int kOldestCapability = 75;

// For calls whose failure has a fallback, or nobody to tell.
bool tolerate(cudaError_t status, const char* call) noexcept {
  if (status == cudaSuccess) return true;
  cudaGetLastError();
  logging::log(logging::Level::Debug, "{} failed with {}.", call, cudaGetErrorName(status));
  return false;
}

const char* advice_for(cudaError_t status) {
  switch (status) {
    case cudaErrorCudartUnloading:
      return " CUDA shuts down before most static objects are destroyed. Finish with the GPU before main returns.";
    case cudaErrorInitializationError:
      return " A forked child cannot use a GPU that its parent has used.";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorLaunchFailure:
      return " An earlier kernel has faulted, and this process has lost the GPU. PULLBACK_SYNC=1 finds which.";
    default:
      return "";
  }
}

// Only one status means that memory is short. After a kernel's fault, for one, every allocation fails with the fault.
bool got_memory(cudaError_t status, const char* call) {
  if (status != cudaErrorMemoryAllocation) check(status, call);
  return tolerate(status, call);
}

// Note [Contexts]
// The runtime makes a context on the thread's current device at almost any call, and that takes hundreds of megabytes.
// A thread starts on device 0, which in a job of several ranks is another rank's. So a call that any device can serve
// goes to one that this process already uses.
constinit std::atomic<bool> is_in_use[kMaxDevices] = {};

cudaError_t select_device(int index) noexcept {
  const cudaError_t status = cudaSetDevice(index);
  if (status == cudaSuccess && !is_in_use[index].load(std::memory_order_relaxed)) is_in_use[index] = true;
  return status;
}

// The current device stays if it will do, since a buffer may be freed in the middle of a launch.
cudaError_t select_any_device() noexcept {
  int current = 0;
  if (cudaGetDevice(&current) == cudaSuccess && current < kMaxDevices && is_in_use[current]) return cudaSuccess;
  const auto used = std::ranges::find(is_in_use, true, [](const std::atomic<bool>& flag) { return flag.load(); });
  return select_device(used == std::end(is_in_use) ? StreamState::current().devices[0] : used - is_in_use);
}

bool try_any_device() noexcept { return tolerate(select_any_device(), "cudaSetDevice"); }

int attribute_of(int index, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, index), "cudaDeviceGetAttribute");
  return value;
}

class Gpu final : public Runtime {
 public:
  Gpu(int index, bool has_peers)
      : index_(index),
        has_peers_(has_peers),
        limits_{attribute_of(index, cudaDevAttrMultiProcessorCount),
                10 * attribute_of(index, cudaDevAttrComputeCapabilityMajor) +
                    attribute_of(index, cudaDevAttrComputeCapabilityMinor)} {}

  const DeviceLimits& limits() const { return limits_; }

  // A stream is made when it first gets work, so a device that is never used gets no context.
  Timeline& timeline(Stream stream) {
    if (Timeline* made = existing(stream)) return *made;
    const std::lock_guard lock(mutex_);
    cuda::check(select_device(index_), "cudaSetDevice");
    if (!existing(stream)) timelines_[stream.id()] = new Timeline(stream);
    return *existing(stream);
  }

  // Making the context takes memory too.
  void* reserve(size_t bytes) override {
    void* memory = nullptr;
    const bool reserved =
        got_memory(select_device(index_), "cudaSetDevice") && got_memory(cudaMalloc(&memory, bytes), "cudaMalloc");
    return reserved ? memory : nullptr;
  }
  void release(void* memory, size_t /*bytes*/) noexcept override {
    if (try_any_device()) tolerate(cudaFree(memory), "cudaFree");
  }

  Mark mark(Stream stream) noexcept override { return {stream, existing(stream) ? existing(stream)->mark() : 0}; }
  bool has_passed(Mark mark) noexcept override {
    return mark.position == 0 || timeline_to_ask(mark).has_passed(mark.position);
  }
  void await(Mark mark) noexcept override {
    if (mark.position != 0) timeline_to_ask(mark).await(mark.position);
  }
  void check(Stream stream) override {
    if (Timeline* made = existing(stream)) made->check();
  }
  void wait(Stream stream, Mark mark) override;

  void copy(Stream stream, void* to, const void* from, size_t bytes) override {
    cudaStream_t handle = activate(stream);
    if (has_peers_) open_path_to(to);
    cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle), "cudaMemcpyAsync");
    launched(stream);
  }

 private:
  Timeline* existing(Stream stream) const { return timelines_[stream.id()].load(std::memory_order_acquire); }

  // The thread may be new to CUDA, as the one that drives collectives is. See Note [Contexts].
  Timeline& timeline_to_ask(Mark mark) const noexcept {
    try_any_device();
    return *existing(mark.stream);
  }

  // Without peer access, a copy to another GPU still works, but passes through the host.
  void open_path_to(const void* destination) {
    cudaPointerAttributes place{};
    cuda::check(cudaPointerGetAttributes(&place, destination), "cudaPointerGetAttributes");
    if (place.type != cudaMemoryTypeDevice || place.device == index_ || place.device >= kMaxDevices) return;
    if (tried_peers_[place.device].exchange(true)) return;
    int possible = 0;
    cuda::check(cudaDeviceCanAccessPeer(&possible, index_, place.device), "cudaDeviceCanAccessPeer");
    if (possible) tolerate(cudaDeviceEnablePeerAccess(place.device, 0), "cudaDeviceEnablePeerAccess");
  }

  const int index_;
  const bool has_peers_;
  const DeviceLimits limits_;
  std::mutex mutex_;
  std::atomic<Timeline*> timelines_[kStreamsPerDevice] = {};
  std::atomic<bool> tried_peers_[kMaxDevices] = {};
};

class Gpus final : public CudaBackend {
 public:
  Gpus() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    PULLBACK_CHECK(status == cudaSuccess && count > 0, DeviceError, "the CUDA runtime finds no device ({})",
                   cudaGetErrorString(status));
    for (int index = 0; index < std::min(count, kMaxDevices); ++index) gpus_.emplace_back(index, count > 1);
    const auto is_recent = [](const Gpu& gpu) { return gpu.limits().capability >= kOldestCapability; };
    PULLBACK_CHECK(std::any_of(gpus_.begin(), gpus_.end(), is_recent), DeviceError,
                   "the GPU is sm_{}, and the oldest that CUDA 13 serves is sm_{}", gpus_[0].limits().capability,
                   kOldestCapability);
  }

  int device_count() noexcept override { return static_cast<int>(gpus_.size()); }
  Gpu& runtime(DeviceIndex index) noexcept override { return gpus_[index]; }

  bool pin(void* memory, size_t bytes) override {
    return got_memory(select_any_device(), "cudaSetDevice") &&
           got_memory(cudaHostRegister(memory, bytes, cudaHostRegisterPortable), "cudaHostRegister");
  }
  void unpin(void* memory) noexcept override {
    if (try_any_device()) tolerate(cudaHostUnregister(memory), "cudaHostUnregister");
  }

  void synchronize(DeviceIndex index) override {
    check(select_device(index), "cudaSetDevice");
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }
  void* native_stream(Stream stream) override { return activate(stream); }

 private:
  std::deque<Gpu> gpus_;
};

Gpus& all_gpus() {
  static Gpus& made = *new Gpus;
  return made;
}

Timeline& timeline_of(Stream stream) { return all_gpus().runtime(stream.device_index()).timeline(stream); }

void Gpu::wait(Stream stream, Mark mark) {
  Timeline& source = timeline_of(mark.stream);
  source.hold_back(activate(stream), mark.position);
}

const bool always_waits = is_switched_on("PULLBACK_SYNC");
[[maybe_unused]] const bool is_registered = register_cuda_backend([]() -> CudaBackend& { return all_gpus(); });

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail<DeviceError>("{} failed with {}: {}.{}", call, cudaGetErrorName(status), cudaGetErrorString(status),
                    advice_for(status));
}

thread_local cudaStream_t recording_stream = nullptr;

cudaStream_t activate(Stream stream) {
  check(cudaSetDevice(stream.device_index()), "cudaSetDevice");
  return recording_stream ? recording_stream : timeline_of(stream).handle();
}

void launched(Stream stream) {
  if (always_waits || waits_after_launches.load(std::memory_order_relaxed)) stream.synchronize();
}

const DeviceLimits& limits_of(Device device) { return all_gpus().runtime(device.index()).limits(); }
Fault* fault_of(Stream stream) { return timeline_of(stream).fault(); }

}  // namespace pullback::cuda
