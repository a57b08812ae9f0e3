#pragma once

#include "pullback/engine/tensor.h"

namespace pullback::autograd {

inline bool is_tracked(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

/// The gradients of the outputs that have a history and a seed, for the inputs that require grad. The rest are
/// undefined. The graph is retained.
variable_list pull_back(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                        bool create_graph);

}  // namespace pullback::autograd
