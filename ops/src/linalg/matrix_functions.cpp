// What is composed of the factorisations: ranks, least squares, norms and the exponential.

#include <algorithm>
#include <cmath>
#include <optional>

#include "autocast.h"
#include "linalg/matrices.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/reductions.h"

namespace pullback {
namespace {

using namespace matrices;
using OptionalDtype = std::optional<ScalarType>;

Tensor as_tolerance(std::optional<double> value, const Tensor& a) {
  return value ? scalar_tensor(*value, a.options().dtype(kDouble)) : Tensor();
}

Tensor mirrored_lower_triangle(const Tensor& a) {
  check_square(a);
  return a.tril().add(a.tril(-1).mT());
}

// Which of the singular values `s` of `a` count. Either tolerance may be undefined.
Tensor significant(const Tensor& s, const Tensor& a, const Tensor& atol, const Tensor& rtol) {
  const Tensor values = s.to(kDouble);
  const double epsilon = a.scalar_type() == kDouble ? 0x1p-52 : 0x1p-23;
  const auto per_value = [&](const Tensor& tolerance) { return tolerance.to(values).unsqueeze(-1); };
  Tensor relative = as_tolerance(epsilon * static_cast<double>(std::max(a.size(-2), a.size(-1))), a).unsqueeze(-1);
  if (rtol.defined())
    relative = per_value(rtol);
  else if (atol.defined())
    relative = relative.mul(per_value(atol).le(0));
  const Tensor threshold = values.slice(-1, 0, 1).mul(relative);
  return values.gt(atol.defined() ? threshold.maximum(per_value(atol)) : threshold);
}

// Holds wherever the rank does not change, even with repeated singular values.
Tensor pinv_gradient(const Tensor& grad, const Tensor& a, const Tensor& p) {
  if (a.size(-2) < a.size(-1)) return pinv_gradient(grad.mT(), a.mT(), p.mT()).mT();
  // For a tall matrix, these groupings make no product larger than it.
  const Tensor pa = p.matmul(a), pg = p.matmul(grad.mT());
  const Tensor outside_range = grad.mT().sub(a.matmul(pg)).matmul(p.matmul(p.mT()));
  return outside_range.add(p.mT().matmul(pg.sub(pg.matmul(pa)).sub(pg.mT())));
}

struct Pseudoinverse {
  Tensor matrix, singular_values, rank;
  Tensor u, scaled_v;  ///< The matrix is `scaled_v` times the transpose of `u`.
};

Pseudoinverse pseudoinverse(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian) {
  check_matrices(a);
  Pseudoinverse result;
  {
    const NoGradGuard no_history;
    const Tensor wide = a.to(compute_dtype(a.scalar_type()));
    const auto [u, s, vh] = linalg_svd(hermitian ? mirrored_lower_triangle(wide) : wide, /*full_matrices=*/false);
    const Tensor kept = significant(s, a, atol, rtol), weights = s.reciprocal().masked_fill(kept.logical_not(), 0);
    const Tensor scaled_v = vh.mT().mul(weights.unsqueeze(-2));
    result = {scaled_v.matmul(u.mT()).to(a.scalar_type()).detach(), s.to(a.scalar_type()), kept.sum(-1), u, scaled_v};
  }
  result.matrix = record("LinalgPinvBackward0", result.matrix, wrt(a, saving(a, kResult), pinv_gradient));
  return result;
}

// The factors are applied in turn. The pseudoinverse's large entries would cancel, and leave a residual that grows with
// the condition number, so it serves for the gradient alone.
Tensor least_squares_solution(const Pseudoinverse& inverse, const Tensor& targets) {
  const Tensor rough = targets.mT().matmul(inverse.matrix.mT()).mT();
  const Tensor shares = targets.detach().to(inverse.u.scalar_type()).mT().matmul(inverse.u);
  return record("LinalgLstsqBackward0", shares.matmul(inverse.scaled_v.mT()).mT().to(rough.scalar_type()).detach(),
                wrt(rough, [](const Tensor& grad) { return grad; }));
}

// Moves the two dimensions to the end, where `norm` reduces them.
template <class Norm>
Tensor over_matrices(const Tensor& a, IntArrayRef dim, bool keepdim, OptionalDtype dtype, const Norm& norm) {
  check_matrices(a);
  PULLBACK_CHECK(dim.size() == 2, ValueError, "dim is {}, but a matrix has two dimensions.", dim);
  PULLBACK_CHECK(!dtype || (a.is_complex() ? isComplexType : isFloatingType)(*dtype), TypeError,
                 "dtype is {}, but must be {}.", *dtype, a.is_complex() ? "complex" : "floating");
  const Dims dims = wrap_dims(dim, a.dim());
  const Tensor norms = norm(a.to(dtype.value_or(a.scalar_type())).movedim(dims, {-2, -1}));
  return keepdim ? norms.unsqueeze(std::min(dims[0], dims[1])).unsqueeze(std::max(dims[0], dims[1])) : norms;
}

template <class Order>
Tensor condition_by_inverse(const Tensor& a, const Order& order) {
  const auto [inverse, info] = linalg_inv_ex(a);
  return linalg_matrix_norm(a, order).mul(linalg_matrix_norm(inverse, order)).masked_fill(info.ne(0), INFINITY);
}

// Taylor's series to rounding in float64, for a norm of at most one half. Four powers serve every group of four terms.
Tensor small_exponential(const Tensor& x) {
  constexpr int kGroups = 4;
  const Tensor square = x.matmul(x), powers[] = {identity_like(x), x, square, square.matmul(x)};
  const Tensor fourth = square.matmul(square);
  Tensor sum;
  for (int group = kGroups - 1; group >= 0; --group) {
    sum = sum.defined() ? sum.matmul(fourth) : zeros_like(x);
    for (int power = 3; power >= 0; --power) sum = sum.add(powers[power], 1 / std::tgamma(4 * group + power + 1));
  }
  return sum;
}

}  // namespace

Tensor linalg_pinv(const Tensor& a, const std::optional<Tensor>& atol, const std::optional<Tensor>& rtol,
                   bool hermitian) {
  PULLBACK_OP("linalg_pinv", a, atol, rtol);
  PULLBACK_AUTOCAST(Float32, linalg_pinv, a, atol, rtol, hermitian);
  return pseudoinverse(a, or_undefined(atol), or_undefined(rtol), hermitian).matrix;
}

Tensor linalg_pinv(const Tensor& a, std::optional<double> atol, std::optional<double> rtol, bool hermitian) {
  PULLBACK_OP("linalg_pinv", a);
  PULLBACK_AUTOCAST(Float32, linalg_pinv, a, atol, rtol, hermitian);
  return pseudoinverse(a, as_tolerance(atol, a), as_tolerance(rtol, a), hermitian).matrix;
}

Tensor linalg_pinv(const Tensor& a, double rcond, bool hermitian) {
  PULLBACK_FORWARD(linalg_pinv(a, std::optional(0.0), std::optional(rcond), hermitian));
}

Tensor pinverse(const Tensor& self, double rcond) {
  PULLBACK_OP("pinverse", self);
  return linalg_pinv(self, rcond);
}

Tensor Tensor::pinverse(double rcond) const { PULLBACK_FORWARD(pullback::pinverse(*this, rcond)); }

Tensor linalg_matrix_rank(const Tensor& a, const std::optional<Tensor>& atol, const std::optional<Tensor>& rtol,
                          bool hermitian) {
  PULLBACK_OP("linalg_matrix_rank", a, atol, rtol);
  PULLBACK_AUTOCAST(Float32, linalg_matrix_rank, a, atol, rtol, hermitian);
  const NoGradGuard no_history;
  const Tensor s = linalg_svdvals(hermitian ? mirrored_lower_triangle(a.detach()) : a.detach());
  return significant(s, a, or_undefined(atol), or_undefined(rtol)).sum(-1);
}

Tensor linalg_matrix_rank(const Tensor& a, std::optional<double> atol, std::optional<double> rtol, bool hermitian) {
  PULLBACK_OP("linalg_matrix_rank", a);
  PULLBACK_AUTOCAST(Float32, linalg_matrix_rank, a, atol, rtol, hermitian);
  return linalg_matrix_rank(a, std::optional(as_tolerance(atol, a)), std::optional(as_tolerance(rtol, a)), hermitian);
}

Tensor linalg_matrix_rank(const Tensor& a, double tol, bool hermitian) {
  PULLBACK_FORWARD(linalg_matrix_rank(a, std::optional(tol), std::optional(0.0), hermitian));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> linalg_lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                                                        std::optional<std::string_view> driver) {
  PULLBACK_OP("linalg_lstsq", a, b);
  PULLBACK_AUTOCAST(Float32, linalg_lstsq, a, b, rcond, driver);
  check_matrices(a);
  const std::string_view name = driver.value_or("gelsy");
  const bool by_svd = name == "gelsd" || name == "gelss";
  PULLBACK_CHECK(by_svd || name == "gels" || name == "gelsy", ValueError,
                 "the driver is \"{}\", but must be \"gels\", \"gelsy\", \"gelsd\" or \"gelss\".", name);
  const bool vectors = holds_vectors(a, b);
  const Tensor targets = vectors ? b.unsqueeze(-1) : b;
  PULLBACK_CHECK(targets.dim() >= 2 && targets.size(-2) == a.size(-2), ShapeError,
                 "the matrix is {}, so the right-hand side {} must have {} rows.", a, b, a.size(-2));

  const Pseudoinverse inverse = pseudoinverse(a, {}, as_tolerance(rcond >= 0.0 ? rcond : std::nullopt, a), false);
  const Tensor x = least_squares_solution(inverse, targets);
  const bool with_residuals = name != "gelsy" && a.size(-2) > a.size(-1) &&
                              func::across_examples(inverse.rank).eq(a.size(-1)).all().item<bool>();
  return {vectors ? x.squeeze(-1) : x, with_residuals ? a.matmul(x).sub(targets).square().sum(-2) : nothing_like(a),
          name == "gels" ? nothing_like(inverse.rank) : inverse.rank,
          by_svd ? inverse.singular_values : nothing_like(a)};
}

Tensor linalg_matrix_norm(const Tensor& a, const Scalar& ord, IntArrayRef dim, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("linalg_matrix_norm", a);
  PULLBACK_AUTOCAST(Float32, linalg_matrix_norm, a, ord, dim, keepdim, dtype);
  const double order = ord.toDouble(), kind = std::abs(order);
  PULLBACK_CHECK(kind == 1 || kind == 2 || std::isinf(kind), ValueError,
                 "the order is {}, but a matrix norm's must be plus or minus 1, 2 or infinity.", ord);
  return over_matrices(a, dim, keepdim, dtype, [&](const Tensor& matrices) {
    const Tensor candidates = kind == 2 ? linalg_svdvals(matrices) : matrices.abs().sum(kind == 1 ? -2 : -1);
    if (order < 0) return candidates.amin(-1);
    return candidates.size(-1) == 0 ? candidates.sum(-1) : candidates.amax(-1);
  });
}

Tensor linalg_matrix_norm(const Tensor& a, std::string_view ord, IntArrayRef dim, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("linalg_matrix_norm", a);
  PULLBACK_AUTOCAST(Float32, linalg_matrix_norm, a, ord, dim, keepdim, dtype);
  PULLBACK_CHECK(ord == "fro" || ord == "nuc", ValueError, "the order is \"{}\", but must be \"fro\" or \"nuc\".", ord);
  return over_matrices(a, dim, keepdim, dtype, [&](const Tensor& matrices) {
    return ord == "fro" ? linalg_vector_norm(matrices, 2, {-2, -1}) : linalg_svdvals(matrices).sum(-1);
  });
}

Tensor nuclear_norm(const Tensor& self, bool keepdim) {
  PULLBACK_OP("nuclear_norm", self);
  return linalg_norm(self, "nuc", std::nullopt, keepdim);
}

Tensor nuclear_norm(const Tensor& self, IntArrayRef dim, bool keepdim) {
  PULLBACK_OP("nuclear_norm", self);
  return linalg_matrix_norm(self, "nuc", dim, keepdim);
}

Tensor linalg_cond(const Tensor& a, const std::optional<Scalar>& p) {
  PULLBACK_OP("linalg_cond", a);
  PULLBACK_AUTOCAST(Float32, linalg_cond, a, p);
  check_matrices(a);
  const double order = p.value_or(2).toDouble();
  if (a.numel() == 0) return a.sum({-2, -1});
  if (std::abs(order) != 2) return condition_by_inverse(a, *p);
  const Tensor s = linalg_svdvals(a), largest = s.select(-1, 0), smallest = s.select(-1, -1);
  return order > 0 ? largest.div(smallest) : smallest.div(largest);
}

Tensor linalg_cond(const Tensor& a, std::string_view p) {
  PULLBACK_OP("linalg_cond", a);
  PULLBACK_AUTOCAST(Float32, linalg_cond, a, p);
  return condition_by_inverse(a, p);
}

// Each matrix is halved until it is small, and its exponential then squared as often.
Tensor linalg_matrix_exp(const Tensor& a) {
  PULLBACK_OP("linalg_matrix_exp", a);
  PULLBACK_AUTOCAST(Float32, linalg_matrix_exp, a);
  check_square(a);
  if (a.numel() == 0) return a.clone();
  const Tensor x = a.to(kDouble);
  const Tensor halvings = per_matrix(linalg_matrix_norm(x.detach(), 1).log2().add(1).ceil().nan_to_num(0, 0, 0).relu());
  Tensor result = small_exponential(x.mul(halvings.neg().exp2()));
  for (int64_t step = 0, most = func::across_examples(halvings).max().item<int64_t>(); step < most; ++step)
    result = result.matmul(result).where(halvings.gt(step), result);
  return result.to(a.scalar_type());
}

Tensor matrix_exp(const Tensor& self) {
  PULLBACK_OP("matrix_exp", self);
  return linalg_matrix_exp(self);
}

Tensor Tensor::matrix_exp() const { PULLBACK_FORWARD(pullback::matrix_exp(*this)); }

}  // namespace pullback
