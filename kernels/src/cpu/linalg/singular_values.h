#pragma once

#include "cpu/linalg/columns.h"

namespace pullback::kernels::columns {

/// The singular values of a square matrix whose largest element is near one, in descending order. The matrix is
/// spoiled. The vectors, if they are wanted, are computed in `T`. Returns whether the iteration converged.
template <class T>
bool decompose_singular(Matrix a, double* values, MatrixOf<T> u, MatrixOf<T> v);

}  // namespace pullback::kernels::columns
