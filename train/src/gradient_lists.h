#pragma once

#include <vector>

#include "pullback/engine/tensor.h"

/// Work on all of a model's gradients at once, with one kernel for each device. They are floating and not empty, sparse
/// ones stay so, and no history is recorded.
namespace pullback {

/// The `p`-norm of each, for which the host waits once on each device.
std::vector<double> norm_of_each(TensorList gradients, double p);

/// Whatever can fail comes before the first is changed.
void scale_each(TensorList gradients, double factor);

}  // namespace pullback
