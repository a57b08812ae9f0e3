#include "graph/saved_tensor.h"

#include <algorithm>

#include "graph/gradients.h"
#include "graph/thread_modes.h"
#include "pullback/engine/saved_tensor_hooks.h"

namespace pullback::autograd {

struct SavedTensor::Packed {
  std::shared_ptr<const SavedTensorHooks> hooks;
  std::any value;
};

// Note [A saved value makes no cycle]
// A node keeps memory, geometry and a version, and never the tensor, which may come to own that node. The history is
// put back on unpacking, from the node's own edges or from the node itself.
void SavedTensor::save(Node& owner, const Tensor& tensor, Role role, uint32_t index) {
  if (!tensor.defined()) return;
  const TensorImpl& impl = impl_of(sparse::ensure_dense(tensor));
  PULLBACK_CHECK(
      !impl.inference, AutogradError,
      "backward needs a {} tensor that was made under InferenceMode, at {}, and so cannot be saved. Clone it "
      "outside the mode, or use NoGradGuard instead.",
      tensor, impl.storage->last_write());
  if (role == Role::Other) {
    Edge edge = edge_of(tensor);
    other_ = std::move(edge.function);
    index = edge.input_nr;
  }
  role_ = role;
  index_ = index;
  if (impl.storage.get() != modes.about_to_change && !modes.saved_tensor_hooks) [[likely]]
    return redirect(tensor);

  const NoGradGuard no_grad;
  const Tensor value = impl.storage.get() == modes.about_to_change ? tensor.clone() : alias_of(tensor);
  modes.saved_tensor_hooks ? pack(owner, value) : redirect(value);
}

void SavedTensor::redirect(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  view_ = impl.view;
  storage_ = impl.storage;
  version_ = storage_->version();
}

void SavedTensor::pack(Node& owner, const Tensor& tensor) {
  const auto& hooks = *modes.saved_tensor_hooks;
  const Setting no_hooks(modes.saved_tensor_hooks, nullptr);
  const SiteScope cleared;
  view_ = {new Packed{hooks, hooks->pack(tensor)}, raw(tensor).geometry};
  packed_ = true;
  owner.mark_as_user_code();
}

Tensor SavedTensor::unpack_through_hook() const {
  const auto& packed = *view_.as<Packed>();
  const Tensor tensor = [&] {
    const SiteScope cleared;
    return packed.hooks->unpack(packed.value);
  }();
  PULLBACK_CHECK(tensor.defined() && tensor.sizes() == view_.sizes() && tensor.scalar_type() == view_.dtype() &&
                     tensor.device() == view_.device(),
                 AutogradError, "the unpack hook returned {} for a saved tensor that was {}.", tensor, *view_.geometry);
  return alias_of(tensor);
}

Tensor SavedTensor::unpack(Node& owner, bool attached) const {
  if (!view_) return {};
  if (!packed_ && storage_->version() != version_) throw_overwritten(owner);
  Tensor tensor = packed_ ? unpack_through_hook() : make_tensor(storage_, view_);
  if (!attached) return tensor;
  TensorImpl& impl = impl_of(tensor);
  if (role_ == Role::Operand) {
    impl.node = owner.next_edges()[index_].function;
    impl.input_nr = owner.next_edges()[index_].input_nr;
  } else {
    impl.node = role_ == Role::Result ? Ref(&owner) : other_;
    impl.input_nr = index_;
  }
  return tensor;
}

void SavedTensor::release() noexcept {
  if (packed_) delete view_.as<Packed>();
  packed_ = false;
  storage_.reset();
  other_.reset();
}

void SavedTensor::throw_overwritten(const Node& owner) const {
  constexpr const char* kOrdinals[] = {"its first operand", "its second operand", "its third operand"};
  const char* what = role_ == Role::Result                   ? "its result"
                     : role_ == Role::Other                  ? "a value that it saved"
                     : owner.num_outputs() > 1 && index_ < 3 ? kOrdinals[index_]
                                                             : "its operand";
  const CallSite write = storage_->last_write();
  const std::string writer = write.op ? write.op : "an in-place op";
  const char* remedy = writer.ends_with("step")
                           ? "Run every backward that uses these weights before the optimizer's step."
                           : "Use the out-of-place form there, such as `x = x + y`, or write into a clone.";
  fail_in_backward_of(owner, message("needs {}, a {} tensor, but {} overwrote it at {}. {}", what, *view_.geometry,
                                     writer, write, remedy));
}

void save_all(Node& node, TensorList tensors, TensorList operands, TensorList results) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto position_in = [&](TensorList list) -> uint32_t {
      return std::find_if(list.begin(), list.end(), [&](const Tensor& t) { return t.is_same(tensors[i]); }) -
             list.begin();
    };
    SavedTensor& value = node.saved()[i];
    if (const uint32_t result = position_in(results); result < results.size() && is_differentiable(tensors[i]))
      value.save(node, tensors[i], SavedTensor::Role::Result, result);
    else if (const uint32_t operand = position_in(operands); operand < operands.size())
      value.save(node, tensors[i], SavedTensor::Role::Operand, operand);
    else
      value.save(node, tensors[i], SavedTensor::Role::Other);
  }
}

void fail_in_backward_of(const Node& node, const std::string& problem) {
  const SiteScope site(backward_site());
  fail<AutogradError>("backward of {} ({}) {}", node.site().op, node.site(), problem);
}

void fail_as_freed(const Node& node, const void* freeing_call) {
  fail_in_backward_of(
      node, message("needs values that the backward at {} has freed. To go through a graph twice, pass retain_graph "
                    "= true to the first call; if this is a state carried over from an earlier step, detach() it.",
                    CallSite{nullptr, freeing_call}));
}

}  // namespace pullback::autograd
