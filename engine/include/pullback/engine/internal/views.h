#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"

namespace pullback {

/// The pieces that one call returns together share a node, so a recorded write to one of them is refused.
enum class ViewKind { Single, OneOfMany };

/// A view of `source`, starting `offset` elements after its first one, for the op to `record`. The op has checked that
/// it lies within the storage.
Tensor make_view(const Tensor& source, IntArrayRef sizes, IntArrayRef strides, int64_t offset = 0,
                 ViewKind kind = ViewKind::Single);
/// The same for elements of any dtype.
Tensor make_view(const Tensor& source, StridedView elements);

/// Where a view's elements would lie in a contiguous tensor of its source's shape.
struct Placement {
  Dims strides;
  int64_t offset;
};

/// Records `view`, which `make_view` made of `source`. `placement` repeats no element. The engine then adds the
/// gradient straight into that part of the source's, so `x[t]` in a loop costs backward no more than its own elements.
Tensor record_part(const char* name, const Tensor& source, Tensor view, const Placement& placement);

/// Any view at all of `source`'s storage, starting `storage_offset` elements into it, with its gradient. Throws if it
/// leaves the storage. Where `source` repeats elements, each copy receives the whole gradient of its address.
Tensor strided_view(const Tensor& source, IntArrayRef sizes, IntArrayRef strides, int64_t storage_offset);

/// For `unsqueeze_` and its kind: `self` takes the geometry and the history of `make()`, a view of it.
Tensor& become_view(const Tensor& self, FunctionRef<Tensor()> make);

/// Sums `tensor` down to `sizes`, which broadcast to its own. Floating dtypes only; differentiable.
Tensor sum_to(const Tensor& tensor, IntArrayRef sizes);

}  // namespace pullback
