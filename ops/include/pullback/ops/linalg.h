#pragma once

/// \file
/// Linear algebra on the last two dimensions of float32 and float64 tensors; the others are a batch. A matrix that is
/// unfit for its factorisation throws `LinAlgError`. The `_ex` forms instead return an int32 code for each matrix:
/// zero, or the position, from 1, of the pivot that failed.

#include <optional>
#include <string_view>
#include <tuple>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

// Inverses and solvers

PULLBACK_WITH_OUT(linalg_inv, const Tensor& a);
PULLBACK_WITH_OUT(inverse, const Tensor& self);
PULLBACK_PAIR_WITH_OUT(linalg_inv_ex, const Tensor& a, bool check_errors = false);
/// Solves `a x = b`, or `x a = b`. `b` is a batch of vectors if it has one dimension or the shape of `a` less the last.
PULLBACK_WITH_OUT(linalg_solve, const Tensor& a, const Tensor& b, bool left = true);
PULLBACK_PAIR_WITH_OUT(linalg_solve_ex, const Tensor& a, const Tensor& b, bool left = true, bool check_errors = false);
/// Reads one triangle of `a` alone, and takes its diagonal to be ones if `unitriangular`.
PULLBACK_WITH_OUT(linalg_solve_triangular, const Tensor& a, const Tensor& b, bool upper, bool left = true,
                  bool unitriangular = false);
/// The solution, and a copy of `a`.
PULLBACK_PAIR_WITH_OUT(triangular_solve, const Tensor& b, const Tensor& a, bool upper = true, bool transpose = false,
                       bool unitriangular = false);

// Determinants

PULLBACK_WITH_OUT(linalg_det, const Tensor& a);
Tensor det(const Tensor& self);
/// The determinant's sign and the logarithm of its magnitude.
PULLBACK_PAIR_WITH_OUT(linalg_slogdet, const Tensor& a);
PULLBACK_PAIR_WITH_OUT(slogdet, const Tensor& self);
/// NaN where the determinant is negative.
Tensor logdet(const Tensor& self);

// Cholesky

/// The triangular `l` with `a = l l'`, or its transpose. Reads that triangle of `a` alone; the gradient is symmetric.
PULLBACK_WITH_OUT(linalg_cholesky, const Tensor& a, bool upper = false);
Tensor cholesky(const Tensor& self, bool upper = false);
PULLBACK_PAIR_WITH_OUT(linalg_cholesky_ex, const Tensor& a, bool upper = false, bool check_errors = false);
/// Solves with, or inverts, the matrix whose Cholesky factor is given.
PULLBACK_WITH_OUT(cholesky_solve, const Tensor& b, const Tensor& factor, bool upper = false);
PULLBACK_WITH_OUT(cholesky_inverse, const Tensor& factor, bool upper = false);

// LU

/// Both triangles in one matrix, and the int32 row, from 1, that each step swapped in.
PULLBACK_PAIR_WITH_OUT(linalg_lu_factor, const Tensor& a, bool pivot = true);
PULLBACK_TRIPLE_WITH_OUT(linalg_lu_factor_ex, const Tensor& a, bool pivot = true, bool check_errors = false);
/// `p`, `l` and `u` with `a = p l u`. A part that was not asked for is empty.
PULLBACK_TRIPLE_WITH_OUT(linalg_lu, const Tensor& a, bool pivot = true);
PULLBACK_TRIPLE_WITH_OUT(lu_unpack, const Tensor& lu, const Tensor& pivots, bool unpack_data = true,
                         bool unpack_pivots = true);
/// Solves with the matrix that `linalg_lu_factor` factorised, or with its transpose if `adjoint`.
PULLBACK_WITH_OUT(linalg_lu_solve, const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left = true,
                  bool adjoint = false);
PULLBACK_WITH_OUT(lu_solve, const Tensor& b, const Tensor& lu, const Tensor& pivots);

// Orthogonal factorisations

