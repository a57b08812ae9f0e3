#pragma once

#include "cpu/linalg/columns.h"

namespace pullback::kernels::columns {

/// The eigenvalues, in rising order, of the finite symmetric matrix whose lower triangle is in `a`. It has two rows or
/// more, and its largest element should be near one. `a` is left with the eigenvectors, or with nothing of use.
/// Returns whether the iteration converged.
bool decompose_symmetric(Matrix a, double* values, bool with_vectors);

}  // namespace pullback::kernels::columns
