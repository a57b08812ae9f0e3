// Norms, and logsumexp.
#include <cmath>
#include <limits>

#include "autocast.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/reductions.h"
#include "reductions/reduced_dims.h"
#include "remedies.h"

namespace pullback {
namespace {

using kernels::ReduceOp;
using OptionalDtype = std::optional<ScalarType>;
using OptionalScalar = std::optional<Scalar>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor norm_value(const Tensor& self, double p, const ReducedDims& dims) {
  const ScalarType type = self.scalar_type();
  if (p == 2) return dims.fold(ReduceOp::SquareSum, self, type, {.root = true});
  if (p == 1) return dims.fold(ReduceOp::AbsSum, self, type);
  if (p == 0) return dims.fold(ReduceOp::CountNonzero, self, type);
  if (std::isinf(p)) return dims.fold(p > 0 ? ReduceOp::AbsMax : ReduceOp::AbsMin, self, type);
  const NoGradGuard no_grad;
  Tensor magnitudes = in_dtype(self, compute_dtype(type)).abs();
  const auto norm_of = [&](Tensor& terms) { return dims.fold(ReduceOp::Sum, terms.pow_(p), kDouble).pow(1 / p); };
  if (std::abs(p) <= 1) return in_dtype(norm_of(magnitudes), type);
  // Higher powers would leave the range, so they are taken relative to the element that has the largest.
  const Tensor unit = dims.fold(p > 0 ? ReduceOp::AbsMax : ReduceOp::AbsMin, magnitudes, magnitudes.scalar_type());
  unit.nan_to_num_(1, 1, 1).masked_fill_(unit.eq(0), 1);
  return in_dtype(norm_of(magnitudes.div_(dims.restore(unit))).mul(unit), type);
}

/// `grad` and `norm` broadcast against `x`. At a kink this is the smallest subgradient.
Tensor norm_gradient(const Tensor& grad, const Tensor& x, const Tensor& norm, double p, const ReducedDims& dims) {
  if (p == 2) return x.mul(grad.div(infinite_where_zero(norm)));
  if (p == 1) return x.sign().mul(grad);
  if (p == 0) return zeros_like(x);
  if (std::isinf(p)) return x.sign().mul(share_among_ties(grad, x.abs(), norm, dims));
  const Tensor ratio = x.div(infinite_where_zero(norm));
  if (p > 1 && !GradMode::is_enabled()) return ratio.abs_().pow_(p - 1).copysign_(x).mul_(grad);
  const Tensor flat = ratio.eq(0);
  return ratio.abs().masked_fill(flat, 1).pow(p - 1).mul(ratio.sign()).mul(grad);
}

Tensor vector_norm(const char* name, const Tensor& self, const Scalar& order, const ReducedDims& dims,
                   OptionalDtype dtype = std::nullopt) {
  PULLBACK_CHECK(!dtype || isComplexType(*dtype) == self.is_complex(), TypeError,
                 "the input is {} and dtype is {}, but both must be complex, or neither.", self, *dtype);
  const Tensor x = dtype ? in_dtype(self, *dtype) : autocast_up(self);
  if (x.is_complex()) {
    if (!order.equal(2)) return vector_norm(name, x.abs(), order, dims);
    // The magnitude has a kink at zero, which this norm has not.
    Dims all = dims.list();
    all.push_back(x.dim());
    const Tensor pairs = as_pairs(x);
    return vector_norm(name, pairs, order, ReducedDims(pairs, all)).reshape(dims.result_sizes(x));
  }
  check_floating(x);
  const double p = order.toDouble();
  PULLBACK_CHECK(!std::isnan(p), ValueError, "the order of the norm is NaN. Pass a number or an infinity.");
  if (p < 0 || p == kInfinity) dims.check_not_empty(x);
  return record(name, norm_value(x, p, dims),
                wrt(x, saving(x, kResult), [p, dims](const Tensor& grad, const Tensor& x, const Tensor& norm) {
                  return norm_gradient(dims.restore(grad), x, dims.restore(norm), p, dims);
                }));
}

Dims matrix_dims(const Tensor& self, OptionalIntArrayRef dims) {
  PULLBACK_CHECK(dims ? dims->size() == 2 : self.dim() == 2, ShapeError,
                 "the input {} with dims {} is not a matrix, which this order needs. Name two dimensions, or use "
                 "linalg_vector_norm.",
                 self, *dims);
  return dims ? Dims(*dims) : Dims{0, 1};
}

Dims dims_but(const Tensor& self, int64_t dim) {
  Dims others = ReducedDims(self).list();
  if (self.dim() > 0) others.erase_at(wrap_dim(dim, self.dim()));
  return others;
}

}  // namespace

Tensor norm(const Tensor& self, const Scalar& p) {
  PULLBACK_OP("norm", self);
  return vector_norm("NormBackward0", self, p, ReducedDims(self));
}

Tensor norm(const Tensor& self, const OptionalScalar& p, ScalarType dtype) {
  PULLBACK_OP("norm", self);
  return vector_norm("NormBackward2", self, p.value_or(2), ReducedDims(self), dtype);
}

Tensor norm(const Tensor& self, const OptionalScalar& p, IntArrayRef dims, bool keepdim) {
  PULLBACK_OP("norm", self);
  return vector_norm("NormBackward1", self, p.value_or(2), ReducedDims(self, dims, keepdim));
}

Tensor norm(const Tensor& self, const OptionalScalar& p, IntArrayRef dims, bool keepdim, ScalarType dtype) {
  PULLBACK_OP("norm", self);
  return vector_norm("NormBackward3", self, p.value_or(2), ReducedDims(self, dims, keepdim), dtype);
}

Tensor linalg_vector_norm(const Tensor& self, const Scalar& order, OptionalIntArrayRef dims, bool keepdim,
                          OptionalDtype dtype) {
  PULLBACK_OP("linalg_vector_norm", self);
  return vector_norm("LinalgVectorNormBackward0", self, order, ReducedDims(self, *dims, keepdim), dtype);
}

Tensor frobenius_norm(const Tensor& self, IntArrayRef dims, bool keepdim) {
  PULLBACK_OP("frobenius_norm", self);
  PULLBACK_CHECK(dims.size() <= 2, ValueError, "dims is {}, but a matrix has two dimensions. Use norm for more.", dims);
  return norm(self, 2, dims, keepdim);
}

Tensor linalg_norm(const Tensor& self, const OptionalScalar& order, OptionalIntArrayRef dims, bool keepdim,
                   OptionalDtype dtype) {
  PULLBACK_OP("linalg_norm", self);
  if (!order || (dims ? dims->size() == 1 : self.dim() == 1))
    return linalg_vector_norm(self, order.value_or(2), dims, keepdim, dtype);
  return linalg_matrix_norm(self, *order, matrix_dims(self, dims), keepdim, dtype);
}

Tensor linalg_norm(const Tensor& self, std::string_view order, OptionalIntArrayRef dims, bool keepdim,
                   OptionalDtype dtype) {
  PULLBACK_OP("linalg_norm", self);
  return linalg_matrix_norm(self, order, matrix_dims(self, dims), keepdim, dtype);
}

Tensor norm_except_dim(const Tensor& self, int64_t p, int64_t dim) {
  PULLBACK_OP("norm_except_dim", self);
  if (dim == -1) return norm(self, p);
  const Dims others = dims_but(self, dim);
  return others.empty() ? norm(self.unsqueeze(-1), p, -1) : norm(self, p, others, true);
}

Tensor dist(const Tensor& self, const Tensor& other, const Scalar& p) {
  PULLBACK_OP("dist", self, other);
  PULLBACK_AUTOCAST(Float32, dist, self, other, p);
  const Tensor difference = self.sub(other);
  return vector_norm("DistBackward0", difference, p, ReducedDims(difference));
}

Tensor renorm(const Tensor& self, const Scalar& p, int64_t dim, const Scalar& max_norm) {
  PULLBACK_OP("renorm", self);
  PULLBACK_AUTOCAST(Float32, renorm, self, p, dim, max_norm);
  const double limit = max_norm.toDouble();
  check_floating(self);
  PULLBACK_CHECK(self.dim() >= 2, ShapeError, "the input {} has no slices to scale. Give it two dimensions or more.",
                 self);
  PULLBACK_CHECK(p.toDouble() > 0, ValueError, "the order of the norm is {}. Pass a positive one.", p);
  PULLBACK_CHECK(limit >= 0, ValueError, "max_norm is {}. Pass zero or more.", max_norm);
  const Tensor norms = norm(self, p, dims_but(self, dim), true, compute_dtype(self.scalar_type()));
  constexpr double kSafetyMargin = 1e-7;
  const Tensor within = norms.gt(limit).logical_not();
  const Tensor factors =
      norms.add(kSafetyMargin).masked_fill(within, 1).reciprocal().mul(std::isinf(limit) ? 1 : limit);
  return in_dtype(self.mul(factors.masked_fill(within, 1)), self.scalar_type());
}

Tensor logsumexp(const Tensor& self, IntArrayRef dims, bool keepdim) {
  PULLBACK_OP("logsumexp", self);
  PULLBACK_AUTOCAST(Float32, logsumexp, self, dims, keepdim);
  const ScalarType type = self.is_floating_point() ? self.scalar_type() : get_default_dtype_as_scalartype();
  const ReducedDims reduced(self, dims, keepdim);
  const Tensor x = in_dtype(self, compute_dtype(type));
  Tensor shift, result;
  {
    const NoGradGuard no_grad;
    shift = reduced.fold(ReduceOp::Max, x, x.scalar_type()).nan_to_num(0, 0, 0);
    result = reduced.fold(ReduceOp::Sum, x.sub(reduced.restore(shift)).exp_(), x.scalar_type()).log().add(shift);
  }
  // The weights come from the shift, not the result, in which a large offset has rounded the logarithm away.
  const auto formula = [reduced](const Tensor& grad, const Tensor& x, const Tensor& shift) {
    const Tensor terms = x.sub(reduced.restore(shift)).exp();
    return terms.mul(reduced.restore(grad).div(infinite_where_zero(terms.sum(reduced.list(), true))));
  };
  return in_dtype(record("LogsumexpBackward0", std::move(result), wrt(x, saving(x, shift), formula)), type);
}

Tensor Tensor::norm(const Scalar& p) const { PULLBACK_FORWARD(pullback::norm(*this, p)); }
Tensor Tensor::norm(const OptionalScalar& p, ScalarType dtype) const {
  PULLBACK_FORWARD(pullback::norm(*this, p, dtype));
}
Tensor Tensor::norm(const OptionalScalar& p, IntArrayRef dims, bool keepdim) const {
  PULLBACK_FORWARD(pullback::norm(*this, p, dims, keepdim));
}
Tensor Tensor::norm(const OptionalScalar& p, IntArrayRef dims, bool keepdim, ScalarType dtype) const {
  PULLBACK_FORWARD(pullback::norm(*this, p, dims, keepdim, dtype));
}
Tensor Tensor::dist(const Tensor& other, const Scalar& p) const { PULLBACK_FORWARD(pullback::dist(*this, other, p)); }
Tensor Tensor::logsumexp(IntArrayRef dims, bool keepdim) const {
  PULLBACK_FORWARD(pullback::logsumexp(*this, dims, keepdim));
}
Tensor Tensor::renorm(const Scalar& p, int64_t dim, const Scalar& max_norm) const {
  PULLBACK_FORWARD(pullback::renorm(*this, p, dim, max_norm));
}
Tensor& Tensor::renorm_(const Scalar& p, int64_t dim, const Scalar& max_norm) const {
  PULLBACK_OP("renorm_", *this);
  return write_in_place(*this, [&] { return renorm(p, dim, max_norm); });
}

PULLBACK_OP_NOTES(("norm", "linalg_norm", "linalg_vector_norm"), .slope = remedies::kRootAtZero);

}  // namespace pullback
