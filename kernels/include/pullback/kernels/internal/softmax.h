#pragma once

#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Softmax along one dimension of contiguous tensors. The input and its gradient have a `stored_dtype`, and the result
/// and its gradient have that, or the dtype in which it computes.
namespace pullback::kernels {

enum class SoftmaxForm { Plain, Log };

extern Kernel<void(SoftmaxForm form, Out out, In in, int64_t dim)> softmax;

/// In the `Log` form, a line whose gradients sum to zero passes them on unchanged, even if its `result` is NaN.
extern Kernel<void(SoftmaxForm form, Out out, In grad, In result, int64_t dim)> softmax_backward;

}  // namespace pullback::kernels
#pragma GCC visibility pop
