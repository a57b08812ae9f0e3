#pragma once

#include "pullback/kernels/internal/view.h"

/// Factorisations and solvers, computed in float64 for every floating dtype. The views of one call have the same
/// leading batch dimensions, and any strides. `info` is int32, one for each matrix: zero, or the position from 1 of the
/// pivot that failed. Pivots are int32 and count from 1.
namespace pullback::kernels {

/// An absent `b` is the identity.
void solve(const View& x, const View& info, const View& a, const View& b);
void solve_triangular(const View& x, const View& a, const View& b, bool upper, bool unit_diagonal);
/// Any of the outputs may be absent.
void determinant(const View& value, const View& sign, const View& log_magnitude, const View& a);
/// Reads and writes the lower triangle, and zeros the other.
void cholesky(const View& l, const View& info, const View& a);
void lu(const View& packed, const View& pivots, const View& info, const View& a, bool pivot);
/// The shapes of `q` and `r` say whether they are complete.
void qr(const View& q, const View& r, const View& a);

// These two set `info` to 1 for a matrix that is not finite. Their vectors may be absent.

/// Reads the lower triangle.
void eigh(const View& values, const View& vectors, const View& info, const View& a);
/// The shapes of `u` and `v` say whether they are complete.
void svd(const View& u, const View& s, const View& v, const View& info, const View& a);

/// The permutation matrices `p` of `a = p l u`. Waits for the device, and throws if a pivot is not a row.
void pivots_to_permutation(const View& p, const View& pivots);

}  // namespace pullback::kernels
