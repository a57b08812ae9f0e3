#pragma once

#include "cuda/conv/convolution.h"

namespace pullback::kernels::gpu {

/// Runs a convolution by the best of cuDNN's algorithms, which is chosen once for each shape. False if none will do.
/// The three tensors have four or five dimensions, are aligned to 16 bytes and packed in the one layout, and the output
/// has the size that equal padding at both ends gives.
bool run_cudnn_plan(const Convolution& convolution, bool channels_last);

}  // namespace pullback::kernels::gpu
