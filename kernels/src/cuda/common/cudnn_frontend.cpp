// The one file that includes NVIDIA's cudnn-frontend, which takes longer to compile than the rest of the host's code.

#include "cuda/common/cudnn_engines.h"

#ifdef PULLBACK_HAS_CUDNN_FRONTEND

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

// Only the front end's own open-source engines, which are never asked for, call NVRTC. So it need not be linked.
#pragma weak nvrtcCompileProgram
#pragma weak nvrtcCreateProgram
#pragma weak nvrtcDestroyProgram
#pragma weak nvrtcGetCUBIN
#pragma weak nvrtcGetCUBINSize
#pragma weak nvrtcGetProgramLog
#pragma weak nvrtcGetProgramLogSize

namespace pullback::kernels::gpu {
namespace {

namespace fe = cudnn_frontend;
using Port = std::shared_ptr<fe::graph::Tensor_attributes>;

fe::DataType_t frontend_type(cudnnDataType_t type) { return fe::detail::convert_from_cudnn_type(type); }

/// Spells a graph in the front end's terms. An operand's identifier is its place, counted from one.
class Lowering {
 public:
  Lowering(const Graph& graph, fe::graph::Graph& target) : graph_(graph), target_(target) {}

  void lower() {
    const cudnnDataType_t type = graph_.operands[0].type;
    const auto wide = type == CUDNN_DATA_DOUBLE ? fe::DataType_t::DOUBLE : fe::DataType_t::FLOAT;
    target_.set_io_data_type(frontend_type(type)).set_intermediate_data_type(wide).set_compute_data_type(wide);
    switch (graph_.operation) {
      case Graph::kConvolution:
        return write(2, target_.conv_fprop(read(0), read(1), steps<fe::graph::Conv_fprop_attributes>()));
      case Graph::kConvolutionForInput:
        return write(2, target_.conv_dgrad(read(0), read(1), steps<fe::graph::Conv_dgrad_attributes>()));
      case Graph::kConvolutionForWeight:
        return write(2, target_.conv_wgrad(read(0), read(1), steps<fe::graph::Conv_wgrad_attributes>()));
      case Graph::kBatchNorm:
        return batch_norm();
      case Graph::kBatchNormBackward:
        return batch_norm_backward();
      case Graph::kAttention:
        return attention();
      case Graph::kAttentionBackward:
        return attention_backward();
    }
  }

 private:
  void describe(int place, fe::graph::Tensor_attributes& tensor) const {
    const auto& [type, dims, sizes, strides] = graph_.operands[place];
    tensor.set_uid(place + 1)
        .set_data_type(frontend_type(type))
        .set_dim({sizes.begin(), sizes.begin() + dims})
        .set_stride({strides.begin(), strides.begin() + dims})
        .set_alignment(Graph::Operand::kAlignment);
  }
  Port read(int place) const {
    fe::graph::Tensor_attributes tensor;
    describe(place, tensor);
    return target_.tensor(tensor);
  }
  void write(int place, const Port& result) const { describe(place, result->set_output(true)); }

  template <class Attributes>
  Attributes steps() const {
    const auto per_axis = [&](const auto& numbers) {
      return std::vector<int64_t>(numbers.begin(), numbers.begin() + graph_.operands[0].dims - 2);
    };
    return Attributes()
        .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION)
        .set_stride(per_axis(graph_.stride))
        .set_padding(per_axis(graph_.padding))
        .set_dilation(per_axis(graph_.dilation));
  }

  void batch_norm() const {
    const std::vector<int64_t> ones(graph_.operands[0].dims, 1);
    Port epsilon = target_.tensor(fe::graph::Tensor_attributes(graph_.constant).set_dim(ones).set_stride(ones));
    const auto [output, mean, inverse_deviation, no_running_mean, no_running_variance] =
        target_.batchnorm(read(0), read(1), read(2), fe::graph::Batchnorm_attributes().set_epsilon(epsilon));
    write(3, output), write(4, mean), write(5, inverse_deviation);
  }

  void batch_norm_backward() const {
    const auto saved = fe::graph::Batchnorm_backward_attributes().set_saved_mean_and_inv_variance(read(3), read(4));
    const auto [input_grad, weight_grad, bias_grad] = target_.batchnorm_backward(read(0), read(1), read(2), saved);
    write(5, input_grad), write(6, weight_grad), write(7, bias_grad);
  }

