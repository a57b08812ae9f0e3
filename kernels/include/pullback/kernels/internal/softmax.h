#pragma once

#include <cstdint>

#include "pullback/kernels/internal/view.h"

/// Softmax along one dimension of contiguous float32 or float64 tensors.
namespace pullback::kernels {

enum class SoftmaxForm { Plain, Log };

void softmax(SoftmaxForm form, const View& out, const View& in, int64_t dim);

/// In the `Log` form, a line whose gradients sum to zero passes them on unchanged, even if its `result` is NaN.
void softmax_backward(SoftmaxForm form, const View& out, const View& grad, const View& result, int64_t dim);

}  // namespace pullback::kernels
