#pragma once

#include <vector>

#include "pullback/engine/node.h"

namespace pullback::debug {

/// What anomaly mode knows of a node, beside the stack that its site names. Most nodes have none.
struct NodeRecord final : Annotation {
  enum class Nan : uint8_t { None, Carried, Made };

  /// The calls of `grad` or `backward` that made the node, and its maker, and so on.
  std::vector<CallSite> differentiations;
  /// In the forward op's result.
  Nan nan = Nan::None;
};

inline const NodeRecord* record_of(const autograd::Node& node) { return static_cast<NodeRecord*>(node.annotation()); }

/// Whether the latest AnomalyError of a backward pass came from this node.
bool met_latest_anomaly(const autograd::Node& node);

}  // namespace pullback::debug
