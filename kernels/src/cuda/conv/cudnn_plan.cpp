#include "cuda/conv/cudnn_plan.h"

#include <algorithm>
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
// Each of at most 8 algorithms is listed with and without tensor cores.
constexpr int kMaxCandidates = 16;
constexpr size_t kLargestTrialWorkspace = size_t{1} << 30;

using FilterDescriptor = Descriptor<cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor>;
using StepsDescriptor =
    Descriptor<cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor>;

struct Settings {
  bool channels_last;
  bool repeatable = globalContext().deterministicAlgorithms() || globalContext().deterministicCuDNN();
  // Which algorithm wins a race may differ from run to run.
  bool timed = globalContext().benchmarkCuDNN() && !repeatable;
  bool tf32 = globalContext().allowTF32CuDNN();
};

struct Candidate {
  int algorithm;
  cudnnMathType_t math;
  size_t workspace;
};

struct Plan {
  Plan(const Convolution& convolution, const Settings& settings);
  void set_math(cudnnMathType_t math) const {
    Cudnn::check(cudnnSetConvolutionMathType(steps, math), "cudnnSetConvolutionMathType");
  }

  TensorDescriptor input, output;
  FilterDescriptor weight;
  StepsDescriptor steps;
  /// Best first. One that turns out to be unsupported, or to need more memory than there is, is dropped.
  std::optional<std::vector<Candidate>> candidates;
};

