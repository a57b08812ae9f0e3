#pragma once

#include <unordered_set>
#include <vector>

#include "tensor/tensor_impl.h"

namespace pullback::debug {

/// Every node behind `tensors`, each once, breadth first.
inline std::vector<autograd::Node*> nodes_behind(TensorList tensors) {
  std::vector<autograd::Node*> nodes;
  std::unordered_set<const autograd::Node*> seen;
  const auto visit = [&](autograd::Node* node) {
    if (node && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Tensor& tensor : tensors) visit(node_of(tensor));
  for (size_t next = 0; next < nodes.size(); ++next)
    for (const autograd::Edge& edge : nodes[next]->next_edges()) visit(edge.function.get());
  return nodes;
}

}  // namespace pullback::debug
