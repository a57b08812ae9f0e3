// Linear algebra on complex matrices. Solvers see each number `x + iy` as the real block `[x, -y; y, x]`, which costs
// twice the arithmetic, and gives them their gradients.

#include "pullback/ops/linalg.h"

#include "complex/parts.h"
#include "linalg/matrices.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/eigen.h"
#include "pullback/ops/complex.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

using matrices::batch_of, matrices::Pair;

// Each row becomes two: its real parts, and then its imaginary ones.
Tensor as_real_rows(const Tensor& a) { return as_pairs(a).transpose(-1, -2).flatten(-3, -2); }

Tensor from_real_rows(const Tensor& a) {
  return complex_from(a.unflatten(-2, {a.size(-2) / 2, 2}).transpose(-1, -2).clone(MemoryFormat::Contiguous));
}

Tensor as_real_blocks(const Tensor& a) {
  const auto [x, y] = complexes::parts_of(a);
  const Tensor upper = stack({x, y.neg()}, -1);
  return stack({upper, stack({y, x}, -1)}, -3).reshape(matrices::joined(batch_of(a), {2 * a.size(-2), 2 * a.size(-1)}));
}

Tensor halved_positions(const Tensor& info) { return info.add(1).bitwise_right_shift(1); }

StridedView part_or_absent(const Tensor& tensor, kernels::ComplexPart part) {
  return tensor.is_complex()                  ? part_of(raw(tensor), part)
         : part == kernels::ComplexPart::Real ? raw(tensor)
                                              : StridedView();
}

// Each element of `terms` over its column's eigenvalue less its row's, with zeros on the diagonal.
Tensor over_gaps(const Tensor& terms, const Tensor& values) {
  const Tensor diagonal = matrices::identity_like(values).ne(0);
  const Tensor across = values.unsqueeze(-2);
  return terms.masked_fill(diagonal, 0).div(across.sub(values.unsqueeze(-1)).masked_fill(diagonal, 1).conj());
}

// It is right for a loss that depends on no vector's phase.
void eigensystem_backward(const JointBackward& backward, bool hermitian) {
  const Tensor &values = backward.saved(0), &vectors = backward.saved(1), adjoint = vectors.mH();
  Tensor middle = backward.grad_or_zeros(0).to(vectors.scalar_type()).diag_embed();
  if (const auto grad = backward.grad(1)) {
    const Tensor overlaps = adjoint.matmul(*grad);
    // What would only change a vector's length is taken out.
    const Tensor turns =
        hermitian ? overlaps.sub(overlaps.mH()).div(2)
                  : overlaps.sub(adjoint.matmul(vectors).mul(real(overlaps.diagonal(0, -2, -1)).unsqueeze(-2)));
    middle = middle.add(over_gaps(turns, values));
  }
  const Tensor right = middle.matmul(adjoint);
  backward.set(0, hermitian ? vectors.matmul(right) : std::get<0>(complexes::solve(adjoint, right)));
}

// Makes each vector's largest element real and positive. No loss can then depend on the phase that the solver chose.
Tensor with_fixed_phases(const Tensor& vectors) {
  if (vectors.numel() == 0) return vectors;
  return vectors.mul(vectors.gather(-2, vectors.detach().abs().argmax(-2, true)).sgn().conj());
}

Pair eigensystem(const Tensor& a, bool hermitian, bool with_vectors) {
  using enum kernels::ComplexPart;
  const ScalarType dtype = toComplexType(a.scalar_type());
  const Tensor info = matrices::allocate_info(batch_of(a), a);
  const Tensor values =
      allocate(a.sizes().slice(0, a.dim() - 1), hermitian ? toRealValueType(dtype) : dtype, a.device());
  const Tensor vectors = with_vectors || records(a) ? allocate(a.sizes(), dtype, a.device()) : Tensor();
  kernels::eig(part_or_absent(values, Real), part_or_absent(values, Imaginary), part_or_absent(vectors, Real),
               part_or_absent(vectors, Imaginary), raw(info), part_or_absent(a, Real), part_or_absent(a, Imaginary),
               hermitian);
  matrices::check_info(info, "holds NaN or infinity, or its eigenvalues do not converge.");
  if (records(a))
    record_joint(hermitian ? "LinalgEighBackward0" : "LinalgEigBackward0", {values, vectors}, {a}, {values, vectors},
                 [hermitian](const JointBackward& backward) { eigensystem_backward(backward, hermitian); });
  return {values, with_vectors ? with_fixed_phases(vectors) : Tensor()};
}

}  // namespace

Pair complexes::solve(const Tensor& a, const Tensor& b) {
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  const Tensor blocks = as_real_blocks(a), rows = as_real_rows(b);
  // With every batch dimension, `b` cannot be taken for vectors.
  const Dims sizes = matrices::joined(batch, {rows.size(-2), rows.size(-1)});
  const auto [x, info] = linalg_solve_ex(blocks, rows.expand(sizes));
  return {from_real_rows(x), halved_positions(info)};
}

Pair complexes::cholesky(const Tensor& a, bool upper, bool check_errors) {
  const auto [blocks, info] = linalg_cholesky_ex(as_real_blocks(upper ? a.mH() : a));
  const Tensor factor = from_real_rows(blocks.slice(-1, 0, std::nullopt, 2)), positions = halved_positions(info);
  if (check_errors)
    matrices::check_info(positions, "is not positive definite: its leading minor of order {} is not positive.");
  return {upper ? factor.mH() : factor, positions};
}

// The blocks are triangular only where the diagonal is real, so each row is first divided by its own.
Tensor complexes::solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool unit_diagonal) {
  const Tensor others = upper ? a.triu(1) : a.tril(-1), diagonal = a.diagonal(0, -2, -1).unsqueeze(-1);
  const Tensor blocks = as_real_blocks(unit_diagonal ? others : others.div(diagonal));
  return from_real_rows(linalg_solve_triangular(blocks, as_real_rows(unit_diagonal ? b : b.div(diagonal)), upper,
                                                /*left=*/true, /*unitriangular=*/true));
}

Pair complexes::eigh(const Tensor& a, bool with_vectors) { return eigensystem(a, /*hermitian=*/true, with_vectors); }

Pair linalg_eig(const Tensor& a) {
  PULLBACK_OP("linalg_eig", a);
  matrices::check_square(a);
  return eigensystem(a, /*hermitian=*/false, /*with_vectors=*/true);
}

Tensor linalg_eigvals(const Tensor& a) {
  PULLBACK_OP("linalg_eigvals", a);
  matrices::check_square(a);
  return std::get<0>(eigensystem(a, /*hermitian=*/false, /*with_vectors=*/false));
}

std::tuple<Tensor&, Tensor&> linalg_eig_out(const Tensor& out0, const Tensor& out1, const Tensor& a) {
  PULLBACK_OP("linalg_eig_out", out0, out1, a);
  PULLBACK_CHECK(out0.is_complex() && out1.is_complex(), TypeError, "the outputs {} and {} must be complex.", out0,
                 out1);
  const auto [values, vectors] = linalg_eig(a);
  return {write_out(out0, values), write_out(out1, vectors)};
}

Tensor& linalg_eigvals_out(const Tensor& out, const Tensor& a) {
  PULLBACK_OP("linalg_eigvals_out", out, a);
  return write_out(out, linalg_eigvals(a));
}

}  // namespace pullback
