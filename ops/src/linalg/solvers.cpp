// Inverses, solvers, determinants, and the triangular factorisations behind them.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "autocast.h"
#include "complex/parts.h"
#include "linalg/matrices.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/factorise.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"

namespace pullback {
namespace {

using namespace matrices;

constexpr const char* kSingular =
    "is singular: pivot {} is zero. Add a small multiple of the identity, or use linalg_pinv or linalg_lstsq.";

// Gradients are not checked: at a singular matrix they are infinite, like that of a division by zero.
Pair invert(const Tensor& a) {
  if (a.is_complex()) return complexes::solve(a, identity_like(a));
  const Tensor info = allocate_info(batch_of(a), a), x = allocate_matrices(batch_of(a), a.size(-1), a.size(-1), a);
  kernels::solve(raw(x), raw(info), raw(a), {});
  const auto formula = [](const Tensor& grad, const Tensor& x) { return x.mT().matmul(grad).matmul(x.mT()).neg(); };
  return {record("LinalgInvExBackward0", x, wrt(a, saving(kResult), formula)), info};
}

Tensor inverse_transpose(const Tensor& a) { return std::get<0>(invert(a)).mT(); }

Pair solve_left(const Tensor& a, const Tensor& b) {
  if (a.is_complex()) return complexes::solve(a, b);
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  const Tensor info = allocate_info(batch, a), x = allocate_matrices(batch, b.size(-2), b.size(-1), b);
  kernels::solve(raw(x), raw(info), over_batch(a, batch), over_batch(b, batch));
  record_joint("LinalgSolveExBackward0", {x}, {a, b}, {a, records(a) ? x : Tensor()},
               [](const JointBackward& backward) {
                 const Tensor b_grad = std::get<0>(solve_left(backward.saved(0).mT(), backward.grad_or_zeros()));
                 if (backward.wants(0)) backward.set(0, b_grad.matmul(backward.saved(1).mT()).neg());
                 if (backward.wants(1)) backward.set(1, b_grad);
               });
  return {x, info};
}

// `a`'s triangle, inverted, times `b`.
Tensor divide_left(const Tensor& a, const Tensor& b, bool upper, bool unit = false) {
  if (a.is_complex()) return complexes::solve_triangular(a, b, upper, unit);
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  Tensor x = allocate_matrices(batch, b.size(-2), b.size(-1), b);
  kernels::solve_triangular(raw(x), over_batch(a, batch), over_batch(b, batch), upper, unit);
  record_joint("LinalgSolveTriangularBackward0", {x}, {a, b}, {a, records(a) ? x : Tensor()},
               [upper, unit](const JointBackward& backward) {
                 const Tensor b_grad = divide_left(backward.saved(0).mT(), backward.grad_or_zeros(), !upper, unit);
                 if (backward.wants(1)) backward.set(1, b_grad);
                 if (!backward.wants(0)) return;
                 const Tensor whole = b_grad.matmul(backward.saved(1).mT()).neg();
                 backward.set(0, upper ? whole.triu(unit) : whole.tril(-int64_t{unit}));
               });
  return x;
}

// `b` times `a`'s triangle, inverted.
Tensor divide_right(const Tensor& b, const Tensor& a, bool upper, bool unit = false) {
  return divide_left(a.mT(), b.mT(), !upper, unit).mT();
}

// The transposed adjugate, which exists where the inverse does not.
Tensor cofactors(const Tensor& a) {
  if (a.size(-1) == 1) return ones_like(a);
  const auto [u, s, vh] = linalg_svd(a);
  const Tensor diagonal = identity_like(a).to(kBool);
  const Tensor others = s.unsqueeze(-2).expand(a.sizes()).masked_fill(diagonal, 1).prod(-1);
  const Tensor orientation = linalg_det(u.detach()).mul(linalg_det(vh.detach())).sign();
  return u.mul(others.unsqueeze(-2)).matmul(vh).mul(per_matrix(orientation));
}

// The lower triangle of `l' x`, for a lower `l`. In bands of rows, it takes a third of a whole product's work.
Tensor lower_product(const Tensor& l, const Tensor& x) {
  constexpr int64_t kMinBand = 64, kBands = 4;
  const int64_t n = l.size(-1);
  if (n < kBands * kMinBand) return l.mT().matmul(x).tril();
  std::vector<Tensor> bands;
  for (int64_t band = 0; band < kBands; ++band) {
    const int64_t first = n * band / kBands, last = n * (band + 1) / kBands;
    const Tensor rows = l.slice(-2, first).slice(-1, first, last).mT().matmul(x.slice(-2, first).slice(-1, 0, last));
    bands.push_back(constant_pad_nd(rows.tril(first), {0, n - last}));
  }
  return cat(bands, -2);
}

Tensor cholesky_gradient(const Tensor& grad, const Tensor& l) {
  const Tensor half = lower_product(l, grad), middle = half.add(half.tril(-1).mT()).mul(0.5);
  // It is symmetric, and its transpose has the solver's layout.
  return divide_right(divide_left(l.mT(), middle.mT(), /*upper=*/true), l, /*upper=*/false);
}

Tensor permutation_of(const Tensor& lu, const Tensor& pivots) {
  const Dims sizes = joined(batch_of(lu), {std::min(lu.size(-2), lu.size(-1))});
  PULLBACK_CHECK(pivots.scalar_type() == kInt, TypeError, "the pivots are {}, but must be int32.", pivots);
  PULLBACK_CHECK(sizes == pivots.sizes(), ShapeError, "the pivots are {}, but the factors {} need the shape {}.",
                 pivots, lu, sizes);
  Tensor p = allocate(joined(batch_of(lu), {lu.size(-2), lu.size(-2)}), lu.scalar_type(), lu.device());
  kernels::pivots_to_permutation(raw(p), raw(pivots));
  current_stream(p.device()).synchronize();  // For its verdict on the pivots.
  return p;
}

// The leading square's factors come from the leading square alone. What lies beside or below it is a triangular solve
// with one of them, whose gradient is folded in first.
Tensor lu_gradient(const Tensor& grad, const Tensor& lu, const Tensor& pivots) {
  const int64_t rows = lu.size(-2), columns = lu.size(-1), k = std::min(rows, columns);
  const Tensor square = lu.narrow(-2, 0, k).narrow(-1, 0, k);
  Tensor square_grad = grad.narrow(-2, 0, k).narrow(-1, 0, k), rest_grad;
  if (columns > k) {
    rest_grad = divide_left(square.mT(), grad.slice(-1, k), /*upper=*/true, /*unit=*/true);
    square_grad = square_grad.sub(rest_grad.matmul(lu.slice(-1, k).mT()).tril(-1));
  } else if (rows > k) {
    rest_grad = divide_right(grad.slice(-2, k), square.mT(), /*upper=*/false);
    square_grad = square_grad.sub(lu.slice(-2, k).mT().matmul(rest_grad).triu());
  }
  const Tensor l = square.tril(-1).add(identity_like(square)), u = square.triu();
  const Tensor middle = l.mT().matmul(square_grad.tril(-1)).tril(-1).add(square_grad.triu().matmul(u.mT()).triu());
  Tensor result = divide_right(divide_left(l.mT(), middle, /*upper=*/true, /*unit=*/true), u.mT(), /*upper=*/false);
  if (rest_grad.defined()) result = cat({result, rest_grad}, columns > k ? -1 : -2);
  return permutation_of(lu, pivots).matmul(result);
}

}  // namespace

Pair linalg_inv_ex(const Tensor& a, bool check_errors) {
  PULLBACK_OP("linalg_inv_ex", a);
  PULLBACK_AUTOCAST(Float32, linalg_inv_ex, a, check_errors);
  check_square(a);
  Pair result = invert(a);
  if (check_errors) check_info(std::get<1>(result), kSingular);
  return result;
}

Tensor linalg_inv(const Tensor& a) {
  PULLBACK_OP("linalg_inv", a);
  return std::get<0>(linalg_inv_ex(a, /*check_errors=*/true));
}

Tensor inverse(const Tensor& self) {
  PULLBACK_OP("inverse", self);
  return linalg_inv(self);
}

Pair linalg_solve_ex(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  PULLBACK_OP("linalg_solve_ex", a, b);
  PULLBACK_AUTOCAST(Float32, linalg_solve_ex, a, b, left, check_errors);
  check_square(a);
  const bool vectors = holds_vectors(a, b);
  const Tensor matrix = vectors ? b.unsqueeze(left ? -1 : -2) : b;
  check_system(a, matrix, left);
  const auto [x, info] = left ? solve_left(a, matrix) : solve_left(a.mT(), matrix.mT());
  if (check_errors) check_info(info, kSingular);
  return {vectors ? x.squeeze(-1) : left ? x : x.mT(), info};
}

Tensor linalg_solve(const Tensor& a, const Tensor& b, bool left) {
  PULLBACK_OP("linalg_solve", a, b);
  return std::get<0>(linalg_solve_ex(a, b, left, /*check_errors=*/true));
}

Tensor linalg_solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular) {
  PULLBACK_OP("linalg_solve_triangular", a, b);
  PULLBACK_AUTOCAST(Float32, linalg_solve_triangular, a, b, upper, left, unitriangular);
  check_system(a, b, left);
  return left ? divide_left(a, b, upper, unitriangular) : divide_right(b, a, upper, unitriangular);
}

