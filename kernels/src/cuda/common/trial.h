#pragma once

namespace pullback::kernels::gpu {

/// Paths through NVIDIA's libraries that have not yet passed on a real GPU, and so are not the default.
enum class Trial { kAttention, kConvolution, kBatchNorm, kBias, kGraphs };

/// Whether `PULLBACK_CUDA_TRIAL` lists it. Throws ValueError if that holds an unknown name.
bool is_on_trial(Trial path);

}  // namespace pullback::kernels::gpu
