#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/node.h"

namespace pullback {

/// Throws unless a recorded write into `self` would give the right gradients.
void check_recordable_write(const Tensor& self);

/// Counts a write into `self`, which may repeat elements. Throws if `self` may not be written.
void count_write(const Tensor& self, bool recorded);

/// Records that `self` now holds values, broadcast if need be, whose gradient goes along `source`.
void record_overwrite(const Tensor& self, autograd::Edge source);

/// Like `record_overwrite`, where `source` has the shape and dtype of `self` and already leads to its old value.
void record_rewrite(const Tensor& self, autograd::Edge source);

/// Counts, runs and records `write`: as a rewrite if `source` `continues` the history of `self`, or else as an
/// overwrite. Whatever else can fail comes before `write`.
void write_recorded(const Tensor& self, autograd::Edge source, bool continues, FunctionRef<void()> write);

}  // namespace pullback