Plan::Plan(const Convolution& convolution, const Settings& settings)
    : input(convolution.input.sizes(), convolution.input.dtype(), settings.channels_last),
      output(convolution.output.sizes(), convolution.input.dtype(), settings.channels_last) {
  const ScalarType dtype = convolution.input.dtype();
  const int count = static_cast<int>(convolution.weight.dim());
  const auto narrowed = [](const auto& numbers) { return std::vector<int>(numbers.begin(), numbers.end()); };
  Cudnn::check(cudnnSetFilterNdDescriptor(weight, Cudnn::data_type(dtype),
                                          settings.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, count,
                                          narrowed(convolution.weight.sizes()).data()),
               "cudnnSetFilterNdDescriptor");
  const auto& [stride, padding, dilation, groups] = convolution.steps;
  Cudnn::check(cudnnSetConvolutionNdDescriptor(steps, count - 2, narrowed(padding).data(), narrowed(stride).data(),
                                               narrowed(dilation).data(), CUDNN_CROSS_CORRELATION,
                                               dtype == kDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
               "cudnnSetConvolutionNdDescriptor");
  Cudnn::check(cudnnSetConvolutionGroupCount(steps, static_cast<int>(groups)), "cudnnSetConvolutionGroupCount");
}

/// One direction's calls, and its two sources and its result in the order in which all of them take those.
template <class Rating, class First, class Second, class Result>
struct Direction {
  using Algorithm = decltype(Rating::algo);
  using Steps = cudnnConvolutionDescriptor_t;

  const char* name;
  cudnnStatus_t (*guess)(cudnnHandle_t, First, Second, Steps, Result, int, int*, Rating*);
  cudnnStatus_t (*time)(cudnnHandle_t, First, const void*, Second, const void*, Steps, Result, void*, int, int*,
                        Rating*, void*, size_t);
  cudnnStatus_t (*workspace)(cudnnHandle_t, First, Second, Steps, Result, Algorithm, size_t*);
  cudnnStatus_t (*run)(cudnnHandle_t, const void*, First, const void*, Second, const void*, Steps, Algorithm, void*,
                       size_t, const void*, Result, void*);
};

using Image = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;

constexpr Direction<cudnnConvolutionFwdAlgoPerf_t, Image, Filter, Image> kForOutput{
    "cudnnConvolutionForward", cudnnGetConvolutionForwardAlgorithm_v7, cudnnFindConvolutionForwardAlgorithmEx,
    cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward};
constexpr Direction<cudnnConvolutionBwdDataAlgoPerf_t, Filter, Image, Image> kForInput{
    "cudnnConvolutionBackwardData", cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnFindConvolutionBackwardDataAlgorithmEx, cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnConvolutionBackwardData};
constexpr Direction<cudnnConvolutionBwdFilterAlgoPerf_t, Image, Image, Filter> kForWeight{
    "cudnnConvolutionBackwardFilter", cudnnGetConvolutionBackwardFilterAlgorithm_v7,
    cudnnFindConvolutionBackwardFilterAlgorithmEx, cudnnGetConvolutionBackwardFilterWorkspaceSize,
    cudnnConvolutionBackwardFilter};

template <class Described>
struct Operand {
  Described descriptor;
  const View& view;
};

std::optional<DeviceMemory> try_to_allocate(Device device, size_t bytes) {
  try {
    return bytes ? DeviceMemory(device, bytes) : DeviceMemory();
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  }
}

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
cudnnMathType_t math_for(ScalarType dtype, const Settings& settings) {
  if (isReducedFloatingType(dtype)) return CUDNN_TENSOR_OP_MATH;
  return dtype == kFloat && !settings.tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

template <class Rating, class First, class Second, class Result>
bool run(const Direction<Rating, First, Second, Result>& calls, const LibraryHandle<Cudnn>& handle, Plan& plan,
         const Settings& settings, Operand<First> first, Operand<Second> second, Operand<Result> result) {
  const Device device = result.view.device();
  const ScalarType dtype = result.view.dtype();
  const cudnnMathType_t wanted = math_for(dtype, settings);
  Rating ratings[kMaxCandidates];
  int count = 0;

  const auto usable_ratings = [&] {
    std::vector<Candidate> usable;
    for (const Rating& rating : ArrayRef(ratings, count)) {
      if (rating.status != CUDNN_STATUS_SUCCESS || rating.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) continue;
      if (!sums_directly(rating.algo)) continue;
      if (settings.repeatable && rating.determinism != CUDNN_DETERMINISTIC) continue;
      Candidate candidate{rating.algo, wanted == CUDNN_FMA_MATH ? wanted : rating.mathType, 0};
      plan.set_math(candidate.math);
      if (Cudnn::supports(calls.workspace(handle, first.descriptor, second.descriptor, plan.steps, result.descriptor,
                                          rating.algo, &candidate.workspace),
                          calls.name))
        usable.push_back(candidate);
    }
    plan.set_math(wanted);
    return usable;
  };

  if (!plan.candidates) {
    plan.set_math(wanted);
    if (!Cudnn::supports(calls.guess(handle, first.descriptor, second.descriptor, plan.steps, result.descriptor,
                                     kMaxCandidates, &count, ratings),
                         calls.name))
      count = 0;
    plan.candidates = usable_ratings();

    size_t bytes = 0;
    for (const Candidate& candidate : *plan.candidates)
      if (candidate.workspace <= kLargestTrialWorkspace) bytes = std::max(bytes, candidate.workspace);
    const auto workspace = settings.timed && count > 1 ? try_to_allocate(device, bytes) : std::nullopt;
    if (workspace && Cudnn::supports(calls.time(handle, first.descriptor, first.view.data, second.descriptor,
                                                second.view.data, plan.steps, result.descriptor, result.view.data,
                                                kMaxCandidates, &count, ratings, workspace->as(), bytes),
                                     calls.name))
      plan.candidates = usable_ratings();
  }

  const Factor one(1, dtype), zero(0, dtype);
  for (std::vector<Candidate>& candidates = *plan.candidates; !candidates.empty();
       candidates.erase(candidates.begin())) {
    const Candidate& best = candidates.front();
    // Memory may be short only for now, so the last candidate throws rather than leave the shape to the slow kernel.
    const auto workspace =
        candidates.size() > 1 ? try_to_allocate(device, best.workspace) : DeviceMemory(device, best.workspace);
    if (!workspace) continue;
    plan.set_math(best.math);
    if (!Cudnn::supports(calls.run(handle, one.address(), first.descriptor, first.view.data, second.descriptor,
                                   second.view.data, plan.steps, static_cast<decltype(Rating::algo)>(best.algorithm),
                                   best.workspace ? workspace->as() : nullptr, best.workspace, zero.address(),
                                   result.descriptor, result.view.data),
                         calls.name))
      continue;
    handle.launched();
    return true;
  }
  logging::warn_once("cuDNN has no algorithm that gives this {}, so a much slower kernel does.", *result.view.geometry);
  return false;
}

// The caller holds the device's handle, which guards its plans too.
Plan& plan_for(const Convolution& convolution, const Settings& settings) {
  static auto* const plans = new std::map<std::vector<int64_t>, Plan>[kMaxDevices];
  const auto& [stride, padding, dilation, groups] = convolution.steps;
  std::vector<int64_t> key{convolution.unknown,
                           static_cast<int64_t>(convolution.input.dtype()),
                           groups,
                           settings.channels_last,
                           settings.repeatable,
                           settings.timed,
                           settings.tf32};
  for (const IntArrayRef numbers : {convolution.input.sizes(), convolution.weight.sizes(), IntArrayRef(stride),
                                    IntArrayRef(padding), IntArrayRef(dilation)})
    key.insert(key.end(), numbers.begin(), numbers.end());
  auto& known = plans[convolution.input.device().index()];
  if (known.size() > kMaxPlans) known.clear();
  return known.try_emplace(std::move(key), convolution, settings).first->second;
}

}  // namespace

bool run_cudnn_plan(const Convolution& convolution, bool channels_last) {
  const Settings settings{channels_last};
  const LibraryHandle<Cudnn> handle(convolution.input.device());
  Plan& plan = plan_for(convolution, settings);
  const Operand<Image> input{plan.input, convolution.input}, output{plan.output, convolution.output};
  const Operand<Filter> weight{plan.weight, convolution.weight};
  if (convolution.unknown == Convolution::kOutput)
    return run(kForOutput, handle, plan, settings, input, weight, output);
  if (convolution.unknown == Convolution::kInput) return run(kForInput, handle, plan, settings, weight, output, input);
  return run(kForWeight, handle, plan, settings, input, output, weight);
}

}  // namespace pullback::kernels::gpu
