// A training step's batch norm of 16-bit, channels-last images, by cuDNN's graph interface.

#include <algorithm>
#include <climits>
#include <cmath>
#include <initializer_list>

#include "cuda/common/cudnn_handle.h"
#include "cuda/common/cudnn_plan.h"
#include "cuda/common/grid.h"
#include "cuda/common/trial.h"
#include "cuda/nn/cudnn_layers.h"

namespace pullback::kernels::gpu {
namespace {

// cuDNN rounds each mean to float32. That is harmless in 16 bits, but loses the last digits of float32 data whose mean
// dwarfs its deviations, which our own kernel keeps.
bool suits_batch_norm(Normalization how, const View& in, std::initializer_list<View> others) {
  constexpr int64_t kChannelsPerLoad = Graph::Operand::kAlignment / 2;
  if (how.kind != Normalization::Batch || how.frozen || !is_on_trial(Trial::kBatchNorm)) return false;
  if (!isReducedFloatingType(in.dtype()) || !Cudnn::takes(in) || cuda::limits_of(in.device()).capability < 80)
    return false;
  return in.stride(1) == 1 && in.size(1) % kChannelsPerLoad == 0 && in.numel() <= INT_MAX && !std::isnan(how.eps) &&
         is_aligned_for_cudnn(in) &&
         std::all_of(others.begin(), others.end(), [](const View& view) { return view && is_aligned_for_cudnn(view); });
}

/// The 16-bit operands have the sizes of `in`, and the others a number for each channel.
bool run_batch_norm(Graph::Operation operation, Normalization how, const View& in, ArrayRef<View> views) {
  const int64_t samples = in.size(0), channels = in.size(1), width = in.dim() > 2 ? in.sizes().back() : 1;
  const Dims images{samples, channels, in.numel() / (samples * channels * width), width}, row{1, channels, 1, 1};
  Graph graph = graph_of(operation);
  graph.constant = static_cast<float>(how.eps);
  for (const View& view : views)
    graph.operands.push_back(
        packed_operand(view.dtype() == kFloat ? row : images, view.dtype(), /*channels_last=*/true));
  return run_cudnn(graph_engines, graph, views, "pullback's own batch norm");
}

/// cuDNN has left inverse deviations in the place of the variances.
__global__ void __launch_bounds__(kBlock) complete_statistics(float* statistics, int64_t channels, float eps) {
  for (int64_t i = grid_index(); i < channels; i += grid_size()) {
    const double deviation = 1.0 / statistics[channels + i];
    const auto variance = static_cast<float>(deviation * deviation - eps);
    statistics[channels + i] = variance < 0 ? 0 : variance;
    statistics[2 * channels + i] = 0;
  }
}

__global__ void __launch_bounds__(kBlock)
    invert_deviations(float* inverses, const float* variances, int64_t channels, float eps) {
  for (int64_t i = grid_index(); i < channels; i += grid_size()) inverses[i] = 1 / std::sqrt(variances[i] + eps);
}

View statistics_row(const View& statistics, int64_t row) {
  return statistics.restrided(statistics.size(1), 1, row * statistics.size(1));
}

}  // namespace

bool cudnn_batch_norm(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                      const View& bias) {
  if (!suits_batch_norm(how, in, {out, statistics, weight, bias})) return false;
  if (!run_batch_norm(Graph::kBatchNorm, how, in,
                      {in, weight, bias, out, statistics_row(statistics, 0), statistics_row(statistics, 1)}))
    return false;
  launch_grid(in.device(), complete_statistics, grid_for(in.device(), in.size(1)), statistics.as<float>(), in.size(1),
              static_cast<float>(how.eps));
  return true;
}

bool cudnn_batch_norm_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                               const View& grad, const View& statistics, const View& in, const View& weight) {
  if (!suits_batch_norm(how, in, {in_grad, weight_grad, bias_grad, grad, statistics, weight})) return false;
  const Temporary inverses(in.size(1), kFloat, in.device());
  launch_grid(in.device(), invert_deviations, grid_for(in.device(), in.size(1)), inverses.as<float>(),
              statistics_row(statistics, 1).as<float>(), in.size(1), static_cast<float>(how.eps));
  return run_batch_norm(Graph::kBatchNormBackward, how, in,
                        {grad, in, weight, statistics_row(statistics, 0), inverses, in_grad, weight_grad, bias_grad});
}

}  // namespace pullback::kernels::gpu
