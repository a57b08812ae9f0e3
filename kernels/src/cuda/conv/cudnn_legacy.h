#pragma once

#include "cuda/common/cudnn_engines.h"

namespace pullback::kernels::gpu {

/// A convolution's algorithms in cuDNN's descriptor interface. cuDNN 9 deprecates it, and all its calls are in this one
/// file, to be deleted when the graph interface has passed on a real GPU.
std::unique_ptr<Engines> legacy_engines(const Graph& graph, cudnnHandle_t handle);

}  // namespace pullback::kernels::gpu
