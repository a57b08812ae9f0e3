// Stand-ins for the CUDA runtime's streams, events, copies and launches.

#include "streams.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "device_memory.h"
#include "harness.h"

struct CUgraph_st : std::vector<std::function<void()>> {};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  int device;
  std::deque<std::function<void()>> jobs;
  uint64_t done = 0;
  CUgraph_st* captured = nullptr;

  uint64_t issued() const { return done + jobs.size(); }
};

struct CUevent_st {
  int device;
  CUstream_st* stream = nullptr;
  uint64_t position = 0;
};

namespace harness {
namespace {

constexpr size_t kQueueDepth = 256;

struct State {
  std::recursive_mutex mutex;
  std::deque<CUstream_st> streams;  // Each device's default one comes first.
  std::deque<CUevent_st> events;
  std::map<std::string, int64_t> calls;
  cudaError_t launch_failure = cudaSuccess, work_failure = cudaSuccess;
  bool fails_at_once = false, moves_when_polled = true;

  State() {
    for (int device = 0; device < kDevices; ++device) streams.push_back({device, {}});
  }
};
State& state = *new State;

CUstream_st& queue_of(cudaStream_t stream) { return stream ? *stream : state.streams[current_device()]; }

void advance(CUstream_st& stream, uint64_t position) {
  const DeviceAccess access;
  while (stream.done < position) {
    const std::function<void()> job = std::move(stream.jobs.front());
    stream.jobs.pop_front();
    ++stream.done;
    job();
  }
}

cudaError_t wait_for(CUstream_st& stream, uint64_t position) {
  count_call("wait");
  advance(stream, position);
  return std::exchange(state.work_failure, cudaSuccess);
}

}  // namespace

int64_t calls(const std::string& name) {
  const std::lock_guard lock(state.mutex);
  return state.calls[name];
}

void count_call(const char* name) {
  const std::lock_guard lock(state.mutex);
  ++state.calls[name];
}

void fail_next_launch(cudaError_t status, bool at_once) {
  const std::lock_guard lock(state.mutex);
  state.launch_failure = status, state.fails_at_once = at_once;
}

void stall_until_awaited() {
  const std::lock_guard lock(state.mutex);
  state.moves_when_polled = false;
}

bool require(bool condition, const char* call, const char* rule) {
  if (!condition) std::fprintf(stderr, "CUDA harness: %s requires %s\n", call, rule);
  return condition;
}

bool is_current(cudaStream_t stream) { return !stream || stream->device == current_device(); }

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(state.mutex);
  CUstream_st& queue = queue_of(stream);
  if (queue.captured) return queue.captured->push_back(std::move(work));
  queue.jobs.push_back(std::move(work));
  if (queue.jobs.size() > kQueueDepth) advance(queue, queue.done + 1);
}

void drain_all() {
  const std::lock_guard lock(state.mutex);
  count_call("wait");
  for (CUstream_st& stream : state.streams) advance(stream, stream.issued());
}

cudaError_t launch(const cudaLaunchConfig_t& config, void (*run)(const void*), const void* closure, size_t size) {
  HARNESS_ENTER_CONTEXT();
  const dim3 blocks = config.gridDim, threads = config.blockDim;
  const uint64_t block_size = uint64_t{threads.x} * threads.y * threads.z;
  HARNESS_REQUIRE(block_size >= 1 && block_size <= 1024 && threads.z <= 64, cudaErrorInvalidConfiguration);
  HARNESS_REQUIRE(blocks.x >= 1 && blocks.y >= 1 && blocks.z >= 1, cudaErrorInvalidConfiguration);
  HARNESS_REQUIRE(blocks.x < 1u << 31 && blocks.y < 65536 && blocks.z < 65536, cudaErrorInvalidConfiguration);
  HARNESS_REQUIRE(config.dynamicSmemBytes <= 48 << 10, cudaErrorInvalidValue);
  HARNESS_REQUIRE(is_current(config.stream), cudaErrorInvalidResourceHandle);

  const std::lock_guard lock(state.mutex);
  count_call("kernel");
  if (const cudaError_t failure = std::exchange(state.launch_failure, cudaSuccess)) {
    if (state.fails_at_once) return failure;
    return enqueue(config.stream, [failure] { state.work_failure = failure; }), cudaSuccess;
  }
  const auto* bytes = static_cast<const char*>(closure);
  enqueue(config.stream, [=, shared = config.dynamicSmemBytes, copy = std::vector<char>(bytes, bytes + size)] {
    run_grid(blocks, threads, shared, run, copy.data());
  });
  return cudaSuccess;
}

}  // namespace harness

