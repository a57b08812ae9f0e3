#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"

/// For recorded in-place ops that change a few of many elements, and so must not copy the rest in either direction.
namespace pullback {

/// `give_history` gets a stand-in for the op's result, and returns it recorded, saving neither it nor `self`. Then
/// `write`, a kernel that needs nothing more, changes `self`. A failure changes nothing.
Tensor& write_directly(const Tensor& self, FunctionRef<Tensor(Tensor)> give_history, FunctionRef<void()> write);

/// Whether nothing else can see `grad`, so that the formula of a node's last edge may write into it and return it.
bool may_overwrite(const Tensor& grad);

}  // namespace pullback
