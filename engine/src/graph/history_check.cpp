#include "graph/history_check.h"

#include <string_view>

#include "debug/op_facts.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"
#include "pullback/engine/internal/mistakes.h"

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

// Its first edge passes the gradient on. The others lead to the function's arguments, whose derivatives lack a term.
class LacksTerm final : public Node {
 public:
  explicit LacksTerm(CallSite intermediate) : Node("LacksTerm", Kind::Formula), intermediate_(intermediate) {}

  void apply(const Invocation& call) override {
    call.results[0] = call.grads[0];
    if (std::none_of(call.wanted + 1, call.wanted + num_outputs(), std::identity())) return;
    const std::string problem = message(
        "uses a value that forward computed from its arguments, starting with {} ({}), and kept. That value has no "
        "history, so a derivative of this gradient lacks a term. Save the arguments and compute it again in backward, "
        "or return it from forward too.",
        intermediate_.op, intermediate_);
    if (modes.checks) fail_in_backward_of(*this, problem);
    mistakes::warn(mistakes::Mistake::SavedIntermediate, "its backward " + problem);
  }

 private:
  CallSite intermediate_;
};

// Gives `result` a node whose edges are `first`, and then those of the function.
template <class NodeType, class... Arguments>
void interpose(Tensor& result, ArrayRef<Edge> first, const Node& function, Arguments... arguments) {
  const auto node = NodeBuilder::make<NodeType>(first.size() + function.num_outputs(), 0, arguments...);
  size_t index = 0;
  for (const ArrayRef<Edge> edges : {first, function.next_edges()})
    for (const Edge& edge : edges) NodeBuilder::connect(*node, index++, edge);
  NodeBuilder::finish(*node, result.geometry());
  result = alias_of(result);
  replace_history(impl_of(result), {node, 0});
}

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
  if (!result.defined() || !is_differentiable(result) || node_of(result)) return false;
  const bool is_zero = !took_pointer_ && debug::OpFacts(result.storage().last_write().op).has(OpNotes::kZeros);
  return read_past_history_ || (!incoming_.empty() && !is_zero);
}

void HistoryCheck::guard(std::span<Tensor> results) const {
  if (!creates_graph_) return;
  for (Tensor& result : results) {
    if (has_lost_history(result))
      interpose<NotDifferentiable>(result, incoming_, function_);
    else if (const std::optional<CallSite> intermediate = watch::intermediate_in(result, modes.function_call))
      if (mistakes::is_checked(mistakes::Mistake::SavedIntermediate))
        interpose<LacksTerm>(result, {edge_of(result)}, function_, *intermediate);
  }
}

}  // namespace pullback::autograd
