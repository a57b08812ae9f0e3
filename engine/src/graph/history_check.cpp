#include "graph/history_check.h"

#include <string_view>

#include "debug/op_facts.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"

namespace pullback::autograd {
namespace {

class NotDifferentiable final : public Node {
 public:
  NotDifferentiable() : Node("NotDifferentiable", Kind::Formula) {}

  void apply(const Invocation&) override {
    fail_in_backward_of(*this,
                        "returned a gradient without history, so a derivative of that gradient would lack a term. "
                        "Write the backward with differentiable ops, or as a Function of its own.");
  }
};

}  // namespace

PULLBACK_THREAD_LOCAL HistoryCheck* HistoryCheck::running_ = nullptr;

HistoryCheck::HistoryCheck(const Node& function, TensorList grads) : function_(function) {
  if (!creates_graph_) return;
  for (const Tensor& grad : grads)
    if (node_of(grad)) incoming_.push_back(edge_of(grad));
}

void HistoryCheck::note(const Tensor& tensor) {
  // An op that reads memory records its own history.
  if (caller.site.op && caller.site.op != std::string_view("accessor")) return;
  took_pointer_ = true;
  read_past_history_ |= node_of(tensor) != nullptr;
}

// A backward is linear in its incoming gradients, so only zeros may ignore their history. Where they have none, a
// result such as `grad * (x > 0)` is a true constant.
bool HistoryCheck::has_lost_history(const Tensor& result) const {
  if (!result.defined() || !result.is_floating_point() || node_of(result)) return false;
  const bool is_zero = !took_pointer_ && debug::OpFacts(result.storage().last_write().op).has(OpNotes::kZeros);
  return read_past_history_ || (!incoming_.empty() && !is_zero);
}

void HistoryCheck::guard(std::span<Tensor> results) const {
  if (!creates_graph_) return;
  for (Tensor& result : results) {
    if (!has_lost_history(result)) continue;
    const auto node = NodeBuilder::make<NotDifferentiable>(incoming_.size() + function_.num_outputs(), 0);
    size_t index = 0;
    for (const ArrayRef<Edge> edges : {ArrayRef<Edge>(incoming_), function_.next_edges()})
      for (const Edge& edge : edges) NodeBuilder::connect(*node, index++, edge);
    NodeBuilder::finish(*node, result.geometry());
    result = alias_of(result);
    replace_history(impl_of(result), {node, 0});
  }
}

}  // namespace pullback::autograd
