// Stand-ins for cuDNN's convolutions. Each direction has four algorithms, of which the better ones have a catch.

#include <algorithm>
#include <climits>
#include <cstring>

#include "cudnn_tensors.h"

namespace {

using namespace harness;
using namespace pullback;

enum Unknown { kInput, kWeight, kOutput };

// In the order of the heuristics, though the last is the fastest. Number 5 is by FFT or by Winograd's method in every
// direction.
enum Algorithm { kTransforming = 5, kUnitStrideOnly = 3, kNotRepeatable = 0, kGeneral = 1 };
constexpr Algorithm kAlgorithms[] = {kTransforming, kUnitStrideOnly, kNotRepeatable, kGeneral};

thread_local float last_run_milliseconds = 0;

/// Where the input, the weight and the output are among a graph's operands.
std::array<int, 3> places_in(const Graph& graph) {
  if (graph.operation == Graph::kConvolution) return {0, 1, 2};
  return graph.operation == Graph::kConvolutionForInput ? std::array{2, 1, 0} : std::array{1, 2, 0};
}

struct Problem {
  Problem(const Graph& graph, std::array<int, 3> places)
      : tensors{Described(graph.operands[places[kInput]]), Described(graph.operands[places[kWeight]]),
                Described(graph.operands[places[kOutput]])} {
    const auto& [x, w, y] = tensors;
    axes = x.dims - 2, groups = x.sizes[1] / w.sizes[1];
    compute = x.dtype == kDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    implied_output[0] = x.sizes[0], implied_output[1] = w.sizes[0];
    for (int axis = 0; axis < axes; ++axis) {
      padding[axis] = static_cast<int>(graph.padding[axis]), stride[axis] = static_cast<int>(graph.stride[axis]);
      dilation[axis] = static_cast<int>(graph.dilation[axis]);
      const int reach = (w.sizes[2 + axis] - 1) * dilation[axis] + 1;
      implied_output[2 + axis] = (x.sizes[2 + axis] + 2 * padding[axis] - reach) / stride[axis] + 1;
    }
  }

  Problem(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t steps,
          cudnnTensorDescriptor_t y)
      : tensors{Described(x), Described(w), Described(y)} {
    // The real library checks the descriptors against each other here.
    status = cudnnGetConvolutionNdForwardOutputDim(steps, x, w, tensors[kInput].dims, implied_output.data());
    cudnnGetConvolutionNdDescriptor(steps, 3, &axes, padding.data(), stride.data(), dilation.data(), &mode, &compute);
    if (axes == 2) stride[2] = dilation[2] = 1;
    cudnnGetConvolutionGroupCount(steps, &groups);
    cudnnGetConvolutionMathType(steps, &math);
  }

  cudnnStatus_t check(cudnnHandle_t handle) const {
    HARNESS_REQUIRE(is_usable(handle), CUDNN_STATUS_BAD_PARAM);
    return check();
  }

