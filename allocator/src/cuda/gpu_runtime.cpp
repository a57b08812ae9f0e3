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
    if (!existing(stream)) timelines_[stream.id()] = new Timeline(stream);
    return *existing(stream);
  }

  void* reserve(size_t bytes) noexcept override {
    void* memory = nullptr;
    const bool reserved = select() && tolerate(cudaMalloc(&memory, bytes), "cudaMalloc");
    return reserved ? memory : nullptr;
  }
  void release(void* memory, size_t /*bytes*/) noexcept override { tolerate(cudaFree(memory), "cudaFree"); }

  Mark mark(Stream stream) noexcept override { return {stream, existing(stream) ? existing(stream)->mark() : 0}; }
  bool has_passed(Mark mark) noexcept override {
    return mark.position == 0 || existing(mark.stream)->has_passed(mark.position);
  }
  void await(Mark mark) noexcept override {
    if (mark.position != 0) existing(mark.stream)->await(mark.position);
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
  bool select() const noexcept { return tolerate(cudaSetDevice(index_), "cudaSetDevice"); }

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

  // Pinning needs a context, and the thread's own device is the one that is likely to have one anyway.
  bool pin(void* memory, size_t bytes) noexcept override {
    return tolerate(cudaSetDevice(StreamState::current().devices[0]), "cudaSetDevice") &&
           tolerate(cudaHostRegister(memory, bytes, cudaHostRegisterPortable), "cudaHostRegister");
  }
  void unpin(void* memory) noexcept override { tolerate(cudaHostUnregister(memory), "cudaHostUnregister"); }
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
  fail<DeviceError>("{} failed with {}: {}.", call, cudaGetErrorName(status), cudaGetErrorString(status));
}

cudaStream_t activate(Stream stream) {
  check(cudaSetDevice(stream.device_index()), "cudaSetDevice");
  return timeline_of(stream).handle();
}

void launched(Stream stream) {
  if (always_waits || waits_after_launches.load(std::memory_order_relaxed)) stream.synchronize();
}

const DeviceLimits& limits_of(Device device) { return all_gpus().runtime(device.index()).limits(); }
Fault* fault_of(Stream stream) { return timeline_of(stream).fault(); }

}  // namespace pullback::cuda
