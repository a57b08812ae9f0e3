#pragma once

#include "pullback/engine/tensor.h"

/// Warnings for a loss that is given another kind of number than it takes. What made the input is always known; its
/// values are read in anomaly mode alone.
namespace pullback::loss_input {

/// `class_dim` is absent where each element is a logit of its own.
void expect_logits(const Tensor& input, std::optional<int64_t> class_dim);
void expect_log_probabilities(const Tensor& input);

}  // namespace pullback::loss_input
