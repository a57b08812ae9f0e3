#pragma once

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// The eigenproblem whose vectors are complex, in the manner of factorise.h, with each operand as its two parts. The
/// vectors may be absent, as may `a_imag`. If `hermitian`, it reads the lower triangle, the values ascend and
/// `values_imag` is absent. `info` is 1 for a matrix that is not finite, or on which the iteration does not converge.
extern Kernel<void(Out values_real, Out values_imag, Out vectors_real, Out vectors_imag, Out info, In a_real, In a_imag,
                   bool hermitian)>
    eig;

}  // namespace pullback::kernels
#pragma GCC visibility pop