Pair triangular_solve(const Tensor& b, const Tensor& a, bool upper, bool transpose, bool unitriangular) {
  PULLBACK_OP("triangular_solve", b, a);
  PULLBACK_AUTOCAST(Float32, triangular_solve, b, a, upper, transpose, unitriangular);
  check_system(a, b, /*left=*/true);
  const Tensor x = divide_left(transpose ? a.mT() : a, b, upper != transpose, unitriangular);
  return {x, a.expand(joined(batch_of(x), {a.size(-2), a.size(-1)})).clone()};
}

Tensor linalg_det(const Tensor& a) {
  PULLBACK_OP("linalg_det", a);
  PULLBACK_AUTOCAST(Float32, linalg_det, a);
  check_square(a);
  Tensor value = allocate(batch_of(a), a.scalar_type(), a.device());
  kernels::determinant(raw(value), {}, {}, raw(a));
  return record("LinalgDetBackward0", std::move(value),
                wrt(a, saving(a, kResult), [](const Tensor& grad, const Tensor& a, const Tensor& value) {
                  if (func::across_examples(value).eq(0).any().item<bool>() &&
                      func::across_examples(a).isfinite().all().item<bool>())
                    return cofactors(a).mul(per_matrix(grad));
                  return inverse_transpose(a).mul(per_matrix(grad.mul(value)));
                }));
}

