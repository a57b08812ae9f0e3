#pragma once

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Factorisations and solvers, in the operand's own precision, which for 16 bits is float32. Eigenvalues and singular
/// values are found in float64. The views of one call have the same leading batch dimensions, and any strides. `info`
/// is int32, one for each matrix: zero, or the position from 1 of the pivot that failed. Pivots are int32 and count
/// from 1.
namespace pullback::kernels {

/// An absent `b` is the identity.
extern Kernel<void(Out x, Out info, In a, In b)> solve;
extern Kernel<void(Out x, In a, In b, bool upper, bool unit_diagonal)> solve_triangular;
/// Any of the outputs may be absent.
extern Kernel<void(Out value, Out sign, Out log_magnitude, In a)> determinant;
/// Reads and writes the lower triangle, and zeros the other.
extern Kernel<void(Out l, Out info, In a)> cholesky;
extern Kernel<void(Out packed, Out pivots, Out info, In a, bool pivot)> lu;
/// The shapes of `q` and `r` say whether they are complete.
extern Kernel<void(Out q, Out r, In a)> qr;

// These two set `info` to 1 for a matrix that is not finite. Their vectors may be absent.

/// Reads the lower triangle.
extern Kernel<void(Out values, Out vectors, Out info, In a)> eigh;
/// The shapes of `u` and `v` say whether they are complete.
extern Kernel<void(Out u, Out s, Out v, Out info, In a)> svd;

/// The permutation matrices `p` of `a = p l u`. Throws if a pivot is not a row.
extern Kernel<void(Out p, In pivots)> pivots_to_permutation;

}  // namespace pullback::kernels
#pragma GCC visibility pop
