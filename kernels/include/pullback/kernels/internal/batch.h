#pragma once

#include "pullback/kernels/internal/kept_call.h"

namespace pullback::kernels {

/// The examples for which one call is to be made.
struct Examples {
  int64_t count;
  /// For each operand, the bytes from one example's memory to the next's, or zero if they share it. Only `contract` and
  /// `convolve_for_weight` may have a shared output, which receives the sum over the examples.
  ArrayRef<int64_t> steps;
  /// Each example draws numbers of its own, and so does each value of this. With zero they all draw the same.
  uint64_t stream;
  /// Uninitialised memory that lives until the call has been dispatched.
  FunctionRef<View(Ref<const Geometry>)> allocate;
};

/// Makes `call`, whose operands are the first example's, for all: as one call of a batch where the kernel has a rule,
/// and otherwise in a loop. The call is used up.
void dispatch_batched(KeptCall& call, const Examples& examples);

}  // namespace pullback::kernels
