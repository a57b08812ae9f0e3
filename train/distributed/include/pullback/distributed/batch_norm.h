#pragma once

/// \file
/// Batch normalisation over the batches of all ranks.

#include "pullback/distributed/process_group.h"
#include "pullback/train/nn/normalization.h"

namespace pullback::distributed {

/// `nn::functional::batch_norm` that trains on the statistics of all the ranks' batches together. The batches may
/// differ in size, and some may be empty. Outside training it does not communicate.
Tensor sync_batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                       const ProcessGroup& group, const nn::functional::BatchNormFuncOptions& options = {});

/// Makes every BatchNorm1d, 2d and 3d in `module` train with `sync_batch_norm`. They keep their classes and tensors.
void synchronize_batch_norm(nn::Module& module, const ProcessGroup& group);

}  // namespace pullback::distributed
