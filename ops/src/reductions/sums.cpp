// Sums, means, products and counts.
#include "autocast.h"
#include "complex/parts.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/ops/reductions.h"
#include "reductions/reduced_dims.h"
#include "remedies.h"

namespace pullback {
namespace {

using kernels::ReduceOp;
using OptionalDtype = std::optional<ScalarType>;

/// Casts to `dtype`, unless that would change no value: the kernel widens as it reads.
Tensor as_terms(const Tensor& self, ScalarType dtype) {
  const ScalarType own = self.scalar_type();
  const bool widens =
      isFloatingType(own) ? isFloatingType(dtype) && elementSize(dtype) > elementSize(own) : dtype == kLong;
  return widens ? self : in_dtype(self, dtype);
}

Tensor divided_sum(const char* name, const Tensor& self, const ReducedDims& dims, ScalarType dtype, double divisor) {
  if (self.is_complex() || isComplexType(dtype))
    return complexes::on_parts(self.to(dtype),
                               [&](const Tensor& x) { return divided_sum(name, x, dims, x.scalar_type(), divisor); });
  const Tensor terms = as_terms(self, dtype);
  return record(name, dims.fold(ReduceOp::Sum, terms, dtype, {divisor}),
                wrt(terms, [dims, divisor, input = raw(terms).geometry](const Tensor& grad) {
                  return dims.restore(divisor == 1 ? grad : grad.div(divisor)).expand(input->sizes());
                }));
}

Tensor average(const char* name, const Tensor& self, const ReducedDims& dims, OptionalDtype dtype) {
  const ScalarType type = dtype.value_or(self.scalar_type());
  PULLBACK_CHECK(
      isDifferentiableType(type), TypeError,
      "a mean needs a floating dtype, not {}. Convert the input with .to(kFloat), or pass kFloat as the dtype.", type);
  return divided_sum(name, self, dims, type, static_cast<double>(dims.count(self)));
}

/// For each element, the product of the others along `dim`, without dividing by a zero.
Tensor product_of_others(const Tensor& self, int64_t dim) {
  const auto of_earlier = [dim](const Tensor& x) { return shifted(x.cumprod(dim), dim, 1); };
  return of_earlier(self).mul(of_earlier(self.flip(dim)).flip(dim));
}

/// Whether no element is zero or has left the range, so that dividing a factor out of it gives the others' product.
bool is_normal(const Tensor& products) {
  const ScalarType type = products.scalar_type();
  const double least = type == kDouble ? 0x1p-1022 : type == kHalf ? 0x1p-14 : 0x1p-126;
  return func::across_examples(products.isfinite().logical_and(products.detach().abs().ge(least))).all().is_nonzero();
}

Tensor product(const char* name, const Tensor& self, const ReducedDims& dims, OptionalDtype dtype) {
  const ScalarType type = total_dtype(self, autocast::or_float32(dtype, self));
  if (isComplexType(type)) return complexes::product_over(self.to(type), dims.list()).reshape(dims.result_sizes(self));
  if (self.is_complex()) return product(name, self.to(type), dims, type);
  const Tensor factors = as_terms(self, type);
  return record(name, dims.fold(ReduceOp::Product, factors, type),
                wrt(factors, saving(factors, kResult), [dims](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  if (is_normal(y)) return dims.restore(grad.mul(y)).div(x);
                  const Dims list = dims.list();
                  return dims.restore(grad).mul(list.size() == 1 ? product_of_others(x, list[0])
                                                                 : product_of_others(x.flatten(), 0).view(x.sizes()));
                }));
}

enum class Quantifier { All, Any };

Tensor truth(Quantifier quantifier, const Tensor& self, OptionalIntArrayRef dims, bool keepdim) {
  if (self.is_complex()) return truth(quantifier, self.ne(0), dims, keepdim);
  const ScalarType type = self.scalar_type() == kByte ? kByte : kBool;
  if (dims && dims->empty()) return in_dtype(self.ne(0), type);
  const ReducedDims reduced(self, *dims, keepdim);

  if (quantifier == Quantifier::Any) return in_dtype(reduced.fold(ReduceOp::CountNonzero, self, kBool), type);
  // Floats are counted, since a NaN would hide a zero from the minimum.
  if (self.is_floating_point()) return reduced.fold(ReduceOp::CountNonzero, self, kLong).eq(reduced.count(self));
  return in_dtype(reduced.fold(ReduceOp::Min, self.is_signed() ? self.ne(0) : self, kBool), type);
}

}  // namespace

Tensor sum(const Tensor& self, OptionalDtype dtype) {
  PULLBACK_OP("sum", self);
  return divided_sum("SumBackward0", self, ReducedDims(self), total_dtype(self, autocast::or_float32(dtype, self)), 1);
}

Tensor sum(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("sum", self);
  return divided_sum("SumBackward1", self, ReducedDims(self, *dims, keepdim),
                     total_dtype(self, autocast::or_float32(dtype, self)), 1);
}

Tensor& sum_out(Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("sum_out", out, self);
  return write_out(out, sum(self, dims, keepdim, dtype.value_or(out.scalar_type())));
}

Tensor sum_to_size(const Tensor& self, IntArrayRef sizes) {
  PULLBACK_OP("sum_to_size", self);
  PULLBACK_CHECK(broadcasts_to(sizes, self.sizes()), ShapeError,
                 "the shape {} does not broadcast to the input {}. Give each dimension the input's size, or 1.", sizes,
                 self);
  if (self.sizes() == sizes) return self;
  Dims dims;
  for (int64_t dim = 0, own = static_cast<int64_t>(sizes.size()) - self.dim(); dim < self.dim(); ++dim, ++own)
    if (own < 0 || sizes[own] == 1) dims.push_back(dim);
  return sum(self, dims, true).view(sizes);
}

Tensor nansum(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("nansum", self);
  if (!self.is_floating_point()) return sum(self, dims, keepdim, dtype);
  const ScalarType type = total_dtype(self, dtype);
  if (!isFloatingType(type)) return sum(self.masked_fill(self.isnan(), 0), dims, keepdim, type);
  const ReducedDims reduced(self, *dims, keepdim);
  const Tensor terms = as_terms(self, type);
  return record("NansumBackward0", reduced.fold(ReduceOp::NanSum, terms, type),
                wrt(terms, saving(terms), [reduced](const Tensor& grad, const Tensor& x) {
                  return reduced.restore(grad).expand(x.sizes()).masked_fill(x.isnan(), 0);
                }));
}

Tensor mean(const Tensor& self, OptionalDtype dtype) {
  PULLBACK_OP("mean", self);
  return average("MeanBackward0", self, ReducedDims(self), dtype);
}

Tensor mean(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("mean", self);
  return average("MeanBackward1", self, ReducedDims(self, *dims, keepdim), dtype);
}

Tensor& mean_out(Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("mean_out", out, self);
  return write_out(out, mean(self, dims, keepdim, dtype.value_or(out.scalar_type())));
}

Tensor nanmean(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("nanmean", self);
  check_floating(self);
  const ScalarType type = total_dtype(self, dtype);
  PULLBACK_CHECK(isFloatingType(type), TypeError, "a mean needs a floating dtype, not {}. Pass kFloat.", type);
  const Tensor total = nansum(self, dims, keepdim, compute_dtype(type));
  return in_dtype(total.div(sum(self.eq(self), dims, keepdim)), type);
}

Tensor prod(const Tensor& self, OptionalDtype dtype) {
  PULLBACK_OP("prod", self);
  return product("ProdBackward0", self, ReducedDims(self), dtype);
}

Tensor prod(const Tensor& self, int64_t dim, bool keepdim, OptionalDtype dtype) {
  PULLBACK_OP("prod", self);
  return product("ProdBackward1", self, ReducedDims(self, dim, keepdim), dtype);
}

Tensor count_nonzero(const Tensor& self, OptionalIntArrayRef dims) {
  PULLBACK_OP("count_nonzero", self);
  if (self.is_complex()) return count_nonzero(self.ne(0), dims);
  return ReducedDims(self, *dims).fold(ReduceOp::CountNonzero, self, kLong);
}

Tensor all(const Tensor& self, OptionalIntArrayRef dims, bool keepdim) {
  PULLBACK_OP("all", self);
  return truth(Quantifier::All, self, dims, keepdim);
}

Tensor any(const Tensor& self, OptionalIntArrayRef dims, bool keepdim) {
  PULLBACK_OP("any", self);
  return truth(Quantifier::Any, self, dims, keepdim);
}

Tensor all(const Tensor& self) { PULLBACK_FORWARD(all(self, std::nullopt)); }
Tensor any(const Tensor& self) { PULLBACK_FORWARD(any(self, std::nullopt)); }
Tensor all(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_FORWARD(all(self, OptionalIntArrayRef(dim), keepdim));
}
Tensor any(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_FORWARD(any(self, OptionalIntArrayRef(dim), keepdim));
}

Tensor Tensor::sum(OptionalDtype dtype) const { PULLBACK_FORWARD(pullback::sum(*this, dtype)); }
Tensor Tensor::sum(OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::sum(*this, dims, keepdim, dtype));
}
Tensor Tensor::sum_to_size(IntArrayRef sizes) const { PULLBACK_FORWARD(pullback::sum_to_size(*this, sizes)); }
Tensor Tensor::nansum(OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::nansum(*this, dims, keepdim, dtype));
}
Tensor Tensor::mean(OptionalDtype dtype) const { PULLBACK_FORWARD(pullback::mean(*this, dtype)); }
Tensor Tensor::mean(OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::mean(*this, dims, keepdim, dtype));
}
Tensor Tensor::nanmean(OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::nanmean(*this, dims, keepdim, dtype));
}
Tensor Tensor::prod(OptionalDtype dtype) const { PULLBACK_FORWARD(pullback::prod(*this, dtype)); }
Tensor Tensor::prod(int64_t dim, bool keepdim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::prod(*this, dim, keepdim, dtype));
}
Tensor Tensor::count_nonzero(OptionalIntArrayRef dims) const { PULLBACK_FORWARD(pullback::count_nonzero(*this, dims)); }
Tensor Tensor::all() const { PULLBACK_FORWARD(pullback::all(*this)); }
Tensor Tensor::any() const { PULLBACK_FORWARD(pullback::any(*this)); }
Tensor Tensor::all(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::all(*this, dim, keepdim)); }
Tensor Tensor::any(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::any(*this, dim, keepdim)); }
Tensor Tensor::all(OptionalIntArrayRef dims, bool keepdim) const {
  PULLBACK_FORWARD(pullback::all(*this, dims, keepdim));
}
Tensor Tensor::any(OptionalIntArrayRef dims, bool keepdim) const {
  PULLBACK_FORWARD(pullback::any(*this, dims, keepdim));
}

PULLBACK_OP_NOTES(("sum"), .nan_of_infinities = remedies::kOppositeInfinities);
PULLBACK_OP_NOTES(("mean"), .nan = remedies::kTooFewElements);

}  // namespace pullback