Tensor det(const Tensor& self) {
  PULLBACK_OP("det", self);
  return linalg_det(self);
}

Pair linalg_slogdet(const Tensor& a) {
  PULLBACK_OP("linalg_slogdet", a);
  PULLBACK_AUTOCAST(Float32, linalg_slogdet, a);
  check_square(a);
  const Tensor sign = allocate(batch_of(a), a.scalar_type(), a.device()), magnitude = allocate_like(sign);
  kernels::determinant({}, raw(sign), raw(magnitude), raw(a));
  const auto formula = [](const Tensor& grad, const Tensor& a) { return inverse_transpose(a).mul(per_matrix(grad)); };
  return {sign, record("LinalgSlogdetBackward0", magnitude, wrt(a, saving(a), formula))};
}

Pair slogdet(const Tensor& self) {
  PULLBACK_OP("slogdet", self);
  return linalg_slogdet(self);
}

Tensor logdet(const Tensor& self) {
  PULLBACK_OP("logdet", self);
  const auto [sign, magnitude] = linalg_slogdet(self);
  return magnitude.masked_fill(sign.lt(0), NAN);
}

Pair linalg_cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  PULLBACK_OP("linalg_cholesky_ex", a);
  PULLBACK_AUTOCAST(Float32, linalg_cholesky_ex, a, upper, check_errors);
  check_square(a);
  if (a.is_complex()) return complexes::cholesky(a, upper, check_errors);
  const Tensor info = allocate_info(batch_of(a), a), factor = allocate_matrices(batch_of(a), a.size(-1), a.size(-1), a);
  kernels::cholesky(upper ? transposed_view(factor) : raw(factor), raw(info), upper ? transposed_view(a) : raw(a));
  if (check_errors)
    check_info(info,
               "is not positive definite: its leading minor of order {} is not positive. Add a small multiple of "
               "the identity.");
  const auto formula = [upper](const Tensor& grad, const Tensor& factor) {
    return upper ? cholesky_gradient(grad.mT(), factor.mT()) : cholesky_gradient(grad, factor);
  };
  return {record("LinalgCholeskyExBackward0", factor, wrt(a, saving(kResult), formula)), info};
}

Tensor linalg_cholesky(const Tensor& a, bool upper) {
  PULLBACK_OP("linalg_cholesky", a);
  return std::get<0>(linalg_cholesky_ex(a, upper, /*check_errors=*/true));
}

Tensor cholesky(const Tensor& self, bool upper) {
  PULLBACK_OP("cholesky", self);
  return linalg_cholesky(self, upper);
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  PULLBACK_OP("cholesky_solve", b, factor);
  PULLBACK_AUTOCAST(Float32, cholesky_solve, b, factor, upper);
  check_system(factor, b, /*left=*/true);
  const Tensor l = upper ? factor.mH() : factor;
  return divide_left(l.mH(), divide_left(l, b, /*upper=*/false), /*upper=*/true);
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  PULLBACK_OP("cholesky_inverse", factor);
  PULLBACK_AUTOCAST(Float32, cholesky_inverse, factor, upper);
  check_square(factor);
  check_info(factor.diagonal(0, -2, -1).eq(0).any(-1).to(kInt), "has a zero on its diagonal, so it has no inverse.");
  return cholesky_solve(identity_like(factor), factor, upper);
}

