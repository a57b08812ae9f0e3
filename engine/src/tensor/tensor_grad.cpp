// A tensor's place in the graph: requires_grad, grad, detaching and hooks.
#include <algorithm>

#include "func/forward_mode.h"
#include "graph/gradients.h"
#include "graph/thread_modes.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/leaf_grads.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/internal/writes.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace {

using autograd::Node;
using autograd::NodeHooks;

void start_retaining(TensorImpl& impl) {
  impl.node->edit_hooks([&](NodeHooks& hooks) { hooks.retainers.push_back({impl.input_nr, impl.grad_state->sink}); });
}

void stop_retaining(TensorImpl& impl) {
  impl.node->edit_hooks([&](NodeHooks& hooks) {
    std::erase_if(hooks.retainers, [&](const auto& retainer) { return retainer.sink == impl.grad_state->sink; });
  });
}

void note_grad(const Tensor& tensor, bool only_drops = false) {
  tell_tracers([&](Tracer& tracer) { tracer.note_grad(tensor, only_drops); });
}

unsigned add_tensor_hook(const Tensor& tensor, std::shared_ptr<autograd::Hook> hook) {
  Node* node = node_of(tensor);
  PULLBACK_CHECK(node, AutogradError, "the {} tensor does not require grad, so its hook would never run.", tensor);
  TensorImpl& impl = impl_of(tensor);
  hook->input_nr = impl.input_nr;
  auto& registered = impl.ensure_grad_state().hooks;
  registered.push_back(hook);
  attach(*node, std::move(hook));
  return static_cast<unsigned>(registered.size() - 1);
}

}  // namespace

GradState& TensorImpl::ensure_grad_state() {
  if (!grad_state) {
    auto state = std::make_unique<GradState>();
    state->sink = Ref<autograd::GradSink>::adopt(new autograd::GradSink(*this));
    grad_state = std::move(state);
  }
  return *grad_state;
}

void replace_history(TensorImpl& impl, autograd::Edge edge) {
  const bool retained = impl.grad_state && impl.grad_state->retained;
  if (retained) stop_retaining(impl);
  impl.node = std::move(edge.function);
  impl.input_nr = edge.input_nr;
  if (retained && (impl.grad_state->retained = impl.node != nullptr)) start_retaining(impl);
}

void refit_accumulator(TensorImpl& leaf) {
  if (!leaf.grad_state || !leaf.grad_state->accumulator) return;
  Ref<Node>& accumulator = leaf.grad_state->accumulator;
  if (autograd::is_alike(*accumulator->input_geometry(0), *leaf.view.geometry)) return;
  Ref<Node> fresh = autograd::make_accumulator(leaf);
  if (const auto hooks = accumulator->hooks()) fresh->edit_hooks([&](NodeHooks& moved) { moved.hooks = hooks->hooks; });
  if (leaf.node == accumulator) leaf.node = fresh;
  accumulator = std::move(fresh);
}

bool Tensor::requires_grad() const { return node_of(*this) != nullptr; }
bool Tensor::is_leaf() const { return !node_of(*this) || impl_of(*this).is_grad_leaf(); }
bool Tensor::is_view() const { return impl_of(*this, "is_view").live_base() != nullptr; }
bool Tensor::is_inference() const { return impl_of(*this, "is_inference").inference; }
int64_t Tensor::_version() const {
  return is_sparse() ? sparse::rows_of(*this).values._version() : storage().version();
}
Ref<Node> Tensor::grad_fn() const { return is_leaf() ? nullptr : impl_of(*this).node; }
int64_t Tensor::output_nr() const { return edge_of(*this).input_nr; }

const Tensor& Tensor::requires_grad_(bool on) const {
  PULLBACK_OP("requires_grad_", *this);
  if (on && innermost_tracer && requires_grad()) func::ForwardMode::keep_history_from(*node_of(*this));
  if (requires_grad() == on) return *this;
  TensorImpl& impl = impl_of(*this);
  if (!on) {
    PULLBACK_CHECK(impl.is_grad_leaf(), AutogradError,
                   "only a leaf can stop requiring grad, and this {} tensor is the result of {} at {}. Use detach().",
                   *this, impl.node->site().op, impl.node->site());
    impl.node.reset();
    return *this;
  }
  PULLBACK_CHECK(is_differentiable(*this), TypeError,
                 "a {} tensor cannot have a gradient. Convert it to a floating dtype first.", *this);
  PULLBACK_CHECK(!impl.inference || modes.inference, AutogradError,
                 "the {} tensor was made under InferenceMode. Clone it outside the mode first.", *this);
  GradState& state = impl.ensure_grad_state();
  refit_accumulator(impl);  // One that it had as a leaf before may expect another shape.
  if (!state.accumulator) state.accumulator = autograd::make_accumulator(impl);
  impl.forget_base();
  impl.node = state.accumulator;
  impl.input_nr = 0;
  return *this;
}

const Tensor& Tensor::set_requires_grad(bool on) const {
  PULLBACK_OP("set_requires_grad", *this);
  if (on || is_leaf()) return requires_grad_(on);
  // libtorch lets this spelling pass, and does nothing.
  logging::warn_once("this {} tensor is not a leaf, so it goes on requiring grad. Use detach().", *this);
  return *this;
}

