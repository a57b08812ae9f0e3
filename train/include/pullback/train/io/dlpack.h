#pragma once

/// \file
/// Exchange of tensors with other libraries, through DLPack and without a copy.

#include <functional>

#include "pullback/engine/tensor.h"

// Defined in <dlpack/dlpack.h>, the second from DLPack 1.0 on.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace pullback {

/// Shares a CPU tensor's memory, without its history. The memory lives until the result's `deleter` is called.
DLManagedTensor* toDLPack(const Tensor& tensor);
DLManagedTensorVersioned* toDLPackVersioned(const Tensor& tensor);
/// With the flag that forbids the other library to write.
DLManagedTensorVersioned* toDLPackVersionedReadOnly(const Tensor& tensor);

/// A tensor over another library's CPU memory. It takes `managed` over, and calls its `deleter`, or the one given here,
/// when the memory's last user dies. If it throws, `managed` is still the caller's.
Tensor fromDLPack(DLManagedTensor* managed, std::function<void(void*)> deleter = {});
/// The same, except that read-only memory is copied and released at once, since any tensor can be written to.
Tensor fromDLPackVersioned(DLManagedTensorVersioned* managed, std::function<void(void*)> deleter = {});

}  // namespace pullback
#pragma GCC visibility pop