Triple linalg_lu_factor_ex(const Tensor& a, bool pivot, bool check_errors) {
  PULLBACK_OP("linalg_lu_factor_ex", a);
  PULLBACK_AUTOCAST(Float32, linalg_lu_factor_ex, a, pivot, check_errors);
  check_matrices(a);
  const Tensor info = allocate_info(batch_of(a), a), lu = allocate_matrices(batch_of(a), a.size(-2), a.size(-1), a);
  const Tensor pivots = allocate_info(joined(batch_of(a), {std::min(a.size(-2), a.size(-1))}), a);
  kernels::lu(raw(lu), raw(pivots), raw(info), raw(a), pivot);
  if (check_errors) check_info(info, "has a zero as pivot {}. Use linalg_lu or linalg_lu_factor_ex to allow that.");
  return {record("LinalgLuFactorExBackward0", lu, wrt(a, saving(kResult, pivots), &lu_gradient)), pivots, info};
}

Pair linalg_lu_factor(const Tensor& a, bool pivot) {
  PULLBACK_OP("linalg_lu_factor", a);
  const auto [lu, pivots, info] = linalg_lu_factor_ex(a, pivot, /*check_errors=*/true);
  return {lu, pivots};
}

Triple linalg_lu(const Tensor& a, bool pivot) {
  PULLBACK_OP("linalg_lu", a);
  const auto [lu, pivots, info] = linalg_lu_factor_ex(a, pivot);
  if (!pivot) check_info(info, "has a zero as pivot {}. Allow pivoting.");
  return lu_unpack(lu, pivots, /*unpack_data=*/true, pivot);
}

Triple lu_unpack(const Tensor& lu, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
  PULLBACK_OP("lu_unpack", lu, pivots);
  PULLBACK_AUTOCAST(Float32, lu_unpack, lu, pivots, unpack_data, unpack_pivots);
  check_matrices(lu);
  const Tensor p = unpack_pivots ? permutation_of(lu, pivots) : nothing_like(lu);
  if (!unpack_data) return {p, nothing_like(lu), nothing_like(lu)};
  const int64_t k = std::min(lu.size(-2), lu.size(-1));
  return {p, lu.narrow(-1, 0, k).tril(-1).add(eye(lu.size(-2), k, lu.options())), lu.narrow(-2, 0, k).triu()};
}

Tensor linalg_lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left, bool adjoint) {
  PULLBACK_OP("linalg_lu_solve", lu, pivots, b);
  PULLBACK_AUTOCAST(Float32, linalg_lu_solve, lu, pivots, b, left, adjoint);
  check_system(lu, b, left);
  if (!left) return linalg_lu_solve(lu, pivots, b.mT(), /*left=*/true, !adjoint).mT();
  const Tensor p = permutation_of(lu, pivots);
  if (adjoint)
    return p.matmul(divide_left(lu.mT(), divide_left(lu.mT(), b, /*upper=*/false), /*upper=*/true, /*unit=*/true));
  return divide_left(lu, divide_left(lu, p.mT().matmul(b), /*upper=*/false, /*unit=*/true), /*upper=*/true);
}

Tensor lu_solve(const Tensor& b, const Tensor& lu, const Tensor& pivots) {
  PULLBACK_OP("lu_solve", b, lu, pivots);
  return linalg_lu_solve(lu, pivots, b);
}

Tensor Tensor::inverse() const { PULLBACK_FORWARD(pullback::inverse(*this)); }
Tensor Tensor::det() const { PULLBACK_FORWARD(pullback::det(*this)); }
Tensor Tensor::logdet() const { PULLBACK_FORWARD(pullback::logdet(*this)); }
Pair Tensor::slogdet() const { PULLBACK_FORWARD(pullback::slogdet(*this)); }
Tensor Tensor::cholesky(bool upper) const { PULLBACK_FORWARD(pullback::cholesky(*this, upper)); }
Tensor Tensor::lu_solve(const Tensor& lu, const Tensor& pivots) const {
  PULLBACK_FORWARD(pullback::lu_solve(*this, lu, pivots));
}
Tensor Tensor::cholesky_solve(const Tensor& factor, bool upper) const {
  PULLBACK_FORWARD(pullback::cholesky_solve(*this, factor, upper));
}
Tensor Tensor::cholesky_inverse(bool upper) const { PULLBACK_FORWARD(pullback::cholesky_inverse(*this, upper)); }
Pair Tensor::triangular_solve(const Tensor& matrix, bool upper, bool transpose, bool unitriangular) const {
  PULLBACK_FORWARD(pullback::triangular_solve(*this, matrix, upper, transpose, unitriangular));
}

}  // namespace pullback
