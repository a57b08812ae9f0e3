// Running sums and products, differences and integrals.
#include <limits>

#include "autocast.h"
#include "complex/parts.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/scan.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/shapes.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

using kernels::Scan;
using OptionalDtype = std::optional<ScalarType>;

Tensor but_first(const Tensor& x, int64_t dim) { return x.slice(dim, 1); }
Tensor but_last(const Tensor& x, int64_t dim) { return x.slice(dim, 0, -1); }

Tensor scan_value(Scan scan, const Tensor& self, int64_t dim, const Tensor& factors = {}) {
  const NoGradGuard no_grad;
  const Tensor terms = self.contiguous(), links = factors.defined() ? factors.contiguous() : Tensor();
  Tensor out = allocate(self.sizes(), self.scalar_type(), self.device());
  kernels::scan(scan, raw(out), raw(terms), raw(links), dim);
  return out;
}

/// `y[i] = terms[i] + factors[i] * y[i - 1]`, or in reverse `y[i] = terms[i] + factors[i + 1] * y[i + 1]`. Undefined
/// factors are ones. Each direction is the other's transpose, so this gives every scan its derivatives of any order
/// without a division.
Tensor recurrence(const Tensor& terms, const Tensor& factors, int64_t dim, bool reverse) {
  const auto transposed = [dim, reverse](const Tensor& grad, const Tensor& factors) {
    return recurrence(grad, factors, dim, !reverse);
  };
  return record("CumsumBackward0", scan_value(reverse ? Scan::ReverseSum : Scan::Sum, terms, dim, factors),
                wrt(terms, saving(factors), transposed),
                wrt(factors, saving(factors, kResult), [=](const Tensor& grad, const Tensor& factors, const Tensor& y) {
                  const Tensor back = transposed(grad, factors);
                  return reverse ? y.mul(shifted(back, dim, 0)) : back.mul(shifted(y, dim, 0));
                }));
}

/// Runs `scan` on the input cast to `dtype`, then widened to one of the dtypes that the kernel knows.
Tensor scan_as(const Tensor& self, ScalarType dtype, FunctionRef<Tensor(const Tensor&)> scan) {
  const Tensor x = in_dtype(in_dtype(self, dtype), isFloatingType(dtype) ? compute_dtype(dtype) : kLong);
  return in_dtype(self.dim() == 0 ? scan(x.view(1)).view(IntArrayRef()).clone() : scan(x), dtype);
}

ScalarType in_place_dtype(const Tensor& self, OptionalDtype dtype) {
  PULLBACK_CHECK(dtype.value_or(self.scalar_type()) == self.scalar_type(), TypeError,
                 "a write cannot change {} to {}. Use the form without the underscore.", self, *dtype);
  return self.scalar_type();
}

Tensor neighbour_sums(const Tensor& y, int64_t dim) {
  PULLBACK_CHECK(y.dim() > 0 && y.scalar_type() != kBool, ValueError,
                 "cannot integrate {}. Pass numbers with at least one dimension.", y);
  return but_first(y, dim).add(but_last(y, dim));
}

/// Twice the area of each trapezoid, and the dimension, counted from the end, along which they lie.
std::pair<Tensor, int64_t> doubled_areas(const Tensor& y, const Tensor& x, int64_t dim) {
  dim = wrap_dim(dim, y.dim()) - y.dim();
  const Tensor heights = neighbour_sums(y, dim);
  PULLBACK_CHECK(x.dim() != 1 || x.size(0) == y.size(dim), ShapeError,
                 "the points {} do not match the {} values along dimension {} of {}. Give one point for each.", x,
                 y.size(dim), dim + y.dim(), y);
  Dims sizes = x.sizes();
  if (x.dim() == 1) sizes.resize(-dim, 1);
  while (static_cast<int64_t>(sizes.size()) < -dim) sizes.insert_at(0, 1);
  return {heights.mul(diff(x.view(sizes), 1, dim)), dim};
}

}  // namespace

Tensor shifted(const Tensor& self, int64_t dim, const Scalar& first) {
  if (self.numel() == 0) return self;
  Dims sizes = self.sizes();
  sizes[dim] = 1;
  return cat({self.new_full(sizes, first), but_last(self, dim)}, dim);
}

Tensor cumsum(const Tensor& self, int64_t dim, OptionalDtype dtype) {
  PULLBACK_OP("cumsum", self);
  dim = wrap_dim(dim, self.dim());
  if (const ScalarType type = total_dtype(self, dtype); isComplexType(type))
    return complexes::on_parts(self.to(type), [&](const Tensor& x) { return cumsum(x, dim); });
  return scan_as(self, total_dtype(self, autocast::or_float32(dtype, self)),
                 [dim](const Tensor& x) { return recurrence(x, {}, dim, false); });
}

Tensor& cumsum_out(Tensor& out, const Tensor& self, int64_t dim, OptionalDtype dtype) {
  PULLBACK_OP("cumsum_out", out, self);
  return write_out(out, cumsum(self, dim, dtype.value_or(out.scalar_type())));
}

