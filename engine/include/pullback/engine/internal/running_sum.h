#pragma once

#include "pullback/engine/tensor.h"

namespace pullback {

/// For a `wrt` formula whose kernel can add as it stores: the sum that the formula's result is about to join, or null
/// if that may not be written. The formula then returns an undefined tensor. Whether there is one depends on the number
/// of threads, so it must leave the very bits that adding its result would.
const Tensor* running_sum();

}  // namespace pullback
