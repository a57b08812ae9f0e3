// Attention on tensor cores, by cuDNN's fused kernels.

#include <algorithm>
#include <climits>
#include <cmath>
#include <utility>
#include <vector>

#include "cuda/common/cudnn_handle.h"
#include "cuda/common/cudnn_plan.h"
#include "cuda/common/grid.h"
#include "cuda/common/trial.h"
#include "cuda/nn/cudnn_layers.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels::gpu {
namespace {

constexpr int64_t kHalvesPerLoad = Graph::Operand::kAlignment / 2;

bool suits_fused_attention(const Attention& attention) {
  constexpr int64_t kMaxDepth = 128, kMaxGridSide = 65535;
  const View& query = attention.query;
  if (!is_on_trial(Trial::kAttention) || !isReducedFloatingType(query.dtype()) || !Cudnn::takes(query)) return false;
  // cuDNN's dropout would not give the CPU's draws.
  if (attention.mask || attention.dropout.p > 0 || cuda::limits_of(query.device()).capability < 80) return false;
  // It takes the highest score before scaling, so the scale must keep their order.
  if (const auto scale = static_cast<float>(attention.scale); !std::isnormal(scale) || scale < 0) return false;
  for (const View* view : {&query, &attention.value}) {
    // A single query is a step of decoding, in which each new length of the keys would be compiled anew.
    if (view->size(2) == 1 || view->size(3) % kHalvesPerLoad != 0 || view->size(3) > kMaxDepth) return false;
    if (view->numel() / view->size(3) > INT_MAX / kMaxDepth) return false;
  }
  return std::max(query.size(0), query.size(1)) <= kMaxGridSide;
}

/// Gathers the operands, in the graph's order. A packed copy stands in for one whose rows cuDNN cannot load.
class FusedAttention {
 public:
  FusedAttention(Graph::Operation operation, const Attention& attention) : graph_(graph_of(operation)) {
    graph_.constant = static_cast<float>(attention.scale), graph_.causal = attention.causal;
    read(attention.query), read(attention.key), read(attention.value);
  }

  void add(const View& view) { views_.push_back(view), graph_.operands.push_back(strided_operand(view)); }
  void read(const View& view) {
    if (is_loadable(view)) return add(view);
    add_room_like(view);
    kernels::copy(views_.back(), view);
  }
  /// cuDNN computes every result, so an absent one gets room of the sizes of `like`.
  void write(const View& view, const View& like) {
    if (view && is_loadable(view)) return add(view);
    add_room_like(like);
    if (view) unpacked_.emplace_back(view, views_.back());
  }

  bool run() const {
    if (!run_cudnn(graph_engines, graph_, views_, "attention without tensor cores")) return false;
    for (const auto& [to, from] : unpacked_) kernels::copy(to, from);
    return true;
  }

 private:
  static bool is_loadable(const View& view) {
    for (int dim = 0; dim < 3; ++dim)
      if (view.size(dim) > 1 && (view.stride(dim) < view.size(3) || view.stride(dim) % kHalvesPerLoad != 0))
        return false;
    return view.stride(3) == 1 && is_aligned_for_cudnn(view) && view.geometry->span() <= INT_MAX;
  }
  void add_room_like(const View& view) { add(rooms_.emplace_back(view.sizes(), view.dtype(), view.device())); }

  Graph graph_;
  std::vector<View> views_;
  std::vector<Temporary> rooms_;
  std::vector<std::pair<View, View>> unpacked_;
};

// Our statistics give a weight as `exp(score - peak) * scale`, and cuDNN's as `exp(score - log_sum_exp)`. A head has
// the peaks of its `length` queries, and then their scales.
__global__ void __launch_bounds__(kBlock)
    peaks_from_log_sum_exp(float* statistics, const float* log_sum_exp, int64_t count, int length) {
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    float* const peak = statistics + 2 * i - static_cast<int>(i) % length;
    peak[0] = log_sum_exp[i], peak[length] = 1;
  }
}

__global__ void __launch_bounds__(kBlock)
    log_sum_exp_from_peaks(float* log_sum_exp, const float* statistics, int64_t count, int length) {
  for (int64_t i = grid_index(); i < count; i += grid_size()) {
    const float* const peak = statistics + 2 * i - static_cast<int>(i) % length;
    log_sum_exp[i] = peak[0] - std::log(peak[length]);
  }
}

Temporary room_for_log_sum_exp(const View& out) {
  return {{out.size(0), out.size(1), out.size(2), 1}, kFloat, out.device()};
}

}  // namespace

bool cudnn_attention(const View& out, const View& statistics, const Attention& attention) {
  if (!suits_fused_attention(attention)) return false;
  const Temporary log_sum_exp = room_for_log_sum_exp(out);
  FusedAttention fused(Graph::kAttention, attention);
  fused.write(out, out), fused.add(log_sum_exp);
  if (!fused.run()) return false;
  launch_grid(out.device(), peaks_from_log_sum_exp, grid_for(out.device(), log_sum_exp.numel()), statistics.as<float>(),
              log_sum_exp.as<float>(), log_sum_exp.numel(), static_cast<int>(out.size(2)));
  return true;
}

bool cudnn_attention_backward(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                              const View& out, const View& statistics, const Attention& attention) {
  if (!suits_fused_attention(attention)) return false;
  const Temporary log_sum_exp = room_for_log_sum_exp(out);
  launch_grid(out.device(), log_sum_exp_from_peaks, grid_for(out.device(), log_sum_exp.numel()),
              log_sum_exp.as<float>(), statistics.as<float>(), log_sum_exp.numel(), static_cast<int>(out.size(2)));
  FusedAttention fused(Graph::kAttentionBackward, attention);
  fused.read(out), fused.read(grad), fused.add(log_sum_exp);
  fused.write(query_grad, attention.query), fused.write(key_grad, attention.key),
      fused.write(value_grad, attention.value);
  return fused.run();
}

}  // namespace pullback::kernels::gpu