  cudnnStatus_t check() const {
    const auto& [x, w, y] = tensors;
    HARNESS_REQUIRE(status == CUDNN_STATUS_SUCCESS, CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(x.dims == axes + 2 && w.dims == x.dims && y.dims == x.dims && axes >= 2, CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(x.dtype == w.dtype && x.dtype == y.dtype && y.sizes == implied_output, CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(x.sizes[1] == w.sizes[1] * groups && w.sizes[0] % groups == 0, CUDNN_STATUS_BAD_PARAM);
    // These are refused as bad rather than unsupported, so that a caller's fallback cannot hide them.
    HARNESS_REQUIRE(compute == (x.dtype == kDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT), CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(x.dtype != kBFloat16 || has_ampere(), CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(all_packed(false) || (all_packed(true) && x.dtype != kDouble), CUDNN_STATUS_BAD_PARAM);
    HARNESS_REQUIRE(mode == CUDNN_CROSS_CORRELATION, CUDNN_STATUS_BAD_PARAM);
    double padded = static_cast<double>(x.sizes[0]) * x.sizes[1];
    for (int axis = 0; axis < axes; ++axis) padded *= x.sizes[2 + axis] + 2.0 * padding[axis];
    HARNESS_REQUIRE(padded <= INT_MAX, CUDNN_STATUS_BAD_PARAM);
    return CUDNN_STATUS_SUCCESS;
  }

  bool all_packed(bool channels_last) const {
    return std::all_of(tensors.begin(), tensors.end(), [&](const Described& t) { return t.is_packed(channels_last); });
  }
  bool has(int algorithm) const {
    return algorithm == kUnitStrideOnly
               ? stride == std::array{1, 1, 1}
               : algorithm == kTransforming || algorithm == kNotRepeatable || algorithm == kGeneral;
  }
  size_t workspace_for(int algorithm) const {
    return algorithm == kGeneral ? 0 : 100 + tensors[kWeight].numel() + mishaps.extra_workspace;
  }

  /// Pairs of an input's and an output's place within a channel, for one tap.
  std::vector<std::pair<int64_t, int64_t>> links_of(int64_t tap) const {
    const auto& [x, w, y] = tensors;
    std::vector<std::pair<int64_t, int64_t>> links;
    for (int64_t target = 0; target < y.places(); ++target) {
      int64_t source = 0, scale = 1, target_rest = target, tap_rest = tap;
      bool inside = true;
      for (int axis = 2; axis >= 0; --axis) {
        const int dim = 2 + axis;
        const int64_t at =
            target_rest % y.sizes[dim] * stride[axis] + tap_rest % w.sizes[dim] * dilation[axis] - padding[axis];
        inside = inside && at >= 0 && at < x.sizes[dim];
        source += at * scale, scale *= x.sizes[dim], target_rest /= y.sizes[dim], tap_rest /= w.sizes[dim];
      }
      if (inside) links.emplace_back(source, target);
    }
    return links;
  }

  void solve(Unknown unknown, const std::array<const void*, 3>& data, Blend blend, bool tf32) const {
    const auto& [x, w, y] = tensors;
    std::vector<double> values[3];
    for (const Unknown role : {kInput, kWeight, kOutput}) {
      values[role] = role == unknown ? std::vector<double>(tensors[role].numel()) : tensors[role].read(data[role]);
      if (tf32) std::transform(values[role].begin(), values[role].end(), values[role].begin(), as_tf32);
    }
    const int64_t ins = w.sizes[1], outs = w.sizes[0];
    for (int64_t tap = 0; tap < w.places(); ++tap) {
      const auto links = links_of(tap);
      for (int64_t i = 0; i < x.sizes[0] * outs * ins; ++i) {
        const int64_t in = i % ins, out = i / ins % outs, sample = i / ins / outs, group = out / (outs / groups);
        double* input = &values[kInput][(sample * x.sizes[1] + group * ins + in) * x.places()];
        double* output = &values[kOutput][(sample * outs + out) * y.places()];
        double& weight = values[kWeight][(out * ins + in) * w.places() + tap];
        for (const auto& [source, target] : links) {
          if (unknown == kOutput) output[target] += input[source] * weight;
          if (unknown == kInput) input[source] += output[target] * weight;
          if (unknown == kWeight) weight += input[source] * output[target];
        }
      }
    }
    tensors[unknown].write(const_cast<void*>(data[unknown]), values[unknown], blend);
  }

  std::array<Described, 3> tensors;
  std::array<int, 5> implied_output = {1, 1, 1, 1, 1};
  std::array<int, 3> padding = {}, stride = {1, 1, 1}, dilation = {1, 1, 1};
  int axes = 0, groups = 0;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  cudnnDataType_t compute{};
  cudnnMathType_t math{};
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
};

template <class Rating>
cudnnStatus_t rate(cudnnHandle_t handle, const Problem& problem, int room, int* count, Rating* ratings) {
  if (const cudnnStatus_t status = problem.check(handle)) return status;
  HARNESS_REQUIRE(room > 0 && count && ratings, CUDNN_STATUS_BAD_PARAM);
  count_call("heuristics");
  *count = std::min(room, 4);
  for (int i = 0; i < *count; ++i) {
    const Algorithm algorithm = kAlgorithms[i];
    Rating& rating = ratings[i] = {};
    rating.algo = static_cast<decltype(rating.algo)>(algorithm);
    rating.status = problem.has(algorithm) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
    rating.memory = problem.workspace_for(algorithm);
    rating.determinism = algorithm == kNotRepeatable ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
    // Like the real ones, they propose tensor cores whatever the descriptor says.
    rating.mathType = problem.tensors[kInput].dtype == kDouble ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure(cudnnHandle_t handle, const Problem& problem, int algorithm, size_t* bytes) {
  if (const cudnnStatus_t status = problem.check(handle)) return status;
  if (mishaps.workspace_queries > 0) return --mishaps.workspace_queries, mishaps.status;
  *bytes = problem.workspace_for(algorithm);
  return problem.has(algorithm) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t run(cudnnHandle_t handle, const Problem& problem, Unknown unknown, std::array<const void*, 3> data,
                  int algorithm, void* workspace, size_t bytes, const void* alpha, const void* beta) {
  size_t needed = 0;
  if (const cudnnStatus_t status = measure(handle, problem, algorithm, &needed)) return status;
  HARNESS_REQUIRE(bytes >= needed && (needed == 0 || on_device(workspace, bytes)), CUDNN_STATUS_BAD_PARAM);
  HARNESS_REQUIRE(is_aligned(workspace, 16), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  for (const Unknown role : {kInput, kWeight, kOutput})
    HARNESS_REQUIRE(problem.tensors[role].holds(data[role]) && is_aligned(data[role], 16), CUDNN_STATUS_BAD_PARAM);
  if (mishaps.executions > 0) return --mishaps.executions, mishaps.status;

  const ScalarType dtype = problem.tensors[kInput].dtype;
  last_run_milliseconds = algorithm == kGeneral ? 1 : 2;
  count_call(algorithm == kNotRepeatable ? "unrepeatable convolution" : "repeatable convolution");
  if (algorithm == kTransforming) count_call("transforming convolution");
  count_call(dtype_name(dtype));
  const bool tf32 = dtype == kFloat && problem.math != CUDNN_FMA_MATH && has_ampere();
  enqueue(handle->stream, [=, extra = mishaps.extra_workspace, blend = Blend(alpha, beta, dtype)] {
    if (needed) std::memset(workspace, 0xff, needed - std::min(needed, extra));
    problem.solve(unknown, data, blend, tf32);
  });
  return CUDNN_STATUS_SUCCESS;
}

using Image = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Steps = cudnnConvolutionDescriptor_t;

}  // namespace

bool harness::is_convolution(const Graph& graph) {
  return Problem(graph, places_in(graph)).check() == CUDNN_STATUS_SUCCESS;
}

void harness::convolve(const Graph& graph, std::span<void* const> data, bool tf32) {
  const std::array<int, 3> places = places_in(graph);
  const Problem problem(graph, places);
  const auto unknown = static_cast<Unknown>(std::find(places.begin(), places.end(), 2) - places.begin());
  problem.solve(unknown, {data[places[kInput]], data[places[kWeight]], data[places[kOutput]]}, {},
                tf32 && problem.tensors[kInput].dtype == kFloat);
}

// Only convolutions are timed.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  HARNESS_REQUIRE(cudaEventQuery(start) == cudaSuccess && cudaEventQuery(end) == cudaSuccess, cudaErrorNotReady);
  count_call("timing");
  return *milliseconds = last_run_milliseconds, cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, Image x, Filter w, Steps steps, Image y,
                                                     int room, int* count, cudnnConvolutionFwdAlgoPerf_t* ratings) {
  return rate(handle, {x, w, steps, y}, room, count, ratings);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, Image x, Filter w, Steps steps, Image y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return measure(handle, {x, w, steps, y}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Image x, const void* x_data, Filter w,
                                      const void* w_data, Steps steps, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t bytes, const void* beta, Image y, void* y_data) {
  return run(handle, {x, w, steps, y}, kOutput, {x_data, w_data, y_data}, algorithm, workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t handle, Filter w, Image y, Steps steps, Image x,
                                                          int room, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* ratings) {
  return rate(handle, {x, w, steps, y}, room, count, ratings);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t handle, Filter w, Image y, Steps steps,
                                                           Image x, cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return measure(handle, {x, w, steps, y}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w, const void* w_data,
                                           Image y, const void* y_data, Steps steps,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t bytes,
                                           const void* beta, Image x, void* x_data) {
  return run(handle, {x, w, steps, y}, kInput, {x_data, w_data, y_data}, algorithm, workspace, bytes, alpha, beta);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t handle, Image x, Image y, Steps steps,
                                                            Filter w, int room, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* ratings) {
  return rate(handle, {x, w, steps, y}, room, count, ratings);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t handle, Image x, Image y, Steps steps,
                                                             Filter w, cudnnConvolutionBwdFilterAlgo_t algorithm,
                                                             size_t* bytes) {
  return measure(handle, {x, w, steps, y}, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Image x, const void* x_data,
                                             Image y, const void* y_data, Steps steps,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, Filter w, void* w_data) {
  return run(handle, {x, w, steps, y}, kWeight, {x_data, w_data, y_data}, algorithm, workspace, bytes, alpha, beta);
}
