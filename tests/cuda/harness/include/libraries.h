#pragma once

#include <cudnn.h>

#include <cstddef>
#include <vector>

#include "cuda/common/cudnn_engines.h"

/// What a test can make of the stand-ins for cuDNN and cuBLAS.
namespace harness {

struct Mishaps {
  /// This many of cuDNN's next executions, and of its next questions about a workspace, fail with `status`.
  int executions = 0, workspace_queries = 0;
  cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
  /// Added to the workspace of each legacy algorithm that needs one.
  size_t extra_workspace = 0;
  /// Neither cuDNN's graph interface nor cuBLASLt has an engine.
  bool no_engines = false;
};
extern Mishaps mishaps;

/// All that cuDNN's graph interface has been asked about.
std::vector<pullback::kernels::gpu::Graph> graphs();

}  // namespace harness