const Tensor& Tensor::grad() const {
  const TensorImpl& impl = impl_of(*this, "grad");
  note_grad(*this);
  if (impl.grad_state && (impl.grad_state->retained || impl.grad_state->grad.defined())) return impl.grad_state->grad;
  if (!is_leaf()) {
    const SiteScope site({"grad", caller.site.address ? caller.site.address : __builtin_return_address(0)});
    logging::warn_once(
        "this {} tensor is the result of {} at {} and not a leaf, so backward does not fill its grad(). Call "
        "retain_grad() on it before backward, or read the leaf's.",
        *this, impl.node->site().op, impl.node->site());
  }
  return impl.grad_state ? impl.grad_state->grad : kUndefinedTensor;
}

Tensor& Tensor::mutable_grad() const {
  PULLBACK_ENTRY();
  GradState& state = impl_of(*this, "mutable_grad").ensure_grad_state();
  note_grad(*this);
  if (state.grad.defined()) __atomic_store_n(&state.changed_by, caller.site.address, __ATOMIC_RELAXED);
  return state.grad;
}

Tensor grad_of(const Tensor& leaf) {
  GradState* state = impl_of(leaf, "grad").grad_state.get();
  note_grad(leaf);
  if (!state) return {};
  const std::lock_guard lock(state->mutex);
  return state->grad;
}

void clear_grad(const Tensor& leaf, bool set_to_none) {
  GradState* state = impl_of(leaf, "grad").grad_state.get();
  note_grad(leaf, set_to_none);
  if (!state) return;
  Tensor dropped;  // Freed after the lock is released.
  const std::lock_guard lock(state->mutex);
  Tensor& grad = leaf.mutable_grad();
  if (!grad.defined()) return;
  if (set_to_none) return std::swap(grad, dropped);
  const NoGradGuard no_grad;
  (grad.requires_grad() ? grad.detach_() : grad).zero_();
}

void Tensor::retain_grad() const {
  PULLBACK_OP("retain_grad", *this);
  PULLBACK_CHECK(requires_grad(), AutogradError, "the {} tensor does not require grad, so it has none to retain.",
                 *this);
  if (is_leaf() || retains_grad()) return;
  impl_of(*this).ensure_grad_state().retained = true;
  start_retaining(impl_of(*this));
}

bool Tensor::retains_grad() const {
  const auto& state = impl_of(*this, "retains_grad").grad_state;
  return state && state->retained;
}

Tensor Tensor::detach() const {
  PULLBACK_OP("detach", *this);
  return alias_of(*this);
}

Tensor& Tensor::detach_() const {
  PULLBACK_OP("detach_", *this);
  impl_of(*this).forget_base();
  replace_history(impl_of(*this), {});
  return as_result(*this);
}

Tensor Tensor::data() const {
  PULLBACK_OP("data", *this);
  Tensor alias = make_tensor(Storage::alias(storage()), raw(*this));
  impl_of(alias).inference = is_inference();
  return alias;
}

Tensor Tensor::variable_data() const { PULLBACK_FORWARD(data()); }
Tensor Tensor::tensor_data() const { PULLBACK_FORWARD(detach()); }

Tensor autograd::make_variable(const Tensor& data, bool requires_grad, bool) {
  PULLBACK_OP("make_variable", maybe(data));
  return data.defined() ? data.data().requires_grad_(requires_grad) : Tensor();
}

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                      std::optional<TensorList> inputs) const {
  PULLBACK_ENTRY();
  PULLBACK_CHECK(!inputs || !inputs->empty(), ValueError, "backward was given an empty list of inputs. Leave it out.");
  autograd::backward({*this}, {gradient}, retain_graph, create_graph, inputs.value_or(TensorList()).vec());
}

unsigned Tensor::add_hook(std::function<Tensor(Tensor)> function) const {
  PULLBACK_OP("register_hook", *this);
  PULLBACK_CHECK(function, ValueError, "the hook is empty.");
  auto hook = std::make_shared<autograd::Hook>();
  hook->on_gradient = std::move(function);
  return add_tensor_hook(*this, std::move(hook));
}

unsigned Tensor::register_post_accumulate_grad_hook(std::function<void(const Tensor&)> function) const {
  PULLBACK_OP("register_post_accumulate_grad_hook", *this);
  PULLBACK_CHECK(function, ValueError, "the hook is empty.");
  PULLBACK_CHECK(is_leaf(), AutogradError, "the {} tensor is not a leaf. Use register_hook.", *this);
  auto hook = std::make_shared<autograd::Hook>();
  hook->after_accumulating = std::move(function);
  return add_tensor_hook(*this, std::move(hook));
}

void Tensor::remove_hook(unsigned id) const {
  PULLBACK_OP("remove_hook", *this);
  const TensorImpl& impl = impl_of(*this);
  PULLBACK_CHECK(impl.grad_state && id < impl.grad_state->hooks.size(), ValueError,
                 "this tensor has no hook with the id {}.", id);
  // After a write the hook is on a node that the tensor no longer knows; there the flag alone silences it.
  const auto hook = impl.grad_state->hooks[id].lock();
  if (!hook) return;
  hook->removed = true;
  if (impl.node) impl.node->edit_hooks([&](NodeHooks& all) { std::erase(all.hooks, hook); });
}

PULLBACK_OP_NOTES(("detach"), .traits = kDetaches);
PULLBACK_OP_NOTES(("data"), .traits = kUncounted);

}  // namespace pullback
