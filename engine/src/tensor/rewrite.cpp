// How a write changes the history of a tensor and of its base.
#include "tensor/rewrite.h"

#include "graph/gradients.h"
#include "graph/node_builder.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/complex_views.h"

namespace pullback {
namespace {

using autograd::Invocation;
using autograd::Node;
using autograd::NodeBuilder;

// The edges of both nodes below lead to the tensor's old value, and to what was written.
constexpr size_t kOld = 0, kNew = 1;

class WholeWrite final : public Node {
 public:
  WholeWrite() : Node("CopyBackwards", Kind::Formula) {}

  void apply(const Invocation& call) override {
    const Tensor& grad = call.grads[0];
    if (call.wanted[kOld]) call.results[kOld] = allocate_zeros(grad.sizes(), grad.scalar_type(), grad.device());
    if (call.wanted[kNew]) call.results[kNew] = grad;
  }
};

// The op that wrote through the view keeps its own node, behind the second edge, so it is pruned like any other.
class PartialWrite final : public Node {
 public:
  // Complex elements count as their pairs, since only one of the two tensors may be complex.
  PartialWrite(const Tensor& part, const Tensor& whole)
      : Node("CopySlices", Kind::Formula),
        part_(kernels::pairs_of(raw(part)).geometry),
        offset_((raw(part).as<char>() - raw(whole).as<char>()) / static_cast<int64_t>(elementSize(part_->dtype()))),
        is_complex_(part.is_complex()) {}

  void apply(const Invocation& call) override {
    // The view's strides make sense only in a buffer with the base's. Reusing the gradient's keeps a loop of
    // `buffer[i] = x` linear.
    const Geometry& base = *input_geometry(0);
    Tensor whole = std::move(call.grads[0]);
    if (!whole.geometry().same_strides(base) || !autograd::take_over(whole))
      whole = autograd::copy_as(Ref(&base), whole);
    const Tensor numbers = as_pairs(whole);
    const Tensor part = strided_view(numbers, part_->sizes(), part_->strides(), numbers.storage_offset() + offset_);
    if (call.wanted[kNew]) call.results[kNew] = is_complex_ ? complex_from(part.clone()) : part.clone();
    if (!call.wanted[kOld]) return;
    part.zero_();
    call.results[kOld] = std::move(whole);
  }

 private:
  Ref<const Geometry> part_;
  int64_t offset_;
  bool is_complex_;
};

TensorImpl& owner_of(const Tensor& self) {
  TensorImpl& impl = impl_of(self);
  return impl.live_base() ? *impl.base : impl;
}

// The history that the owner of `self` has after a write.
autograd::Edge history_after(const Tensor& self, autograd::Edge source, bool continues) {
  const Tensor whole = handle_of(owner_of(self));
  if (continues && whole.is_same(self)) return source;
  Ref<Node> node;
  if (whole.is_same(self))
    node = NodeBuilder::make<WholeWrite>(2, 0);
  else
    node = NodeBuilder::make<PartialWrite>(2, 0, self, whole);
  NodeBuilder::connect(*node, kOld, edge_of(whole));
  NodeBuilder::connect(*node, kNew, std::move(source));
  NodeBuilder::finish(*node, whole.geometry());
  return {std::move(node), 0};
}

// Note [The base owns the history]
// A recorded write through any view replaces the base's node and counts a rewrite. Each view notices that count when it
// is next used, and makes itself a node that leads to the new one.
void set_owner_history(const Tensor& self, autograd::Edge edge) {
  TensorImpl& owner = owner_of(self);
  owner.forget_base();
  replace_history(owner, std::move(edge));
  ++owner.rewrites;
}

}  // namespace

void check_recordable_write(const Tensor& self) {
  const TensorImpl& impl = impl_of(self);
  const TensorImpl* base = impl.live_base();
  PULLBACK_CHECK(!(base ? *base : impl).is_grad_leaf(), AutogradError,
                 "this {} tensor is {} that requires grad, so writing into it would lose the value that its gradient "
                 "is for. To update a parameter, write under a NoGradGuard; otherwise use the out-of-place form.",
                 self, base ? "a view of a leaf" : "a leaf");
  if (!base) return;
  constexpr const char* kReasons[] = {"", "was made under no-grad, and the graph would not see the write",
                                      "is one of several that a single op returned, such as split or unbind",
                                      "was returned by a custom Function, whose backward the write would bypass"};
  PULLBACK_CHECK(impl.ban == WriteBan::None, AutogradError,
                 "this {} view {}. Write into a clone, or use the out-of-place form.", self,
                 kReasons[static_cast<int>(impl.ban)]);
  PULLBACK_CHECK(!base->view.geometry->repeats_elements(), AutogradError,
                 "this {} tensor is a view of one whose elements share memory. Clone that one first.", self);
}

void count_write(const Tensor& self, bool recorded) {
  const TensorImpl& impl = impl_of(self);
  PULLBACK_CHECK(!impl.inference || modes.inference, AutogradError,
                 "the {} tensor was made under InferenceMode, and cannot be written outside it. Clone it first.", self);
  // A view without history of its own may still be part of a tensor that has one.
  if (recorded || (modes.grad && impl.live_base() && impl.base->node)) check_recordable_write(self);
  if (watch::active()) watch::writing(self);
  impl.storage->count_write(caller.site);
}

void record_overwrite(const Tensor& self, autograd::Edge source) {
  set_owner_history(self, history_after(self, std::move(source), false));
}

void record_rewrite(const Tensor& self, autograd::Edge source) {
  set_owner_history(self, history_after(self, std::move(source), true));
}

void write_recorded(const Tensor& self, autograd::Edge source, bool continues, FunctionRef<void()> write) {
  autograd::Edge history = history_after(self, std::move(source), continues);
  count_write(self, true);
  write();
  set_owner_history(self, std::move(history));
}

}  // namespace pullback
