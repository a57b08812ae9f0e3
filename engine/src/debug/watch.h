#pragma once

#include <string>

#include "graph/thread_modes.h"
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

/// What to note in place of the return address of a call that is not an op.
const void* stack_at(const void* address);
/// The number for a custom Function's call that is starting; zero if it is not followed.
uint32_t next_function_call();
/// If that call's forward computed the tensor's values from its arguments, without history, the op that did.
std::optional<CallSite> intermediate_in(const Tensor& tensor, uint32_t function_call);
/// A custom Function's results have their history.
void function_returned(TensorList inputs, TensorList outputs);

/// On the calling thread, once the arguments are checked. It may throw.
void begin_backward(autograd::Pass& pass, TensorList outputs, TensorList seeds, bool create_graph);
/// What `grad` is about to return.
void returning_gradients(const autograd::Pass& pass, TensorList grads);

/// Around each node of a backward pass, on the thread that runs it. If the node or its hooks threw, `end_step` is
/// called from the handler.
void begin_step(uint32_t step);
void end_step(bool failed) noexcept;
/// Within a step, while the saved values are held. These may throw.
void before_formula(TensorList grads);
void after_formula(TensorList grads, TensorList results);

/// Sentences for the errors of `backward` and `grad`.
std::string why_no_history(const Tensor& tensor);
std::string why_unused(TensorList outputs, const Tensor& input);

}  // namespace pullback::watch
