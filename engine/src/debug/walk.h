#pragma once

#include <algorithm>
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

/// Whether the memory is a leaf's that requires grad, or that did before it was frozen. No graph is what keeps that.
inline bool holds_parameter(Storage& storage) {
  std::vector<Tensor> users;
  storage.for_each_user([&](Counted& user) {
    auto& tensor = static_cast<TensorImpl&>(user);
    users.emplace_back();
    if (tensor.try_add_owner()) users.back() = Tensor(Ref<detail::TensorHead>::adopt(&tensor));
  });
  return std::any_of(users.begin(), users.end(), [](const Tensor& user) {
    return user.defined() && impl_of(user).grad_state && impl_of(user).grad_state->accumulator;
  });
}

}  // namespace pullback::debug
