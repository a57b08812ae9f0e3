#pragma once

#include "pullback/engine/internal/op.h"

#pragma GCC visibility push(default)
/// The differentiable steps between a complex tensor and the pairs of real numbers that it is made of.
///
/// Note [The gradient of a complex number]
/// As in PyTorch, the gradient for `x + iy` is `dL/dx + i dL/dy`: the pair's own gradient, seen as a complex number. So
/// whatever is computed from the pairs by real ops has the right gradient to every order, and a holomorphic function's
/// formula multiplies by the conjugate of its derivative. A real operand receives the real part of what a formula
/// returns.
namespace pullback {

/// A view with a last dimension of two. A tensor that is real or undefined stays as it is.
Tensor as_pairs(const Tensor& tensor);

/// A view of a complex tensor's real parts.
Tensor real_part(const Tensor& tensor);

/// Whether the strides and the offset of float32 or float64 pairs let them be seen as complex numbers.
bool lies_like_complex(const Tensor& pairs);
/// A view of such pairs.
Tensor as_complex(const Tensor& pairs);
/// For pairs in any layout that nothing else will write: no view, but over their memory if it can be.
Tensor complex_from(const Tensor& pairs);

}  // namespace pullback
#pragma GCC visibility pop
