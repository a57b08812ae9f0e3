#pragma once

#include <string>

#include "pullback/engine/internal/op.h"
#include "pullback/engine/node.h"

/// Where the debugging tools listen. The engine calls these, bar the explanations, only while `watch::active()`.
namespace pullback::watch {

/// A new tensor: allocated, wrapped around memory, or a view or alias of another.
void made(const Tensor& tensor);
/// A write into `tensor` is about to happen.
void writing(const Tensor& tensor);
/// A new node, with its edges, before any other thread can see it.
void recorded(autograd::Node& node);

/// On the calling thread, once the arguments are checked. `inputs` is empty for a plain `backward`. It may throw.
void begin_backward(TensorList outputs, TensorList inputs, bool create_graph);

/// Around each node of a backward pass, on the thread that runs it. `end_step` may throw; `fail_step` is called from
/// the handler of whatever the node, its hooks or `end_step` threw.
void begin_step(autograd::Node& node);
void end_step(autograd::Node& node, TensorList grads, TensorList results);
void fail_step(autograd::Node& node) noexcept;

/// Sentences for the errors of `backward` and `grad`.
std::string why_no_history(const Tensor& tensor);
std::string why_unused(TensorList outputs, const Tensor& input);

}  // namespace pullback::watch
