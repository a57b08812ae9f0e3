#pragma once

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/view.h"

/// The kernels that the engine itself needs. As for all kernels, the caller has checked the arguments, they are on one
/// device, and an output either is an input, element for element, or does not overlap it.
namespace pullback::kernels {

/// Converts between any two dtypes and broadcasts `from`.
void copy(const View& to, const View& from);

void fill(const View& to, const Scalar& value);

/// `out = a + b`, in one floating dtype and one shape.
void add_gradients(const View& out, const View& a, const View& b);

/// Sums `in` over the dimensions along which `out` broadcasts to it. Both have the same floating dtype.
void sum_to(const View& out, const View& in);

/// `to += from`, one element after another, so that elements of `to` may share an address.
void add_serially(const View& to, const View& from);

}  // namespace pullback::kernels
