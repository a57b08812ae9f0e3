#pragma once

#include "cpu/linalg/columns.h"

namespace pullback::kernels::columns {

/// The eigenvalues, in rising order, of the finite symmetric matrix whose lower triangle is in `a`. It is not empty,
/// its largest element should be near one, and it is spoiled. The vectors, if they are wanted, are computed in `T`.
/// Returns whether the iteration converged.
template <class T>
bool decompose_symmetric(Matrix a, double* values, MatrixOf<T> vectors);

}  // namespace pullback::kernels::columns
