// What the back end makes of the CUDA runtime's state: contexts, streams that are not its own, and its end.

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "cuda/harness/device_memory.h"
#include "cuda/on_gpu.h"
#include "harness.h"

namespace {

using namespace torch;
using namespace testing;

constexpr int64_t kNewSegment = 8 << 20;

void on_new_thread(const std::function<void()>& action) { std::thread(action).join(); }

// Its destructor runs when Catch2 has gone, so the exit status gives the verdict.
struct Survivor {
  ~Survivor() {
    if (!on_gpu.defined()) return;
    for (const std::string& error :
         {error_of([&] { on_gpu.tanh(); }), error_of([&] { static_cast<void>(on_gpu.cpu()); })}) {
      std::fprintf(stderr, "%s\n", error.c_str());
      if (!mentions(error, {"cases.cpp:", "cudaErrorCudartUnloading", "before main returns"})) std::abort();
    }
    on_gpu.reset(), pinned.reset();
    empty_cache();
    if (memory_stats(kCUDA).in_use != 0 || ones({2}).sum().item<int>() != 2) std::abort();
  }

  Tensor on_gpu, pinned;
} survivor;

}  // namespace

TEST_CASE("a GPU that is lost is not out of memory", "[lost]") {
  const Tensor x = ones({3}, kCUDA);
  CHECK_REFUSED(empty({int64_t{1} << 40}, kCUDA), OutOfMemoryError, "cuda:0 is out of memory");
  const std::string before = memory_snapshot(kCUDA);

  harness::lose_devices(cudaErrorIllegalAddress);
  CHECK_REFUSED(empty({kNewSegment}, kCUDA), DeviceError, str("cases.cpp:", __LINE__), "cudaErrorIllegalAddress");
  CHECK_REFUSED(ones({3}).pin_memory(), DeviceError, "cudaErrorIllegalAddress", "PULLBACK_SYNC=1");
  harness::lose_devices(cudaErrorDevicesUnavailable);
  CHECK_REFUSED(empty({3}, Device(kCUDA, 1)), DeviceError, "cudaErrorDevicesUnavailable");

  harness::lose_devices(cudaSuccess);
  CHECK(memory_snapshot(kCUDA) == before);
  CHECK(pinned_memory_stats().cached == 0);
  CHECK(holds(x.new_empty({kNewSegment}).narrow(0, 0, 3).copy_(x), {1, 1, 1}));
}

TEST_CASE("a process that uses only the second GPU makes no context on the first", "[contexts]") {
  const Device second(kCUDA, 1);
  // Memory alone, before any stream has had work.
  empty({3}, second);
  on_new_thread([] { static_cast<void>(ones({3}).pin_memory()), empty_cache(); });
  CHECK_FALSE(harness::has_context(0));

  const Tensor weight = ones({3, 3}, second).requires_grad_();
  Tensor batch;
  on_new_thread([&] { batch = ones({2, 3}).pin_memory(); });
  batch.to(second, /*non_blocking=*/true).mm(weight).sum().backward();
  Event end;
  end.record(current_stream(second));
  on_new_thread([&] { end.query(); });
  on_new_thread([&] { end.synchronize(); });
  on_new_thread([&] { batch.reset(), empty_cache(); });
  synchronize(second);
  CHECK(holds(weight.grad(), Values(9, 2)));
  CHECK((harness::has_context(1) && !harness::has_context(0)));
}

TEST_CASE("synchronize waits for the user's own streams, on that device alone", "[synchronize]") {
  bool has_run[harness::kDevices] = {};
  for (int device = 0; device < harness::kDevices; ++device) {
    cudaStream_t own = nullptr;
    REQUIRE(cudaSetDevice(device) == cudaSuccess);
    REQUIRE(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
    harness::enqueue(own, [&has_run, device] { has_run[device] = true; });
  }
  cuda::synchronize();
  CHECK((has_run[0] && !has_run[1]));
  cuda::synchronize(1);
  CHECK(has_run[1]);
}

TEST_CASE("once CUDA has unloaded, an op says so, and tensors can still be freed", "[exit]") {
  survivor.pinned = ones({3}).pin_memory();
  survivor.on_gpu = survivor.pinned.to(kCUDA, /*non_blocking=*/true).exp();
  survivor.on_gpu.record_stream(stream_from_pool(kCUDA));
  // The real runtime too registers its end as it starts, and so after the program's globals.
  REQUIRE(std::atexit([] { harness::lose_devices(cudaErrorCudartUnloading); }) == 0);
}