Tensor cumprod(const Tensor& self, int64_t dim, OptionalDtype dtype) {
  PULLBACK_OP("cumprod", self);
  dim = wrap_dim(dim, self.dim());
  if (const ScalarType type = total_dtype(self, dtype); isComplexType(type))
    return complexes::running_product(self.to(type), dim);
  return scan_as(self, total_dtype(self, autocast::or_float32(dtype, self)), [dim](const Tensor& x) {
    return record("CumprodBackward0", scan_value(Scan::Product, x, dim),
                  wrt(x, saving(x, kResult), [dim](const Tensor& grad, const Tensor& x, const Tensor& y) {
                    return recurrence(grad, x, dim, true).mul(shifted(y, dim, 1));
                  }));
  });
}

Tensor logcumsumexp(const Tensor& self, int64_t dim) {
  PULLBACK_OP("logcumsumexp", self);
  dim = wrap_dim(dim, self.dim());
  check_floating(self);
  // The shares are measured from the running maximum. In the result, a large offset has rounded them away.
  const auto formula = [dim](const Tensor& grad, const Tensor& x) {
    const Tensor peak = std::get<0>(x.detach().cummax(dim)), shift = peak.masked_fill(peak.isneginf(), 0);
    const Tensor terms = x.sub(shift).exp(), overflowed = peak.isposinf();
    // No earlier element has a share of an infinite total.
    const Tensor decay =
        shifted(peak, dim, -std::numeric_limits<double>::infinity()).sub(shift).exp().masked_fill(overflowed, 0);
    const Tensor totals = recurrence(terms, decay, dim, false).masked_fill(overflowed, 1);
    return recurrence(grad.div(infinite_where_zero(totals)), decay, dim, true).mul(terms);
  };
  return scan_as(self, self.scalar_type(), [&](const Tensor& x) {
    return record("LogcumsumexpBackward0", scan_value(Scan::LogSumExp, x, dim), wrt(x, saving(x), formula));
  });
}

Tensor diff(const Tensor& self, int64_t n, int64_t dim, const std::optional<Tensor>& prepend,
            const std::optional<Tensor>& append) {
  PULLBACK_OP("diff", self, prepend, append);
  PULLBACK_CHECK(self.dim() > 0, ShapeError, "the input {} has no neighbours. Give it a dimension.", self);
  PULLBACK_CHECK(n >= 0, ValueError, "cannot take differences {} times. Pass zero or more.", n);
  dim = wrap_dim(dim, self.dim());
  if (n == 0) return self.clone();
  Tensor x = self;
  if (or_undefined(prepend).defined()) x = cat({*prepend, x}, dim);
  if (or_undefined(append).defined()) x = cat({x, *append}, dim);
  if (n > x.size(dim)) return x.slice(dim, 0, 0).clone();
  for (; n > 0; --n)
    x = x.scalar_type() == kBool ? but_first(x, dim).ne(but_last(x, dim)) : but_first(x, dim).sub(but_last(x, dim));
  return x;
}

Tensor trapezoid(const Tensor& y, const Tensor& x, int64_t dim) {
  PULLBACK_OP("trapezoid", y, x);
  const auto [areas, along] = doubled_areas(y, x, dim);
  return sum(areas, along).div(2);
}

Tensor trapezoid(const Tensor& y, const Scalar& dx, int64_t dim) {
  PULLBACK_OP("trapezoid", y);
  return sum(neighbour_sums(y, dim), dim).mul(dx.toDouble() / 2);
}

Tensor cumulative_trapezoid(const Tensor& y, const Tensor& x, int64_t dim) {
  PULLBACK_OP("cumulative_trapezoid", y, x);
  const auto [areas, along] = doubled_areas(y, x, dim);
  return cumsum(areas, along).div(2);
}

Tensor cumulative_trapezoid(const Tensor& y, const Scalar& dx, int64_t dim) {
  PULLBACK_OP("cumulative_trapezoid", y);
  return cumsum(neighbour_sums(y, dim), dim).mul(dx.toDouble() / 2);
}

Tensor Tensor::cumsum(int64_t dim, OptionalDtype dtype) const { PULLBACK_FORWARD(pullback::cumsum(*this, dim, dtype)); }
Tensor Tensor::cumprod(int64_t dim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::cumprod(*this, dim, dtype));
}
Tensor Tensor::logcumsumexp(int64_t dim) const { PULLBACK_FORWARD(pullback::logcumsumexp(*this, dim)); }
Tensor Tensor::diff(int64_t n, int64_t dim, const std::optional<Tensor>& prepend,
                    const std::optional<Tensor>& append) const {
  PULLBACK_FORWARD(pullback::diff(*this, n, dim, prepend, append));
}

Tensor& Tensor::cumsum_(int64_t dim, OptionalDtype dtype) const {
  PULLBACK_OP("cumsum_", *this);
  return write_in_place(*this, [&] { return cumsum(dim, in_place_dtype(*this, dtype)); });
}

Tensor& Tensor::cumprod_(int64_t dim, OptionalDtype dtype) const {
  PULLBACK_OP("cumprod_", *this);
  return write_in_place(*this, [&] { return cumprod(dim, in_place_dtype(*this, dtype)); });
}

}  // namespace pullback
