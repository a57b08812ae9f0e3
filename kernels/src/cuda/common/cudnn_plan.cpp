#include "cuda/common/cudnn_plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "cuda/common/cudnn_handle.h"
#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/log.h"

namespace pullback::kernels::gpu {
namespace {

// A program whose shapes never repeat must not gather plans without end.
constexpr size_t kMaxPlans = 4096;
// A failed allocation waits for the device, so an engine that has just failed is passed over for this many calls.
constexpr int kRestingCalls = 100;
constexpr int kMaxTimedEngines = 10, kTimedRuns = 3;
constexpr size_t kMaxTimedWorkspace = size_t{1} << 30;

std::optional<DeviceMemory> try_to_allocate(Device device, size_t bytes) {
  try {
    return bytes ? DeviceMemory(device, bytes) : DeviceMemory();
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  }
}

class TimingEvent {
 public:
  explicit TimingEvent(cudaStream_t stream) {
    cuda::check(cudaEventCreateWithFlags(&event_, cudaEventDefault), "cudaEventCreateWithFlags");
    cuda::check(cudaEventRecord(event_, stream), "cudaEventRecord");
  }
  TimingEvent(const TimingEvent&) = delete;
  ~TimingEvent() { cudaEventDestroy(event_); }

  float milliseconds_since(const TimingEvent& start) const {
    float elapsed = 0;
    cuda::check(cudaEventSynchronize(event_), "cudaEventSynchronize");
    cuda::check(cudaEventElapsedTime(&elapsed, start.event_, event_), "cudaEventElapsedTime");
    return elapsed;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

struct Call {
  Device device;
  const LibraryHandle<Cudnn>& handle;
  std::span<void* const> data;
};

/// A graph's engines, best first. Each is built when those before it have failed, and none is given up for good.
class Plan {
 public:
  explicit Plan(std::unique_ptr<Engines> engines) : engines_(std::move(engines)) {
    for (int engine = 0; engine < engines_->count(); ++engine) candidates_.push_back({engine});
  }

  const Engines& engines() const { return *engines_; }

  void sort_by_time(const Call& call) {
    int timed = 0;
    for (Candidate& candidate : candidates_) {
      if (timed == kMaxTimedEngines) break;
      if (!build(candidate, call) || *candidate.workspace > kMaxTimedWorkspace) continue;
      // The first run loads the kernel.
      const auto workspace = try_to_allocate(call.device, *candidate.workspace);
      if (!workspace || !execute(candidate, call, *workspace)) continue;
      const TimingEvent start(call.handle.stream());
      int runs = 0;
      while (runs < kTimedRuns && execute(candidate, call, *workspace)) ++runs;
      if (runs == kTimedRuns) candidate.time = TimingEvent(call.handle.stream()).milliseconds_since(start), ++timed;
    }
    std::ranges::stable_sort(candidates_, {}, &Candidate::time);
  }

  /// Engines differ in their last bits, so for a `repeatable` result the choice does not depend on the free memory.
  bool run(const Call& call, bool repeatable) {
    engines_->error.clear();
    std::vector<const Candidate*> passed_over;
    for (Candidate& candidate : candidates_) {
      if (!build(candidate, call)) continue;
      if (candidate.rest > 0) {
        --candidate.rest;
      } else {
        const auto workspace = repeatable ? DeviceMemory(call.device, *candidate.workspace)
                                          : try_to_allocate(call.device, *candidate.workspace);
        if (workspace && execute(candidate, call, *workspace)) return true;
        if (!repeatable) candidate.rest = kRestingCalls;
        if (workspace) continue;
      }
      passed_over.push_back(&candidate);
    }
    // Memory may be short only for now, so this throws rather than leave the shape to a slow kernel.
    std::ranges::stable_sort(passed_over, {}, &Candidate::workspace);
    return std::ranges::any_of(passed_over, [&](const Candidate* candidate) {
      return execute(*candidate, call, DeviceMemory(call.device, *candidate->workspace));
    });
  }

 private:
  struct Candidate {
    int engine;
    bool tried_to_build = false;
    std::optional<size_t> workspace = {};
    int rest = 0;
    float time = INFINITY;
  };

  bool build(Candidate& candidate, const Call& call) {
    if (!candidate.tried_to_build) {
      candidate.workspace = engines_->build(candidate.engine, call.handle);
      candidate.tried_to_build = candidate.workspace || engines_->error.empty();
    }
    return candidate.workspace.has_value();
  }
  bool execute(const Candidate& candidate, const Call& call, const DeviceMemory& workspace) {
    return engines_->execute(candidate.engine, call.handle, call.data, *candidate.workspace ? workspace.as() : nullptr);
  }

  std::unique_ptr<Engines> engines_;
  std::vector<Candidate> candidates_;
};

// The caller holds the device's handle, which guards its plans too.
Plan& plan_for(EngineFinder find, const Graph& graph, const Call& call) {
  using Plans = std::map<Graph, Plan>;
  static auto* const all = new std::map<std::pair<EngineFinder, bool>, Plans>[kMaxDevices];
  // Which engine wins a race may differ from run to run.
  const bool timed = graph.is_convolution() && globalContext().benchmarkCuDNN() && !graph.repeatable;
  Plans& plans = all[call.device.index()][{find, timed}];
  if (const auto known = plans.find(graph); known != plans.end()) return known->second;

  Plan plan(find(graph, call.handle));
  if (timed) plan.sort_by_time(call);
  if (plans.size() == kMaxPlans) {
    // Queued kernels may belong to the plans.
    cuda::check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    plans.clear();
  }
  return plans.emplace(graph, std::move(plan)).first->second;
}

cudnnDataType_t data_type(ScalarType dtype) {
  if (dtype == kFloat || dtype == kDouble) return dtype == kFloat ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
  return dtype == kHalf ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

}  // namespace

Graph graph_of(Graph::Operation operation) {
  return {operation, {}, globalContext().deterministicAlgorithms() || globalContext().deterministicCuDNN()};
}

// cuDNN reads the layout off the strides, so even a dimension of size one gets the stride that the layout gives it.
Graph::Operand packed_operand(IntArrayRef sizes, ScalarType dtype, bool channels_last) {
  Graph::Operand operand{data_type(dtype), static_cast<int>(sizes.size())};
  int64_t extent = 1;
  const auto lay = [&](int dim) {
    operand.strides[dim] = extent;
    extent *= operand.sizes[dim] = sizes[dim];
  };
  if (channels_last) lay(1);
  for (int dim = operand.dims - 1; dim >= 0; --dim)
    if (dim != 1 || !channels_last) lay(dim);
  return operand;
}

Graph::Operand strided_operand(const View& view) {
  Graph::Operand operand = packed_operand(view.sizes(), view.dtype());
  for (int dim = 0; dim < operand.dims; ++dim)
    if (view.size(dim) > 1) operand.strides[dim] = view.stride(dim);
  return operand;
}

bool run_cudnn(EngineFinder find, const Graph& graph, ArrayRef<View> views, const char* fallback) {
  std::vector<void*> data(views.size());
  std::ranges::transform(views, data.begin(), &View::data);
  const Device device = views[0].device();
  const LibraryHandle<Cudnn> handle(device);
  const Call call{device, handle, data};
  Plan& plan = plan_for(find, graph, call);
  if (plan.run(call, graph.repeatable)) return handle.launched(), true;

  if (!plan.engines().error.empty()) Cudnn::fail(plan.engines().error);
  if (logging::first_time_here(fallback))
    logging::warn_here(message("cuDNN has no engine for {} and {}, so the op falls back to {}. Its reason: {}",
                               *views[0].geometry, *views[1].geometry, fallback, plan.engines().refusal));
  return false;
}

}  // namespace pullback::kernels::gpu
