#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Makes an in-place op of its out-of-place twin: runs `compute`, then moves the values and the history into `self`.
/// What the twin saves of `self` is copied first, and a failure changes nothing.
///
///     return write_in_place(self, [&] { return cumsum(self, dim); });
Tensor& write_in_place(const Tensor& self, FunctionRef<Tensor()> compute);

/// Makes an `_out` op of a result: resizes `out` if need be, and copies. Refuses a result that has history.
Tensor& write_out(const Tensor& out, const Tensor& result);

/// Counts a write that a kernel is about to make straight into `self`. For use after every argument is checked, and
/// only when `records(self, operands...)` is false. Throws if `self` repeats elements or may not be written.
Tensor& begin_write(const Tensor& self);

/// Whether the memory from the first to the last element of each has a byte in common.
bool may_overlap(const Tensor& a, const Tensor& b);

/// `operand`, or a copy of it if writing `destination` element by element could change it before it is read.
Tensor safe_to_read(const Tensor& operand, const Tensor& destination);

/// What in-place methods return.
inline Tensor& as_result(const Tensor& self) { return const_cast<Tensor&>(self); }

}  // namespace pullback
#pragma GCC visibility pop
