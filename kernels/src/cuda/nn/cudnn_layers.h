#pragma once

#include "pullback/kernels/internal/max_pool.h"
#include "pullback/kernels/internal/normalize.h"

/// cuDNN's forms of three entries. Each does nothing and returns false for a case that it leaves to our own kernel.
namespace pullback::kernels::gpu {

bool cudnn_normalize(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                     const View& bias);
bool cudnn_normalize_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                              const View& grad, const View& statistics, const View& in, const View& weight);
bool cudnn_max_pool(const View& pooled, const View& winners, const View& in, const Windows& windows);

}  // namespace pullback::kernels::gpu
