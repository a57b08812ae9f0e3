#pragma once

#include "cuda/common/cudnn_engines.h"
#include "cuda/common/library_handle.h"

namespace pullback::kernels::gpu {

/// As yet without operands, and repeatable if the switches ask for that.
Graph graph_of(Graph::Operation operation);

Graph::Operand packed_operand(IntArrayRef sizes, ScalarType dtype, bool channels_last = false);
/// With the view's own strides.
Graph::Operand strided_operand(const View& view);

inline bool is_aligned_for_cudnn(const View& view) { return alignment_of(view.data) >= Graph::Operand::kAlignment; }

using EngineFinder = std::unique_ptr<Engines> (*)(const Graph& graph, cudnnHandle_t handle);

/// Runs a graph on `views`, one for each operand, by the best of its engines, which are found once for each device. If
/// none will do, it warns that the op falls back to `fallback`, a literal, and returns false.
bool run_cudnn(EngineFinder find, const Graph& graph, ArrayRef<View> views, const char* fallback);

}  // namespace pullback::kernels::gpu
