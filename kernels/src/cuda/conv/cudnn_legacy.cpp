#include "cuda/conv/cudnn_legacy.h"

#include <type_traits>
#include <vector>

#include "cuda/common/cudnn_handle.h"

namespace pullback::kernels::gpu {
namespace {

// Each of at most 8 algorithms is listed with and without tensor cores.
constexpr int kMaxRatings = 16;

template <class Pointer, cudnnStatus_t (*kCreate)(Pointer*), cudnnStatus_t (*kDestroy)(Pointer)>
class Descriptor {
 public:
  Descriptor() { Cudnn::check(kCreate(&pointer_), "making a cuDNN descriptor"); }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { kDestroy(pointer_); }

  operator Pointer() const { return pointer_; }

 private:
  Pointer pointer_ = nullptr;
};

template <size_t kCount>
std::vector<int> narrowed(const std::array<int64_t, kCount>& numbers) {
  return {numbers.begin(), numbers.end()};
}

struct Image : Descriptor<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor> {
  Image(const Graph& graph, int place) {
    const auto& [type, dims, sizes, strides] = graph.operands[place];
    Cudnn::check(cudnnSetTensorNdDescriptor(*this, type, dims, narrowed(sizes).data(), narrowed(strides).data()),
                 "cudnnSetTensorNdDescriptor");
  }
};

struct Filter : Descriptor<cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor> {
  Filter(const Graph& graph, int place) {
    const auto& [type, dims, sizes, strides] = graph.operands[place];
    Cudnn::check(cudnnSetFilterNdDescriptor(*this, type, graph.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                                            dims, narrowed(sizes).data()),
                 "cudnnSetFilterNdDescriptor");
  }
};

struct Steps
    : Descriptor<cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor> {
  Steps(const Graph& graph, const Graph::Operand& input, const Graph::Operand& weight) {
    Cudnn::check(cudnnSetConvolutionNdDescriptor(
                     *this, input.dims - 2, narrowed(graph.padding).data(), narrowed(graph.stride).data(),
                     narrowed(graph.dilation).data(), CUDNN_CROSS_CORRELATION,
                     input.type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
                 "cudnnSetConvolutionNdDescriptor");
    Cudnn::check(cudnnSetConvolutionGroupCount(*this, static_cast<int>(input.sizes[1] / weight.sizes[1])),
                 "cudnnSetConvolutionGroupCount");
  }

  void set_math(cudnnMathType_t math) const {
    Cudnn::check(cudnnSetConvolutionMathType(*this, math), "cudnnSetConvolutionMathType");
  }
};

// A direction's calls, and where its graph has the input, the weight, and the source that those calls take first.
struct ForOutput {
  using Rating = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr int kInput = 0, kWeight = 1, kFirst = 0;
  static constexpr const char* kName = "cudnnConvolutionForward";
  static constexpr auto rate = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto run = cudnnConvolutionForward;
};

struct ForInput {
  using Rating = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr int kInput = 2, kWeight = 1, kFirst = 1;
  static constexpr const char* kName = "cudnnConvolutionBackwardData";
  static constexpr auto rate = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardData;
};

struct ForWeight {
  using Rating = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr int kInput = 1, kWeight = 2, kFirst = 1;
  static constexpr const char* kName = "cudnnConvolutionBackwardFilter";
  static constexpr auto rate = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardFilter;
};

// The others are by FFT or by Winograd's method, in which a large value spoils outputs whose windows do not hold it.
bool sums_directly(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool sums_directly(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 || algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool sums_directly(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 || algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

// cuDNN's default for float32 is to allow TF32.
cudnnMathType_t math_for(const Graph& graph) {
  const cudnnDataType_t type = graph.operands[0].type;
  if (type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16) return CUDNN_TENSOR_OP_MATH;
  return type == CUDNN_DATA_FLOAT && !graph.tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

template <class Direction>
class Algorithms : public Engines {
 public:
  Algorithms(const Graph& graph, cudnnHandle_t handle)
      : first_(graph, kFirst),
        second_(graph, kSecond),
        result_(graph, kResult),
        steps_(graph, graph.operands[Direction::kInput], graph.operands[Direction::kWeight]),
        dtype_(graph.operands[0].type == CUDNN_DATA_DOUBLE ? kDouble : kFloat) {
    const cudnnMathType_t wanted = math_for(graph);
    steps_.set_math(wanted);
    Rating ratings[kMaxRatings];
    int count = 0;
    if (!succeeded(Direction::rate(handle, first_, second_, steps_, result_, kMaxRatings, &count, ratings))) count = 0;
    if (!error.empty()) Cudnn::fail(error);
    for (Rating& rating : std::span(ratings, count)) {
      if (rating.status != CUDNN_STATUS_SUCCESS || rating.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) continue;
      if (!sums_directly(rating.algo) || (graph.repeatable && rating.determinism != CUDNN_DETERMINISTIC)) continue;
      if (wanted == CUDNN_FMA_MATH) rating.mathType = wanted;
      usable_.push_back(rating);
    }
  }

  int count() const override { return static_cast<int>(usable_.size()); }

  std::optional<size_t> build(int engine, cudnnHandle_t handle) override {
    Rating& rating = usable_[engine];
    steps_.set_math(rating.mathType);
    if (!succeeded(Direction::measure(handle, first_, second_, steps_, result_, rating.algo, &rating.memory)))
      return std::nullopt;
    return rating.memory;
  }

  bool execute(int engine, cudnnHandle_t handle, std::span<void* const> data, void* workspace) override {
    const Rating& rating = usable_[engine];
    const Factor one(1, dtype_), zero(0, dtype_);
    steps_.set_math(rating.mathType);
    return succeeded(Direction::run(handle, one.address(), first_, data[kFirst], second_, data[kSecond], steps_,
                                    rating.algo, workspace, rating.memory, zero.address(), result_, data[kResult]));
  }

 private:
  using Rating = typename Direction::Rating;
  static constexpr int kFirst = Direction::kFirst, kSecond = 1 - kFirst, kResult = 2;
  template <int kPlace>
  using Operand = std::conditional_t<kPlace == Direction::kWeight, Filter, Image>;

  bool succeeded(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return true;
    refusal = Cudnn::describe(status, Direction::kName);
    if (Cudnn::is_broken(status)) Cudnn::fail(refusal);
    if (CUDNN_STATUS_CATEGORY(status) != CUDNN_STATUS_NOT_SUPPORTED) error = refusal;
    return false;
  }

  Operand<kFirst> first_;
  Operand<kSecond> second_;
  Operand<kResult> result_;
  Steps steps_;
  ScalarType dtype_;
  std::vector<Rating> usable_;
};

}  // namespace

std::unique_ptr<Engines> legacy_engines(const Graph& graph, cudnnHandle_t handle) {
  if (graph.operation == Graph::kConvolution) return std::make_unique<Algorithms<ForOutput>>(graph, handle);
  if (graph.operation == Graph::kConvolutionForInput) return std::make_unique<Algorithms<ForInput>>(graph, handle);
  return std::make_unique<Algorithms<ForWeight>>(graph, handle);
}

}  // namespace pullback::kernels::gpu
