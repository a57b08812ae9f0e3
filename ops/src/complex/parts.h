#pragma once

#include <tuple>

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/complex_views.h"

/// How ops take complex tensors apart, so that the real kernels compute everything. All of this is differentiable: see
/// Note [The gradient of a complex number].
namespace pullback::complexes {

struct Parts {
  Tensor real, imag;
};

/// Views.
Parts parts_of(const Tensor& z);
/// The same in memory of their own, for parts that are read several times.
Parts planes_of(const Tensor& z);
/// The parts have one dtype and one device, and broadcast.
Tensor joined(const Tensor& real, const Tensor& imag);
inline Tensor joined(const Parts& parts) { return joined(parts.real, parts.imag); }

/// The complex form of an op that is linear in `self`, with real coefficients. A real `self` goes straight to `op`.
Tensor on_parts(const Tensor& self, FunctionRef<Tensor(const Tensor&)> op);
/// The complex form of one that is linear in each of two operands.
Tensor bilinear(const Tensor& a, const Tensor& b, FunctionRef<Tensor(const Tensor&, const Tensor&)> op);

/// The running products along `dim`, and the product over `dims`, which it keeps.
Tensor running_product(const Tensor& z, int64_t dim);
Tensor product_over(const Tensor& z, IntArrayRef dims);

// Linear algebra. The arguments have been checked, and the second result is the `info` of factorise.h.
std::tuple<Tensor, Tensor> solve(const Tensor& a, const Tensor& b);
std::tuple<Tensor, Tensor> cholesky(const Tensor& a, bool upper, bool check_errors);
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal);
/// Reads the lower triangle.
std::tuple<Tensor, Tensor> eigh(const Tensor& a, bool with_vectors);

}  // namespace pullback::complexes
