#pragma once

#include "pullback/engine/internal/op.h"

namespace pullback::debug {

/// Throws if the tensor is over a `from_blob` buffer that is certainly gone.
void check_borrowed(const Tensor& tensor);

}  // namespace pullback::debug
