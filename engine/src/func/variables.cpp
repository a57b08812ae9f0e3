// The tensors by which a function is differentiated, and those that stand in for a module's own.
#include <algorithm>
#include <unordered_set>

#include "func/forward_mode.h"
#include "graph/node_builder.h"
#include "pullback/engine/internal/record.h"

namespace pullback::func {
namespace {

// Not a leaf's accumulator, so the function may write into its argument, and no `grad()` is filled.
class StartNode final : public autograd::Node {
 public:
  explicit StartNode(const char* name) : Node(name, Kind::Formula) {}
  void apply(const autograd::Invocation&) override {}
};

Tensor alias_with_history(const Tensor& tensor) {
  Tensor alias = alias_of(tensor);
  replace_history(impl_of(alias), edge_of(tensor));
  return alias;
}

}  // namespace

void start_history(const char* name, TensorList tensors) {
  const auto node = autograd::NodeBuilder::make<StartNode>(0, 0, name);
  autograd::NodeBuilder::finish(*node, tensors);
  for (uint32_t i = 0; i < tensors.size(); ++i)
    if (tensors[i].defined()) replace_history(impl_of(tensors[i]), {node, i});
}

Variables::Variables(TensorList values) : was_recording_(modes.grad), first_node_(node_clock + 1) {
  PULLBACK_CHECK(!modes.inference, AutogradError, "nothing is recorded under InferenceMode. Use NoGradGuard instead.");
  for (const Tensor& value : values) {
    PULLBACK_CHECK(is_differentiable(value), TypeError,
                   "a {} tensor cannot be differentiated by. Convert it to a floating dtype, or capture it in the "
                   "function.",
                   value);
    // A write through an alias would change the value behind the back of its history.
    const bool has_history = records(value);
    Tensor argument = has_history || value.is_inference() ? value.clone() : alias_of(value);
    if (!has_history) start_history("Variable", argument);
    targets.push_back(alias_with_history(argument)), arguments.push_back(std::move(argument));
  }
}

bool Variables::needs_history(TensorList results) const {
  if (!was_recording_) return false;
  if (ForwardMode::find()) return true;  // It may have spent the way there.
  std::vector<autograd::Node*> waiting;
  std::unordered_set<const autograd::Node*> seen;
  for (const Tensor& result : results) waiting.push_back(node_of(result));
  while (!waiting.empty()) {
    autograd::Node* const node = waiting.back();
    waiting.pop_back();
    if (!node || (node->use_count() > 1 && !seen.insert(node).second)) continue;
    const bool is_leaf = node->kind() == autograd::Node::Kind::Accumulator;
    if (is_leaf ? autograd::leaf_of(*node).defined() : node->sequence_nr() < first_node_) return true;
    for (const autograd::Edge& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return false;
}

namespace {

// What a tensor's memory and history consist of. Its `grad()` and its hooks stay.
void swap_contents(TensorImpl& a, TensorImpl& b) {
  Ref<Storage> storage = a.storage;
  a.storage = Ref<Storage>(b.storage), b.storage = std::move(storage);
  std::swap(a.view, b.view), std::swap(a.node, b.node), std::swap(a.input_nr, b.input_nr), std::swap(a.base, b.base);
  std::swap(a.ban, b.ban), std::swap(a.inference, b.inference);
}

}  // namespace

// A value may be another slot, and a slot may be named twice.
Substitution::Substitution(TensorList slots, TensorList values) : slots_(slots.vec()), values_(values.vec()) {
  for (size_t i = 0; i < slots.size(); ++i) node_of(slots[i]), originals_.push_back(alias_with_history(values[i]));
  for (size_t i = 0; i < slots.size(); ++i) swap_contents(impl_of(slots_[i]), impl_of(originals_[i]));
}

void Substitution::release(variable_list& results) const {
  for (Tensor& result : results) {
    const auto slot =
        std::find_if(slots_.rbegin(), slots_.rend(), [&](const Tensor& each) { return each.is_same(result); });
    if (slot != slots_.rend()) result = values_[slots_.rend() - slot - 1];
  }
}

Substitution::~Substitution() {
  for (size_t i = slots_.size(); i-- > 0;) swap_contents(impl_of(slots_[i]), impl_of(originals_[i]));
}

}  // namespace pullback::func