  // cuDNN's causal mask starts at the top left corner, as ours does.
  template <class Attributes>
  Attributes scores() const {
    return Attributes().set_attn_scale(graph_.constant).set_causal_mask(graph_.causal);
  }

  void attention() const {
    const auto [output, log_sum_exp] =
        target_.sdpa(read(0), read(1), read(2), scores<fe::graph::SDPA_attributes>().set_generate_stats(true));
    write(3, output), write(4, log_sum_exp);
  }

  void attention_backward() const {
    const auto [query_grad, key_grad, value_grad] = target_.sdpa_backward(
        read(0), read(1), read(2), read(3), read(4), read(5),
        scores<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(graph_.repeatable));
    write(6, query_grad), write(7, key_grad), write(8, value_grad);
  }

  const Graph& graph_;
  fe::graph::Graph& target_;
};

std::vector<fe::NumericalNote_t> unwanted_notes(const Graph& graph) {
  using Note = fe::NumericalNote_t;
  std::vector<Note> notes;
  // By FFT or by Winograd's method, a large value spoils outputs whose windows do not hold it.
  if (graph.is_convolution())
    notes = {Note::FFT, Note::WINOGRAD, Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION};
  if (graph.operands[0].type == CUDNN_DATA_FLOAT && !graph.tf32) notes.push_back(Note::TENSOR_CORE);
  if (graph.repeatable) notes.push_back(Note::NONDETERMINISTIC);
  return notes;
}

class GraphEngines : public Engines {
 public:
  void find(const Graph& graph, cudnnHandle_t handle) {
    Lowering(graph, graph_).lower();
    const bool found = succeeds([&] { return graph_.validate(); }) &&
                       succeeds([&] { return graph_.build_operation_graph(handle); }) && succeeds([&] {
                         return graph_.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
                       });
    if (found)
      count_ = static_cast<int>(graph_.deselect_numeric_notes(unwanted_notes(graph)).get_execution_plan_count());
  }

  bool describe_device(int capability, const std::string& properties) {
    const auto device = std::make_shared<fe::DeviceProperties>();
    graph_.set_sm_version(capability).set_device_properties(device);
    return succeeds([&] { return device->deserialize({properties.begin(), properties.end()}); });
  }

  int count() const override { return count_; }

  std::optional<size_t> build(int engine, cudnnHandle_t) override {
    int64_t bytes = 0;
    const bool built = succeeds([&] { return graph_.build_plan_at_index(engine); }) &&
                       succeeds([&] { return graph_.get_workspace_size_plan_at_index(engine, bytes); });
    return built ? std::optional<size_t>(bytes) : std::nullopt;
  }

  bool execute(int engine, cudnnHandle_t handle, std::span<void* const> data, void* workspace) override {
    for (size_t place = 0; place < data.size(); ++place) addresses_[static_cast<int64_t>(place) + 1] = data[place];
    return succeeds([&] { return graph_.execute_plan_at_index(handle, addresses_, workspace, engine); });
  }

 private:
  // The front end returns most failures, and throws some.
  template <class Step>
  bool succeeds(Step step) {
    try {
      fe::error_t status = step();
      if (status.is_good()) return true;
      refusal = status.get_message();
    } catch (const fe::cudnnException& failure) {
      refusal = failure.what();
    }
    return false;
  }

  fe::graph::Graph graph_;
  std::unordered_map<int64_t, void*> addresses_;
  int count_ = 0;
};

}  // namespace

std::unique_ptr<Engines> graph_engines(const Graph& graph, cudnnHandle_t handle) {
  auto engines = std::make_unique<GraphEngines>();
  engines->find(graph, handle);
  return engines;
}

std::unique_ptr<Engines> graph_engines_without_device(const Graph& graph, int capability,
                                                      const std::string& properties) {
  auto engines = std::make_unique<GraphEngines>();
  if (engines->describe_device(capability, properties)) engines->find(graph, nullptr);
  return engines;
}

}  // namespace pullback::kernels::gpu

#else

namespace pullback::kernels::gpu {

std::unique_ptr<Engines> graph_engines(const Graph&, cudnnHandle_t) {
  struct None : Engines {
    None() { refusal = "pullback was built without cudnn-frontend"; }
    int count() const override { return 0; }
    std::optional<size_t> build(int, cudnnHandle_t) override { return std::nullopt; }
    bool execute(int, cudnnHandle_t, std::span<void* const>, void*) override { return false; }
  };
  return std::make_unique<None>();
}

}  // namespace pullback::kernels::gpu

#endif
