#pragma once

#include "cpu/linalg/columns.h"

/// Householder's reflections, applied a panel at a time as matrix products. The largest element of a matrix should be
/// near one, so that no square overflows.
namespace pullback::kernels::columns {

/// Finds the reflection `1 - tau v v'` that leaves only `x[0]` of `count` elements, and returns `tau`. `x` is left
/// with that element, followed by all of `v` but its leading one.
template <class T>
T find_reflection(T* x, int64_t count);

/// LAPACK's form of QR: R in the upper triangle, and a reflection under each element of its diagonal.
template <class T>
void factorise_qr(MatrixOf<T> a, T* taus);

/// Turns `q`, the first columns of an identity, into those of the product of the first `count` reflections of `a`.
template <class T>
void form_q(MatrixOf<T> q, MatrixOf<T> a, const T* taus, int64_t count);

/// Multiplies any `c` by that product, from the left.
template <class T>
void multiply_by_q(MatrixOf<T> c, MatrixOf<T> a, const T* taus, int64_t count);

}  // namespace pullback::kernels::columns
