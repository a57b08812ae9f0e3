#pragma once

#include "pullback/engine/tensor.h"

/// Access to `grad()` under the lock that backward holds while it fills it, for threads that share a parameter.
namespace pullback {

/// A handle of the caller's own, which may be undefined.
Tensor grad_of(const Tensor& leaf);

/// Drops the gradient, or else zeroes it in place and cuts off its history.
void clear_grad(const Tensor& leaf, bool set_to_none);

}  // namespace pullback
