#pragma once

/// \file
/// Normalisations, and two distances between vectors. Each normalisation subtracts a mean, divides by
/// `sqrt(variance + eps)`, multiplies by `weight` and adds `bias`. They differ in which elements share a mean.
/// `cudnn_enabled` is accepted and has no effect.

#include <cstdint>
#include <optional>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Over all but the channels of `[N, C, ...]`. In training it uses the batch's statistics and moves the running ones,
/// if given, towards them by `momentum`; otherwise it uses the running ones.
Tensor batch_norm(const Tensor& input, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  const std::optional<Tensor>& running_mean, const std::optional<Tensor>& running_var, bool training,
                  double momentum, double eps, bool cudnn_enabled);

/// Over each channel of each sample. The running statistics follow the samples' average.
Tensor instance_norm(const Tensor& input, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                     const std::optional<Tensor>& running_mean, const std::optional<Tensor>& running_var,
                     bool use_input_stats, double momentum, double eps, bool cudnn_enabled);

/// Over each group of consecutive channels of each sample.
Tensor group_norm(const Tensor& input, int64_t num_groups, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, bool cudnn_enabled = true);

/// Over the last dimensions, whose sizes are `normalized_shape`.
Tensor layer_norm(const Tensor& input, IntArrayRef normalized_shape, const std::optional<Tensor>& weight = {},
                  const std::optional<Tensor>& bias = {}, double eps = 1e-5, bool cudnn_enabled = true);

/// Like `layer_norm` with a mean of zero. `eps` defaults to the machine epsilon of the dtype that it computes in.
Tensor rms_norm(const Tensor& input, IntArrayRef normalized_shape, const std::optional<Tensor>& weight = {},
                std::optional<double> eps = std::nullopt);

/// `v` scaled so that each of its slices along `dim` has the norm in `g`. With a `dim` of -1, the whole has.
Tensor _weight_norm(const Tensor& v, const Tensor& g, int64_t dim = 0);

/// The cosine of the angle between vectors along `dim`, always within [-1, 1]. A norm below `eps` counts as `eps`.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim = 1, double eps = 1e-8);

/// The `p`-norm of `x1 - x2 + eps` along the last dimension.
Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p = 2, double eps = 1e-6, bool keepdim = false);

}  // namespace pullback
#pragma GCC visibility pop
