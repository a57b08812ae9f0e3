#pragma once

#include <atomic>
#include <vector>

#include "pullback/core/internal/pool.h"
#include "pullback/engine/node.h"

namespace pullback::debug {

/// What anomaly mode knows of a node that was made under it, beside the stack that its site names.
struct NodeRecord final : Annotation, pool::Pooled {
  enum class Nan : uint8_t { None, Carried, Made };

  /// The calls of `grad` or `backward` that made the node, and its maker, and so on.
  std::vector<CallSite> differentiations;
  /// In the forward op's result.
  Nan nan = Nan::None;
  /// Set for a random draw.
  const char* draw_remedy = nullptr;
  /// Set for the result of `GradScaler::scale`.
  double loss_scale = 0;
  /// The largest magnitude among the gradients that reached it in its latest backward; negative before one.
  std::atomic<double> gradient{-1};
};

inline NodeRecord* record_of(const autograd::Node& node) { return static_cast<NodeRecord*>(node.annotation()); }

/// Whether the latest AnomalyError of a backward pass came from this node.
bool met_latest_anomaly(const autograd::Node& node);

}  // namespace pullback::debug
