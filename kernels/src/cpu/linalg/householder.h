#pragma once

#include "cpu/linalg/columns.h"

/// Householder's reflections, applied a panel at a time as matrix products. The largest element of a matrix should be
/// near one, so that no square overflows.
namespace pullback::kernels::columns {

/// Finds the reflection `1 - tau v v'` that leaves only `x[0]` of `count` elements, and returns `tau`. `x` is left
/// with that element, followed by all of `v` but its leading one.
double find_reflection(double* x, int64_t count);

/// LAPACK's form of QR: R in the upper triangle, and a reflection under each element of its diagonal.
void factorise_qr(Matrix a, double* taus);

/// Turns `q`, the first columns of an identity, into those of the product of the first `count` reflections of `a`.
void form_q(Matrix q, Matrix a, const double* taus, int64_t count);

}  // namespace pullback::kernels::columns
