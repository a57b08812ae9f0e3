#pragma once

#include "pullback/engine/internal/sparse.h"

/// How backward builds a sparse gradient. Its terms wait in a list, so that the cost is linear in their number.
namespace pullback::sparse {

/// `sum` is undefined or sparse. The term may have any strides, and others may read it.
void add_term(Tensor& sum, Rows term, int64_t height);
/// Copies the terms into rows that nothing else can reach.
void join_terms(const Tensor& sum);

/// Adds one sparse gradient into another of its shape, dtype and device.
void add_into(const Tensor& sum, const Tensor& addend);

/// A sparse copy.
Tensor converted(const Tensor& gradient, Device device, ScalarType dtype);
/// Leaves it without rows.
void clear(const Tensor& gradient);

}  // namespace pullback::sparse
