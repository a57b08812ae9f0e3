#include <algorithm>
#include <ostream>

#include "debug/elements.h"
#include "debug/leaf_record.h"
#include "debug/lineage.h"
#include "debug/op_facts.h"
#include "debug/report.h"
#include "debug/settings.h"
#include "debug/walk.h"
#include "debug/watch.h"
#include "graph/gradients.h"
#include "graph/thread_modes.h"

namespace pullback {
namespace {

using autograd::Node;
using debug::Cut;
using debug::title_of;
using Cause = GradExplanation::Cause;

constexpr const char* kHowToTrace =
    "To find where a history was cut, run with PULLBACK_ANOMALY=1 or under DetectAnomalyGuard.";

std::string story_of(const Cut& cut) {
  const std::string title = title_of(cut.site);
  switch (cut.cause) {
    case Cause::NoGrad:
      return title + " ran under NoGradGuard or InferenceMode, and recorded nothing. End the guard's scope before it.";
    case Cause::IntegerResult:
      return title +
             " gives integers or bools, which have no gradient. Use a smooth stand-in, such as softmax or sigmoid.";
    case Cause::NoCreateGraph:
      return title + " computed a gradient without recording how. To differentiate it, pass create_graph = true there.";
    default:
      return message("{} returns the values alone. Leave it out if the gradient should pass.", title);
  }
}

// Masks and indices are usually meant to have no gradient, so the other causes come first.
GradExplanation blame(std::vector<Cut> cuts, const char* opening) {
  std::stable_partition(cuts.begin(), cuts.end(), [](const Cut& cut) { return cut.cause != Cause::IntegerResult; });
  std::string text = opening + story_of(cuts[0]);
  const auto other = std::find_if(cuts.begin() + 1, cuts.end(), [&](const Cut& cut) {
    return cut.cause != Cause::NoGrad || cuts[0].cause != Cause::NoGrad;
  });
  if (other != cuts.end()) text += message(" It was cut by {} too.", title_of(other->site));
  return {cuts[0].cause, cuts[0].site, text};
}

std::vector<Cut> cuts_of(TensorList tensors) {
  std::vector<Cut> cuts;
  for (const Tensor& tensor : tensors)
    if (const debug::Lineage* lineage = debug::lineage_of(impl_of(tensor)))
      cuts.insert(cuts.end(), lineage->cuts.begin(), lineage->cuts.end());
  return cuts;
}

// For a tensor that does not require grad.
GradExplanation why_off(const Tensor& tensor) {
  if (std::vector<Cut> cuts = cuts_of(tensor); !cuts.empty()) return blame(std::move(cuts), "Its history was cut: ");
  const Storage& storage = tensor.storage();
  const CallSite maker = storage.version() == 0 ? storage.last_write() : CallSite{};
  const std::string source = maker.op ? message(", from {},", title_of(maker)) : "";
  if (!is_differentiable(tensor))
    return {Cause::IntegerResult, maker,
            message("A tensor of {}{} can have no gradient.", tensor.scalar_type(), source)};
  return {Cause::RequiresGradOff, maker,
          message("The tensor{} does not require grad. Call requires_grad_() on it before forward.", source)};
}

// A cut hides an inner tensor if it came later, and hides all of that tensor's leaves.
GradExplanation why_unreached(TensorList outputs, const Tensor& tensor) {
  std::vector<Cut> cuts = cuts_of(outputs);
  std::erase_if(cuts, [&](const Cut& cut) { return cut.sequence_nr < node_of(tensor)->sequence_nr(); });
  for (Node* node : debug::nodes_behind(tensor)) {
    const Tensor leaf = node->kind() == Node::Kind::Accumulator ? autograd::leaf_of(*node) : Tensor();
    if (!leaf.defined()) continue;
    std::erase_if(cuts, [&](const Cut& cut) { return !cut.hidden->may_hold(impl_of(leaf).grad_state->sink.get()); });
  }
  const auto is_vague = [](const Cut& cut) { return cut.hidden->unknown; };
  if (!std::all_of(cuts.begin(), cuts.end(), is_vague)) std::erase_if(cuts, is_vague);
  if (!cuts.empty()) {
    const bool certain = !is_vague(cuts[0]) && tensor.is_leaf();
    return blame(std::move(cuts), certain ? "The way to it was cut: " : "The way to it may have been cut: ");
  }
  const bool watched = debug::checks(debug::kStacks) || debug::lineage_of(impl_of(outputs[0]));
  return {Cause::Unused, node_of(tensor)->site(),
          message("The tensor, from {}, is unused: no recorded op leads from it to the result.{}{}",
                  title_of(node_of(tensor)->site()), watched ? "" : " ", watched ? "" : kHowToTrace)};
}

// The nearest to `target` among the nodes that have a way to it and that `matches` accepts.
const Node* nearest_before(const Node& target, std::vector<Node*> nodes, FunctionRef<bool(const Node&)> matches) {
  std::sort(nodes.begin(), nodes.end(),
            [](const Node* a, const Node* b) { return a->sequence_nr() < b->sequence_nr(); });
  std::unordered_set<const Node*> on_the_way{&target};
  for (const Node* node : nodes)
    for (const autograd::Edge& edge : node->next_edges()) {
      if (!on_the_way.contains(edge.function.get())) continue;
      if (matches(*node)) return node;
      on_the_way.insert(node);
    }
  return nullptr;
}

GradExplanation where_it_vanished(const debug::Vanishing& at) {
  const std::string title = title_of(at.place.site, at.place.module.get());
  const char* remedy = debug::OpFacts(at.place.site.op).notes().vanishing;
  if (at.before == 0)
    return {Cause::Vanished, at.place.site,
            message("Its gradient is zero: the gradients that reach the result of {} cancel.", title)};
  return {Cause::Vanished, at.place.site,
          message("Its gradient {}: one of up to {:.3g} reached {}, whose backward returned {}. {}",
                  at.after == 0 ? "is zero" : "has all but vanished", at.before, title,
                  at.after == 0 ? "zeros" : message("at most {:.3g}", at.after),
                  remedy ? remedy
                         : "The op's slope is zero there: look for an operand that is all zeros, or a loss that is at "
                           "its minimum.")};
}

// Without anomaly mode, the kinds of op on the way are all that is known.
GradExplanation guess_where_it_vanished(const Tensor& tensor, const std::vector<Node*>& graph) {
  const auto is_flat = [](const Node& node) { return debug::OpFacts(node.site().op).has(OpNotes::kFlat); };
  const auto may_be_flat = [](const Node& node) { return debug::OpFacts(node.site().op).notes().vanishing != nullptr; };
  const Node* suspect = nearest_before(*node_of(tensor), graph, is_flat);
  if (!suspect) suspect = nearest_before(*node_of(tensor), graph, may_be_flat);
  constexpr const char* kHowToTell = "run backward with PULLBACK_ANOMALY=1 or under DetectAnomalyGuard.";
  if (!suspect)
    return {Cause::Vanished, {}, message("Its gradient is zero. To find where it vanished, {}", kHowToTell)};
  const std::string title = title_of(suspect->site(), suspect->module());
  return {Cause::Vanished, suspect->site(),
          is_flat(*suspect)
              ? message("Its gradient is zero, and {} is on the way. {}", title,
                        debug::OpFacts(suspect->site().op).notes().vanishing)
              : message("Its gradient is zero, and may have vanished at {}. To be sure, {}", title, kHowToTell)};
}

// For a tensor whose grad() is defined.
GradExplanation from_values(const Tensor& tensor, const GradState& state, const std::vector<Node*>& graph) {
  const double largest = is_differentiable(state.grad) && state.grad.numel() > 0
                             ? debug::largest_magnitude(raw(sparse::stored_values(state.grad)))
                             : 1;
  if (const CallSite clearing = sparse::stored_values(state.grad).storage().last_write();
      largest == 0 && debug::was_zeroed(state))
    return {Cause::Cleared, clearing,
            message("The backward at {} gave it a gradient, which {} has since filled with zeros.",
                    CallSite{nullptr, state.filled_by}, title_of(clearing))};
  // Its gradient may hold more than the latest backward gave.
  const debug::LeafRecord* record = state.loop.record.get();
  if (record && record->vanishing && largest <= 4 * record->largest) return where_it_vanished(*record->vanishing);
  if (largest != 0 || !state.filled_by || !node_of(tensor)) return {Cause::None, {}, "It has a gradient."};
  if (record && record->largest > 0)
    return {Cause::Vanished,
            {},
            message("Its gradient is zero, although terms of up to {:.3g} reached it: they cancel.", record->largest)};
  return guess_where_it_vanished(tensor, graph);
}

// For a tensor whose grad() backward would fill. `graph` is the loss's, if there is one.
GradExplanation from_events(const Tensor& tensor, const std::vector<Node*>& graph) {
  const GradState& state = impl_of(tensor).ensure_grad_state();
  if (state.grad.defined()) return from_values(tensor, state, graph);
  if (const CallSite backward{"backward", state.starved_by}; backward.address) {
    const Node* function =
        nearest_before(*node_of(tensor), graph, [](const Node& node) { return node.kind() == Node::Kind::Function; });
    return {Cause::FunctionReturnedNothing, function ? function->site() : backward,
            message("The backward at {} reached it with no gradient: {} returned an undefined tensor. Return the "
                    "gradient for that argument.",
                    backward, function ? "the backward of " + title_of(function->site()) : "a Function on the way")};
  }
  if (const CallSite clearing{"zero_grad", state.changed_by}; state.filled_by)
    return {
        Cause::Cleared, clearing,
        message("The backward at {} gave it a gradient, which zero_grad or an assignment cleared at {}. No backward "
                "has reached it since.",
                CallSite{nullptr, state.filled_by}, clearing)};
  return {Cause::BackwardNotRun,
          {},
          graph.empty() ? "No backward has reached it: either none has run, or the loss does not depend on it. "
                          "explain_grad(loss, tensor) tells which."
                        : "The loss depends on it, but backward has not run yet. Call loss.backward(); "
                          "autograd::grad leaves grad() alone."};
}

GradExplanation explain(const Tensor* loss, const Tensor& tensor) {
  const GradState* state = impl_of(tensor).grad_state.get();
  const bool has_gradient = state && state->grad.defined();
  if (has_gradient && !loss) return from_events(tensor, {});
  const Node* node = node_of(tensor);
  if (!node) return why_off(tensor);
  if (!tensor.is_leaf() && !tensor.retains_grad())
    return {Cause::NotALeaf, node->site(),
            message("It is the result of {}, not a leaf, so backward does not keep its gradient. Call retain_grad() "
                    "on it; for a parameter, call requires_grad_() after the last conversion.",
                    title_of(node->site(), node->module()))};
  if (!loss) return from_events(tensor, {});
  const std::vector<Node*> graph = debug::nodes_behind(*loss);
  if (std::find(graph.begin(), graph.end(), node) != graph.end()) return from_events(tensor, graph);
  GradExplanation explanation = why_unreached(*loss, tensor);
  if (has_gradient) explanation.text.insert(0, "Its gradient is not from this loss. ");
  return explanation;
}

GradExplanation resolved(GradExplanation explanation) {
  explanation.text = resolve_sites(explanation.text);
  return explanation;
}

}  // namespace

GradExplanation explain_grad(const Tensor& loss, const Tensor& tensor) {
  PULLBACK_OP("explain_grad", on_any_device(loss), on_any_device(tensor));
  return resolved(explain(&loss, tensor));
}

GradExplanation explain_grad(const Tensor& tensor) {
  PULLBACK_OP("explain_grad", tensor);
  return resolved(explain(nullptr, tensor));
}

std::ostream& operator<<(std::ostream& stream, const GradExplanation& explanation) {
  return stream << explanation.text;
}

std::string watch::why_no_history(const Tensor& tensor) {
  if (!cuts_of(tensor).empty() || !is_differentiable(tensor)) return why_off(tensor).text;
  if (tensor.is_inference())
    return message("It was made under InferenceMode, at {}, in which ops record nothing.",
                   tensor.storage().last_write());
  if (!modes.grad) return "This thread is under a NoGradGuard or InferenceMode, in which ops record nothing.";
  return debug::checks(debug::kStacks) ? "" : kHowToTrace;
}

std::string watch::why_unused(TensorList outputs, const Tensor& input) { return why_unreached(outputs, input).text; }

}  // namespace pullback
