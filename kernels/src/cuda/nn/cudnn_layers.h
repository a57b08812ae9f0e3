#pragma once

#include "pullback/kernels/internal/attention.h"
#include "pullback/kernels/internal/normalize.h"

/// cuDNN's forms of four kernels, while they are on trial. Each returns false for a case that it leaves to our own. The
/// statistics are those of our own kernels, so either's gradient may follow either's result.
namespace pullback::kernels::gpu {

bool cudnn_attention(const View& out, const View& statistics, const Attention& attention);
bool cudnn_attention_backward(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                              const View& out, const View& statistics, const Attention& attention);

bool cudnn_batch_norm(Normalization how, const View& out, const View& statistics, const View& in, const View& weight,
                      const View& bias);
bool cudnn_batch_norm_backward(Normalization how, const View& in_grad, const View& weight_grad, const View& bias_grad,
                               const View& grad, const View& statistics, const View& in, const View& weight);

}  // namespace pullback::kernels::gpu
