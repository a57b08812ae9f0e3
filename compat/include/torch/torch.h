#pragma once

#include "pullback/compat/jit.h"
#include "pullback/pullback.h"
#include "torch/types.h"

namespace at {
using ::pullback::nn::utils::rnn::pad_sequence;
}
