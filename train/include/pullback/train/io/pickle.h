#pragma once

/// \file
/// Values as Python's `torch.save` writes them, and as its `torch.load` reads them.

#include <vector>

#include "pullback/engine/ivalue_containers.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The bytes of a file that `torch.load(weights_only=True)` opens. Tensors come back on the CPU.
std::vector<char> pickle_save(const IValue& value);

/// The object in a file of `torch.save`, of any age, or in a bare pickle. Nothing in it is run, and what has no
/// counterpart here becomes an opaque value.
IValue pickle_load(const std::vector<char>& bytes);

}  // namespace pullback
#pragma GCC visibility pop
