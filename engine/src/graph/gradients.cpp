#include "graph/gradients.h"

#include "backward/pass.h"
#include "graph/saved_tensor.h"
#include "graph/thread_modes.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/running_sum.h"
#include "pullback/engine/internal/views.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback {

Tensor sum_to(const Tensor& tensor, IntArrayRef sizes) {
  PULLBACK_OP("sum_to_size", tensor);
  if (tensor.sizes() == sizes) return tensor;
  PULLBACK_CHECK(broadcasts_to(sizes, tensor.sizes()), ShapeError, "the shape {} does not broadcast to {}.", sizes,
                 tensor.sizes());
  Tensor sum = allocate(sizes, tensor.scalar_type(), tensor.device());
  kernels::sum_to(raw(sum), raw(tensor));
  const auto spread = [whole = raw(tensor).geometry](const Tensor& grad) {
    Dims strides(whole->dim());
    for (int64_t back = 1; back <= grad.dim(); ++back)
      if (grad.size(-back) != 1) strides[strides.size() - back] = grad.stride(-back);
    return record("ExpandBackward0", make_view(grad, whole->sizes(), strides),
                  wrt(grad, [](const Tensor& g) { return g; }));
  };
  return record("SumBackward1", std::move(sum), wrt(tensor, spread));
}

const Tensor* running_sum() {
  return modes.open_step == autograd::Plan::kNone ? nullptr : modes.pass->open_sum(modes.open_step, modes.edge);
}

}  // namespace pullback

namespace pullback::autograd {

// Note [Only a sole owner overwrites]
// One tensor may travel along several edges, be a seed of the user's, or repeat its elements. So a gradient is written
// in place, or becomes a `grad()`, only if it is dense and nothing else can reach its handle or its memory.
bool take_over(const Tensor& grad) {
  TensorImpl& impl = impl_of(grad);
  if (modes.grad || impl.use_count() != 1 || impl.node || impl.grad_state || !impl.view.geometry->is_dense())
    return false;
  // An owner that is gone from the host may still have work queued on another stream.
  if (!impl.view.device().is_cpu() && (!modes.pass || modes.pass->mixes_streams())) return false;
  if (impl.base && impl.base->use_count() == 1) impl.forget_base();
  return impl.storage->is_exclusive();
}

void make_private(Tensor& grad) {
  if (grad.defined() && !take_over(grad)) grad = grad.clone();
}

Tensor add_as(Ref<const Geometry> geometry, const Tensor& a, const Tensor& b) {
  Tensor sum = allocate(std::move(geometry));
  kernels::add_gradients(raw(sum), raw(a), raw(b));
  const auto same = [](const Tensor& grad) { return grad; };
  return record("AddBackward0", std::move(sum), wrt(a, same), wrt(b, same));
}

void add_to(Tensor& sum, Tensor grad) {
  if (!sum.defined()) return void(sum = std::move(grad));
  if (take_over(sparse::ensure_dense(sum))) return kernels::add_gradients(raw(sum), raw(sum), raw(grad));
  const Geometry& model = sum.geometry().is_dense() || !grad.geometry().is_dense() ? sum.geometry() : grad.geometry();
  if (model.same_strides(grad.geometry()) && take_over(grad)) {
    kernels::add_gradients(raw(grad), raw(sum), raw(grad));
    impl_of(grad).view.geometry = Ref(&model);
    sum = std::move(grad);
  } else {
    sum = add_as(model.densified(model.dtype(), model.device()), sum, grad);
  }
}

void fit_to_edge(Tensor& grad, const Node& node, size_t edge) {
  sparse::ensure_dense(grad);
  const Edge& next = node.next_edges()[edge];
  const Geometry& expected = *next.function->input_geometry(next.input_nr);
  if (&grad.geometry() == &expected) return;
  const auto refuse = [&](const std::string& remedy) {
    fail_in_backward_of(node, message("returned {} as the gradient of tensor argument {}, which is {}. {}", grad,
                                      edge + 1, expected, remedy));
  };
  if (grad.is_complex() && !isComplexType(expected.dtype())) grad = real_part(grad);
  if (!is_differentiable(grad)) grad = grad.to(expected.dtype());
  if (!grad.geometry().same_sizes(expected)) {
    if (!broadcasts_to(expected.sizes(), grad.sizes())) {
      for (const Edge& other : node.next_edges())
        if (other.is_valid() && other.function->input_geometry(other.input_nr)->same_sizes(grad.geometry()))
          refuse(
              message("That is the shape of tensor argument {}, so they may be swapped: return the gradients in the "
                      "order of forward's arguments.",
                      &other - node.next_edges().data() + 1));
      refuse("A gradient has its argument's shape, or a broadcast of it.");
    }
    grad = sum_to(grad, expected.sizes());
  }
  // An op on an accelerator may take a number from the CPU.
  if (grad.device() != expected.device() && grad.dim() != 0) refuse("Move it to the argument's device.");
  if (grad.scalar_type() != expected.dtype() || grad.device() != expected.device())
    grad = grad.to(expected.device(), expected.dtype());
}

CallSite backward_site() { return modes.pass ? modes.pass->site() : caller.site; }

}  // namespace pullback::autograd
