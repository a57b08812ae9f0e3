#pragma once

#include "pullback/engine/internal/views.h"
#include "pullback/engine/node.h"

/// What the engine does with gradients between nodes: own, add and fit them.
namespace pullback::autograd {

/// Whether a gradient for one fits the other as it is: only their strides may differ.
inline bool is_alike(const Geometry& a, const Geometry& b) {
  return a.same_sizes(b) && a.dtype() == b.dtype() && a.device() == b.device();
}

/// The one test for whether a gradient may be overwritten or adopted: nothing is being recorded, it is dense, and
/// nothing else can reach its handle or its memory. If so, it also stops being a view.
bool take_over(const Tensor& grad);

/// Replaces a gradient that others may see with a copy, before the user's code gets it.
void make_private(Tensor& grad);

/// Differentiable results with a geometry of the caller's choice.
Tensor copy_as(Ref<const Geometry> geometry, const Tensor& source, const char* name = "CloneBackward0");
Tensor add_as(Ref<const Geometry> geometry, const Tensor& a, const Tensor& b);

/// `sum += grad`, in place where that is safe. The strides of the sum depend on the operands' alone, never on who owns
/// them, since later reductions take their order, and so their bits, from the strides.
void add_to(Tensor& sum, Tensor grad);

/// Adds the incoming gradient of a `Kind::Part` node into its part of `sum`. Not differentiable.
void add_part_to(Tensor& sum, const Tensor& grad, const Node& part);

/// Sums and casts what `node` produced for one of its edges to what that edge expects, or throws.
void fit_to_edge(Tensor& grad, const Node& node, size_t edge);

/// The user's call of the backward pass that this thread is working on.
CallSite backward_site();

}  // namespace pullback::autograd
