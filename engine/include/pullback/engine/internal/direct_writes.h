#pragma once

#include <functional>

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/sparse.h"

/// For recorded ops that write or read a few of many elements, and so must not pass over the rest in either direction.
namespace pullback {

/// `give_history` gets a stand-in for the op's result, and returns it recorded, saving neither it nor `self`. Then
/// `write`, a kernel that needs nothing more, changes `self`. A failure changes nothing.
Tensor& write_directly(const Tensor& self, FunctionRef<Tensor(Tensor)> give_history, FunctionRef<void()> write);

/// Whether nothing else can see `grad`, so that the formula of a node's last edge may write into it and return it.
bool may_overwrite(const Tensor& grad);

/// Adds an op's incoming gradient into `sum`, which has its source's shape, with differentiable in-place ops.
using AddGradient = std::function<void(const Tensor& sum, const Tensor& grad)>;

/// Turns an op's incoming gradient into rows of its source's, which is a matrix. They may be views.
using AsRows = std::function<sparse::Rows(const Tensor& grad)>;

/// Records `result`, which was read from `source`. The engine lets `add` write straight into the sum of the source's
/// gradients. `add` lives as long as the node, and may hold tensors that have no history and that nobody can change.
/// With `as_rows` the gradient of a leaf is sparse, unless it has dense terms too or is to have history.
Tensor record_read(const char* name, const Tensor& source, Tensor result, AddGradient add, AsRows as_rows = {});

}  // namespace pullback