/// `mode` is "reduced", "complete" or "r", which leaves `q` empty.
PULLBACK_PAIR_WITH_OUT(linalg_qr, const Tensor& a, std::string_view mode = "reduced");
std::tuple<Tensor, Tensor> qr(const Tensor& self, bool some = true);
/// The ascending eigenvalues, and the eigenvectors as columns, of the symmetric matrix whose "L" or "U" triangle is
/// given. The gradient is symmetric.
PULLBACK_PAIR_WITH_OUT(linalg_eigh, const Tensor& a, std::string_view triangle = "L");
PULLBACK_WITH_OUT(linalg_eigvalsh, const Tensor& a, std::string_view triangle = "L");
/// `u`, the descending singular values and the transpose of `v`. There are no drivers to choose from.
PULLBACK_TRIPLE_WITH_OUT(linalg_svd, const Tensor& a, bool full_matrices = true,
                         std::optional<std::string_view> driver = std::nullopt);
PULLBACK_WITH_OUT(linalg_svdvals, const Tensor& a, std::optional<std::string_view> driver = std::nullopt);
/// `u`, the singular values and `v` itself.
PULLBACK_TRIPLE_WITH_OUT(svd, const Tensor& self, bool some = true, bool compute_uv = true);

// Rank and least squares

/// The pseudoinverse, and the rank. A singular value counts as zero unless it exceeds both `atol` and `rtol` times the
/// largest.
PULLBACK_WITH_OUT(linalg_pinv, const Tensor& a, const std::optional<Tensor>& atol = {},
                  const std::optional<Tensor>& rtol = {}, bool hermitian = false);
PULLBACK_WITH_OUT(linalg_pinv, const Tensor& a, std::optional<double> atol, std::optional<double> rtol,
                  bool hermitian = false);
PULLBACK_WITH_OUT(linalg_pinv, const Tensor& a, double rcond, bool hermitian = false);
Tensor pinverse(const Tensor& self, double rcond = 1e-15);
PULLBACK_WITH_OUT(linalg_matrix_rank, const Tensor& a, const std::optional<Tensor>& atol = {},
                  const std::optional<Tensor>& rtol = {}, bool hermitian = false);
PULLBACK_WITH_OUT(linalg_matrix_rank, const Tensor& a, std::optional<double> atol, std::optional<double> rtol,
                  bool hermitian = false);
PULLBACK_WITH_OUT(linalg_matrix_rank, const Tensor& a, double tol, bool hermitian = false);
/// The shortest `x` that minimises `|a x - b|`, the squared residuals, the rank and the singular values. `driver`
/// ("gels", "gelsy", "gelsd" or "gelss") decides only which of the last three are left empty.
std::tuple<Tensor, Tensor, Tensor, Tensor> linalg_lstsq(const Tensor& a, const Tensor& b,
                                                        std::optional<double> rcond = std::nullopt,
                                                        std::optional<std::string_view> driver = std::nullopt);

// Norms and functions of matrices

/// `ord` is "fro", "nuc", or plus or minus 1, 2 or infinity.
Tensor linalg_matrix_norm(const Tensor& a, const Scalar& ord, IntArrayRef dim = {-2, -1}, bool keepdim = false,
                          std::optional<ScalarType> dtype = std::nullopt);
Tensor linalg_matrix_norm(const Tensor& a, std::string_view ord = "fro", IntArrayRef dim = {-2, -1},
                          bool keepdim = false, std::optional<ScalarType> dtype = std::nullopt);
/// Keeps a string literal from being taken for a `Scalar`.
template <class Char>
[[gnu::always_inline]] inline Tensor linalg_matrix_norm(const Tensor& a, const Char* ord, IntArrayRef dim = {-2, -1},
                                                        bool keepdim = false,
                                                        std::optional<ScalarType> dtype = std::nullopt) {
  return linalg_matrix_norm(a, std::string_view(ord), dim, keepdim, dtype);
}
PULLBACK_WITH_OUT(nuclear_norm, const Tensor& self, bool keepdim = false);
PULLBACK_WITH_OUT(nuclear_norm, const Tensor& self, IntArrayRef dim, bool keepdim = false);
/// The norm of a matrix times that of its inverse.
PULLBACK_WITH_OUT(linalg_cond, const Tensor& a, const std::optional<Scalar>& p = std::nullopt);
PULLBACK_WITH_OUT(linalg_cond, const Tensor& a, std::string_view p);
PULLBACK_WITH_OUT(linalg_matrix_exp, const Tensor& a);
Tensor matrix_exp(const Tensor& self);

}  // namespace pullback
#pragma GCC visibility pop
