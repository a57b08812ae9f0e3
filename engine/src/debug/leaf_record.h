#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "debug/mistakes.h"
#include "tensor/tensor_impl.h"

namespace pullback::debug {

class Trend;

/// The node at which a gradient became zero, or next to it.
struct Vanishing {
  Place place;
  double before, after;  ///< The largest magnitudes. `before` is zero if the gradients that met there cancelled.
};

/// The units of one ReLU.
struct UnitRecord {
  std::vector<bool> dead;  ///< In every batch since `dead_since`. Empty while enough are alive.
  int64_t steps = 0, dead_since = 0, next_look = 0;
  uint32_t weight_version = 0;
};

/// What anomaly mode knows of a leaf. Its GradState's mutex guards it.
struct LeafRecord {
  /// The mode of its module at the latest call.
  std::optional<bool> trains;
  /// If it is part of a module that is registered in no other: a call of that one, with its class for the op.
  std::optional<Place> unregistered;
  bool is_part_of_network = false, is_judged = false;
  /// If the latest backward came through a network that was wholly in eval mode: a layer to which that matters.
  CallSite idle_layer;

  /// Of the latest gradient that arrived.
  double largest = 0;
  std::optional<Vanishing> vanishing;

  /// For the ReLU that follows it.
  UnitRecord units;
  /// Its optimizer's.
  std::shared_ptr<Trend> trend;
};

/// Calls `visit(leaf, state)` under the mutex, if the node is that of a leaf which still lives.
template <class Visitor>
void with_leaf(autograd::Node& node, Visitor visit) {
  const Tensor leaf = node.kind() == autograd::Node::Kind::Accumulator ? autograd::leaf_of(node) : Tensor();
  if (!leaf.defined()) return;
  GradState& state = *impl_of(leaf).grad_state;
  const std::lock_guard lock(state.mutex);
  visit(leaf, state);
}

}  // namespace pullback::debug
