#include "graph/hooks.h"

#include <algorithm>

#include "graph/gradients.h"
#include "tensor/tensor_impl.h"

namespace pullback::autograd {
namespace {

// Calls the user's function, whose own calls into the library must be noted as theirs.
template <class Function, class... Arguments>
auto call_user(const Function& function, Arguments&&... arguments) {
  const SiteScope cleared;
  return function(std::forward<Arguments>(arguments)...);
}

void check_replacement(const Tensor& replacement, const Geometry* expected) {
  if (!replacement.defined() || !expected) return;
  const Geometry& got = replacement.geometry();
  PULLBACK_CHECK(is_alike(got, *expected), AutogradError,
                 "a hook replaced a gradient of {} with {}. It must keep the shape, dtype and device.", *expected, got);
}

bool replace_all(std::span<Tensor> tensors, variable_list replacements, const Node& node) {
  if (replacements.empty()) return false;
  PULLBACK_CHECK(replacements.size() == tensors.size(), AutogradError,
                 "a hook on {} returned {} gradients. It must return {}, or none.", node.name(), replacements.size(),
                 tensors.size());
  if (node.kind() != Node::Kind::Accumulator) std::ranges::for_each(replacements, sparse::ensure_dense);
  std::move(replacements.begin(), replacements.end(), tensors.begin());
  return true;
}

template <class Function>
unsigned add_node_hook(Node& node, Function Hook::*kind, Function function) {
  PULLBACK_CHECK(function, ValueError, "the hook for {} is empty.", node.name());
  auto hook = std::make_shared<Hook>();
  (*hook).*kind = std::move(function);
  return attach(node, std::move(hook));
}

}  // namespace

unsigned attach(Node& node, std::shared_ptr<Hook> hook) {
  static constinit std::atomic<unsigned> next_id{0};
  const unsigned id = hook->id = next_id++;
  node.edit_hooks([&](NodeHooks& all) { all.hooks.push_back(std::move(hook)); });
  return id;
}

unsigned Node::add_pre_hook(PreHook hook) { return add_node_hook(*this, &Hook::before, std::move(hook)); }
unsigned Node::add_post_hook(PostHook hook) { return add_node_hook(*this, &Hook::after, std::move(hook)); }

void Node::remove_hook(unsigned id) {
  edit_hooks([&](NodeHooks& all) {
    const auto found =
        std::find_if(all.hooks.begin(), all.hooks.end(), [&](const auto& hook) { return hook->id == id; });
    PULLBACK_CHECK(found != all.hooks.end(), ValueError, "remove_hook: {} has no hook with the id {}.", name(), id);
    (*found)->removed = true;
    all.hooks.erase(found);
  });
}

void NodeHooks::run_on_gradients(const Node& node, std::span<Tensor> grads) const {
  for (const auto& hook : hooks) {
    if (!hook->on_gradient || hook->removed) continue;
    Tensor& grad = grads[hook->input_nr];
    if (!grad.defined()) continue;
    make_private(grad);
    Tensor replacement = call_user(hook->on_gradient, grad);
    check_replacement(replacement, node.input_geometry(hook->input_nr));
    if (node.kind() != Node::Kind::Accumulator) sparse::ensure_dense(replacement);
    if (replacement.defined()) grad = std::move(replacement);
  }
}

void NodeHooks::retain(std::span<Tensor> grads) const {
  for (const Retainer& retainer : retainers)
    if (const Tensor tensor = retainer.sink->tensor(); tensor.defined() && grads[retainer.input_nr].defined())
      accumulate_into(tensor, grads[retainer.input_nr]);
}

void NodeHooks::run_before(const Node& node, std::span<Tensor> grads) const {
  for (const auto& hook : hooks) {
    if (!hook->before || hook->removed) continue;
    std::for_each(grads.begin(), grads.end(), make_private);
    replace_all(grads, call_user(hook->before, variable_list(grads.begin(), grads.end())), node);
    for (size_t i = 0; i < grads.size(); ++i) check_replacement(grads[i], node.input_geometry(i));
  }
}

bool NodeHooks::run_after(const Node& node, const variable_list& grads, std::span<Tensor> results) const {
  bool replaced = false;
  for (const auto& hook : hooks) {
    if (!hook->after || hook->removed) continue;
    std::for_each(results.begin(), results.end(), make_private);
    replaced |=
        replace_all(results, call_user(hook->after, variable_list(results.begin(), results.end()), grads), node);
  }
  return replaced;
}

void NodeHooks::run_after_accumulating(const Tensor& leaf) const {
  for (const auto& hook : hooks)
    if (hook->after_accumulating && !hook->removed) call_user(hook->after_accumulating, leaf);
}

}  // namespace pullback::autograd
