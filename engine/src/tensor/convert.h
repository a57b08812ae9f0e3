#pragma once

#include "pullback/engine/tensor.h"

namespace pullback {

/// Copies elements between any two devices and dtypes, broadcasting `from`, and records nothing.
void transfer(const Tensor& to, const Tensor& from, bool non_blocking = false);

}  // namespace pullback
