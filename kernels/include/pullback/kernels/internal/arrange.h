#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Kernels whose result at an element follows from its position.
namespace pullback::kernels {

/// `out[i] = origin + step * (first + i)`, for a contiguous float32, float64 or int64 vector.
extern Kernel<void(Out out, const Scalar& origin, const Scalar& step, int64_t first)> sequence;

/// Copies `in` with each of `dims` reversed.
extern Kernel<void(Out out, In in, const Dims& dims)> flip;

/// Copies the elements of each matrix whose column minus row is from `lowest` to `highest`, and zeroes the others.
/// `out` is contiguous, and the bounds are no further out than the matrix is large.
extern Kernel<void(Out out, In in, int64_t lowest, int64_t highest)> keep_band;

}  // namespace pullback::kernels
#pragma GCC visibility pop
