#pragma once

/// \file
/// Complex numbers and their parts. docs/complex.md lists the other ops that take them.

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// From real and imaginary parts, or from magnitudes and angles: both float32 or both float64. They broadcast.
PULLBACK_WITH_OUT(complex, const Tensor& real, const Tensor& imag);
PULLBACK_WITH_OUT(polar, const Tensor& abs, const Tensor& angle);

/// Views between complex numbers and a last dimension that holds their two parts, side by side in memory.
Tensor view_as_real(const Tensor& self);
Tensor view_as_complex(const Tensor& self);

/// Views of the parts. A real tensor is its own real part, and has no imaginary one.
Tensor real(const Tensor& self);
Tensor imag(const Tensor& self);

/// From -pi to pi.
PULLBACK_WITH_OUT(angle, const Tensor& self);

/// A copy of a complex tensor, or a real tensor itself.
Tensor conj(const Tensor& self);
PULLBACK_FORMS(conj_physical);
/// The tensor itself, since `conj` leaves nothing for later.
Tensor resolve_conj(const Tensor& self);
Tensor resolve_neg(const Tensor& self);
inline bool is_conj(const Tensor& self) { return self.is_conj(); }
inline bool is_neg(const Tensor& self) { return self.is_neg(); }

/// Whether each imaginary part is zero.
Tensor isreal(const Tensor& self);

/// The complex eigenvalues, in no particular order, and the eigenvectors as columns, of any square matrices. Each
/// vector has length 1, and its largest element is real and positive.
PULLBACK_PAIR_WITH_OUT(linalg_eig, const Tensor& a);
PULLBACK_WITH_OUT(linalg_eigvals, const Tensor& a);

}  // namespace pullback
#pragma GCC visibility pop
