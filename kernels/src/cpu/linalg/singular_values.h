#pragma once

#include "cpu/linalg/columns.h"

namespace pullback::kernels::columns {

/// The singular values of a square matrix whose largest element is near one, in descending order. If vectors are
/// wanted, the left ones replace `a` and the right ones fill `v`. If not, both are spoiled. Returns whether it
/// converged.
bool decompose_singular(Matrix a, double* values, Matrix v, bool with_vectors);

}  // namespace pullback::kernels::columns
