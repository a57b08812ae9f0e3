#pragma once

#include "pullback/pullback.h"
#include "torch/types.h"

namespace torch::jit {
using ::pullback::IValue;
using ::pullback::pickle_load;
using ::pullback::pickle_save;
}  // namespace torch::jit
