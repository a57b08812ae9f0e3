#include "graph/gradients.h"
#include "graph/node_builder.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "tensor/sparse.h"

namespace pullback::autograd {
namespace {

class Accumulator final : public Node {
 public:
  explicit Accumulator(Ref<GradSink> sink)
      : Node("torch::autograd::AccumulateGrad", Kind::Accumulator), sink_(std::move(sink)) {}

  const Ref<GradSink>& sink() const { return sink_; }
  Tensor leaf() const { return sink_->tensor(); }

  void apply(const Invocation& call) override {
    const Tensor tensor = leaf();
    if (!tensor.defined() || !impl_of(tensor).is_grad_leaf()) return;
    accumulate_into(tensor, std::move(call.grads[0]));
    if (const auto all = hooks()) all->run_after_accumulating(tensor);
  }

 private:
  Ref<GradSink> sink_;
};

// Callers on different streams may add into one gradient.
void follow_last_stream(GradState& state, Device device) {
  const Stream stream = current_stream(device);
  if (state.grad.defined() && state.last_stream && state.last_stream->device() == device &&
      *state.last_stream != stream) {
    stream.wait_stream(*state.last_stream);
    state.grad.record_stream(stream);
  }
  state.last_stream = stream;
}

}  // namespace

Tensor GradSink::tensor() {
  const std::lock_guard lock(lock_);
  return tensor_ && tensor_->try_add_owner() ? Tensor(Ref<detail::TensorHead>::adopt(tensor_)) : Tensor();
}

void GradSink::disconnect() {
  const std::lock_guard lock(lock_);
  tensor_ = nullptr;
}

Ref<Node> make_accumulator(TensorImpl& leaf) {
  auto node = NodeBuilder::make<Accumulator>(0, 0, leaf.ensure_grad_state().sink);
  NodeBuilder::finish(*node, *leaf.view.geometry);
  return node;
}

Tensor leaf_of(Node& accumulator) { return static_cast<Accumulator&>(accumulator).leaf(); }
const Ref<GradSink>& sink_of(const Node& accumulator) { return static_cast<const Accumulator&>(accumulator).sink(); }

void note_starved(Node& accumulator) {
  const Tensor leaf = leaf_of(accumulator);
  if (!leaf.defined()) return;
  GradState& state = *impl_of(leaf).grad_state;
  const std::lock_guard lock(state.mutex);
  state.starved_by = backward_site().address;
}

void accumulate_into(const Tensor& tensor, Tensor grad) {
  const Geometry& geometry = tensor.geometry();
  PULLBACK_CHECK(geometry.same_sizes(grad.geometry()), AutogradError,
                 "a tensor that was {} during forward is now {}, so its gradient has nowhere to go.", grad, tensor);
  // The tensor may have been converted since the graph was recorded.
  if (grad.scalar_type() != geometry.dtype() || grad.device() != geometry.device())
    grad = grad.to(geometry.device(), geometry.dtype());

  tell_tracers([&](Tracer& tracer) { tracer.note_grad(tensor, false); });
  GradState& state = *impl_of(tensor).grad_state;
  const std::lock_guard lock(state.mutex);
  if (!geometry.device().is_cpu()) follow_last_stream(state, geometry.device());
  debug::before_accumulating(tensor, state);
  state.filled_by = backward_site().address;
  state.starved_by = nullptr;
  if (state.grad.defined()) {
    PULLBACK_CHECK(state.grad.sizes() == grad.sizes() && state.grad.scalar_type() == grad.scalar_type() &&
                       state.grad.device() == grad.device(),
                   AutogradError, "the grad() of a {} tensor is {}. Clear it with zero_grad after changing the tensor.",
                   tensor, state.grad);
  }
  if (grad.is_sparse() && (!state.grad.defined() || state.grad.is_sparse())) {
    // A hook may have kept it.
    if (!state.grad.defined())
      state.grad = grad.use_count() == 1 && impl_of(grad).storage->use_count() == 2 ? std::move(grad) : grad.clone();
    else
      sparse::add_into(state.grad, grad);
    return debug::after_accumulating(state);
  }
  sparse::ensure_dense(grad);
  if (state.grad.defined()) {
    sparse::ensure_dense(state.grad);
    if (!modes.grad && !node_of(state.grad) && !state.grad.geometry().repeats_elements()) {
      const SiteScope site(backward_site());
      grad = safe_to_read(grad, state.grad);
      kernels::add_gradients(raw(begin_write(state.grad)), raw(state.grad), raw(grad));
      return debug::after_accumulating(state);
    }
  }
  Ref<const Geometry> wanted =
      geometry.is_dense() ? Ref(&geometry) : Geometry::packed(geometry.sizes(), geometry.dtype(), geometry.device());
  if (state.grad.defined())
    state.grad = add_as(std::move(wanted), state.grad, grad);
  else if (grad.geometry().same_strides(*wanted) && take_over(grad))
    impl_of(state.grad = std::move(grad)).view.geometry = std::move(wanted);
  else
    state.grad = copy_as(std::move(wanted), grad);
  debug::after_accumulating(state);
}

}  // namespace pullback::autograd
