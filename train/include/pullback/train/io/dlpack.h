#pragma once

/// \file
/// Exchange of tensors with other libraries, through DLPack and without a copy.

#include "pullback/engine/tensor.h"

// Defined in <dlpack/dlpack.h>.
struct DLManagedTensor;

namespace pullback {

/// Shares a CPU tensor's memory, without its history. The memory lives until the result's `deleter` is called.
DLManagedTensor* toDLPack(const Tensor& tensor);

/// A tensor over another library's CPU memory. It takes `managed` over, and calls its `deleter` when the memory's last
/// user dies. If it throws, `managed` is still the caller's.
Tensor fromDLPack(DLManagedTensor* managed);

}  // namespace pullback
