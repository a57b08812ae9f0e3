#pragma once

#include <functional>
#include <optional>

#include "pullback/core/error.h"
#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

/// Adds the gradients of `outputs` to the `grad()` of every leaf that they depend on, or of `inputs` alone. A seed may
/// be left out or undefined where its output has one element. `retain_graph` defaults to `create_graph`.
void backward(const variable_list& outputs, const variable_list& seeds = {},
              std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
              const variable_list& inputs = {});

/// Returns the gradients of `outputs` for `inputs`, and leaves every `grad()` alone. An input that the outputs do not
/// depend on is an error, or with `allow_unused` gets an undefined tensor. With `is_grads_batched` the seeds and the
/// gradients have one more dimension in front, and a single pass serves them all.
variable_list grad(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds = {},
                   std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
                   bool allow_unused = false, bool is_grads_batched = false);

/// From a hook or a Function's backward: runs `callback` once, on the calling thread, when the running backward has
/// ended without an error and its streams are joined.
void queue_callback(std::function<void()> callback);

}  // namespace pullback::autograd

namespace pullback {

/// Something cannot be done for all the examples of a `vmap` at once, though a loop over them may do it.
struct BatchingError : Error {
  using Error::Error;
};

}  // namespace pullback
#pragma GCC visibility pop