using namespace harness;

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  HARNESS_ENTER_CONTEXT();
  HARNESS_REQUIRE(flags == cudaStreamNonBlocking, cudaErrorNotSupported);
  const std::lock_guard lock(state.mutex);
  state.streams.push_back({current_device(), {}});
  return *stream = &state.streams.back(), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  HARNESS_REQUIRE(!queue_of(stream).captured, cudaErrorStreamCaptureUnsupported);
  return wait_for(queue_of(stream), queue_of(stream).issued());
}

cudaError_t cudaDeviceSynchronize() {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  for (CUstream_st& stream : state.streams)
    if (stream.device == current_device()) advance(stream, stream.issued());
  return wait_for(queue_of(nullptr), 0);
}

// It waits for the event as it is now, whatever is recorded in it later.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  HARNESS_ENTER_CONTEXT();
  HARNESS_REQUIRE(event && flags == 0, cudaErrorInvalidValue);
  const std::lock_guard lock(state.mutex);
  if (event->stream) enqueue(stream, [now = *event] { advance(*now.stream, now.position); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  count_call(__func__);
  state.events.push_back({current_device()});
  return *event = &state.events.back(), cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  HARNESS_REQUIRE(event && event->device == queue_of(stream).device, cudaErrorInvalidResourceHandle);
  event->stream = &queue_of(stream);
  event->position = event->stream->issued();
  return cudaSuccess;
}

// Each question moves the stream on a little, so that a host that polls gets its answer in the end.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  if (!event->stream || event->stream->done >= event->position) return cudaSuccess;
  if (state.moves_when_polled) advance(*event->stream, event->stream->done + 1);
  return cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  HARNESS_ENTER_CONTEXT();
  const std::lock_guard lock(state.mutex);
  return event->stream ? wait_for(*event->stream, event->position) : cudaSuccess;
}

// With pageable memory at either end, the host waits.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  HARNESS_ENTER_CONTEXT();
  const int target = place_of(to, bytes), source = place_of(from, bytes);
  HARNESS_REQUIRE(kind == cudaMemcpyDefault || (target >= 0) == (kind % 2 == 1), cudaErrorInvalidValue);
  HARNESS_REQUIRE(target == place_of(to, 1) && source == place_of(from, 1), cudaErrorInvalidValue);
  count_call(__func__);
  enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return target == kPageable || source == kPageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t stream) {
  HARNESS_ENTER_CONTEXT();
  HARNESS_REQUIRE(on_device(data, bytes) && is_current(stream), cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memset(data, byte, bytes); }), cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return stream ? cudaSuccess : cudaErrorInvalidResourceHandle; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  HARNESS_REQUIRE(stream && is_current(stream) && !stream->captured, cudaErrorStreamCaptureUnsupported);
  return stream->captured = new CUgraph_st, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  HARNESS_REQUIRE(stream && stream->captured, cudaErrorIllegalState);
  return *graph = std::exchange(stream->captured, nullptr), cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long /*flags*/) {
  count_call(__func__);
  return *runnable = new CUgraphExec_st{*graph}, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  HARNESS_REQUIRE(is_current(stream), cudaErrorInvalidResourceHandle);
  count_call(__func__);
  for (const std::function<void()>& work : *graph) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }
