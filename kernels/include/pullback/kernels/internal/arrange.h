#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/view.h"

/// Kernels whose result at an element follows from its position.
namespace pullback::kernels {

/// `out[i] = origin + step * (first + i)`, for a contiguous float32, float64 or int64 vector.
void sequence(const View& out, const Scalar& origin, const Scalar& step, int64_t first = 0);

/// Copies `in` with each of `dims` reversed.
void flip(const View& out, const View& in, const Dims& dims);

/// Copies the elements of each matrix whose column minus row is from `lowest` to `highest`, and zeroes the others.
/// `out` is contiguous, and the bounds are no further out than the matrix is large.
void keep_band(const View& out, const View& in, int64_t lowest, int64_t highest);

}  // namespace pullback::kernels
