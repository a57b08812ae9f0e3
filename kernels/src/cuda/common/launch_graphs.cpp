#include "pullback/kernels/internal/launch_graphs.h"

#include <utility>
#include <vector>

#include "cuda/common/kernel.h"
#include "cuda/common/trial.h"

namespace pullback::kernels::gpu {
namespace {

class CudaGraphs final : public LaunchGraphs {
 public:
  // The default stream cannot be captured, so launches are recorded from a stream that does nothing else.
  explicit CudaGraphs(Device device) : device_(device) {
    cuda::activate(current_stream(device));
    cuda::check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
  }
  // CUDA keeps what is still running.
  ~CudaGraphs() override {
    for (cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
    cudaStreamDestroy(stream_);
  }

  bool try_out(FunctionRef<void()> calls) override {
    const uint64_t before = host_transfers;
    calls();
    return host_transfers == before;
  }

  size_t record(FunctionRef<void()> calls) override {
    graphs_.reserve(graphs_.size() + 1);
    cuda::activate(current_stream(device_));
    // The relaxed mode lets the allocator call cudaMalloc meanwhile.
    cuda::check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    cuda::recording_stream = stream_, DeviceMemory::pool = &pool_;
    cudaGraph_t graph = nullptr;
    const auto end = [&] {
      cuda::recording_stream = nullptr, DeviceMemory::pool = nullptr;
      return cudaStreamEndCapture(stream_, &graph);
    };
    try {
      calls();
    } catch (...) {
      if (end() == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    cuda::check(end(), "cudaStreamEndCapture");
    cudaGraphExec_t runnable = nullptr;
    const cudaError_t status = cudaGraphInstantiate(&runnable, graph, 0);
    cudaGraphDestroy(graph);
    cuda::check(status, "cudaGraphInstantiate");
    graphs_.push_back(runnable);
    return graphs_.size() - 1;
  }

  void launch(size_t graph) override {
    const Stream stream = current_stream(device_);
    cuda::check(cudaGraphLaunch(graphs_[graph], cuda::activate(stream)), "cudaGraphLaunch");
    cuda::launched(stream);
  }

 private:
  Device device_;
  cudaStream_t stream_ = nullptr;
  std::vector<cudaGraphExec_t> graphs_;
  std::vector<Ref<Storage>> pool_;
};

std::unique_ptr<LaunchGraphs> graphs_for(Device device) {
  return device.is_cuda() && is_on_trial(Trial::kGraphs) ? std::make_unique<CudaGraphs>(device) : nullptr;
}

[[maybe_unused]] const bool graphs_are_filled = (launch_graphs_for = graphs_for, true);

}  // namespace
}  // namespace pullback::kernels::gpu
