#pragma once

#include "pullback/kernels/internal/normalize.h"

/// The `Batch` and `Group` halves of `normalize` and `normalize_backward`.
namespace pullback::kernels::gpu {

void normalize_channels(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                        const View& bias);
void normalize_channels_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                                 const View& grad, const View& statistics, const View& in, const View& weight);

}  // namespace pullback::kernels::gpu
