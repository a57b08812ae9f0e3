// Arithmetic, comparison and selection, where an operand is complex.

#include "pullback/ops/arithmetic.h"
#include <algorithm>

#include "complex/forms.h"
#include "complex/parts.h"
#include "elementwise/define.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/fft.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/complex.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

using elementwise::Argument;

/// Makes tensors of an op's arguments, in the precision and on the device of its result.
class Promotion {
 public:
  explicit Promotion(std::initializer_list<Argument> arguments) : dtype_(elementwise::promoted_dtype(arguments)) {
    for (const Argument& argument : arguments)
      if (argument.tensor && !argument.tensor->is_cpu()) device_ = argument.tensor->device();
  }

  Tensor as_complex(const Argument& argument) const { return convert(argument, dtype_); }
  Tensor pairs(const Argument& argument) const { return as_pairs(as_complex(argument)); }
  /// A real argument stays real, which is quicker, and keeps an infinite factor out of the other part.
  Tensor as_it_is(const Argument& argument) const {
    return convert(argument, isComplexType(argument.dtype()) ? dtype_ : toRealValueType(dtype_));
  }

 private:
  Tensor convert(const Argument& argument, ScalarType dtype) const {
    return argument.tensor ? argument.tensor->to(device_, dtype)
                           : scalar_tensor(argument.number, TensorOptions(dtype).device(device_));
  }

  ScalarType dtype_;
  Device device_ = kCPU;
};

bool is_real_number(const Argument& argument) { return !argument.tensor && !argument.number.isComplex(); }

Tensor allocate_for(const Tensor& a, const Tensor& b) {
  const Dims sizes = broadcast_sizes(a.sizes(), b.sizes());
  return sizes == a.sizes() ? allocate_like(a) : allocate(sizes, a.scalar_type(), a.device());
}

struct PartViews {
  explicit PartViews(const Tensor& z)
      : real(part_of(raw(z), kernels::ComplexPart::Real)), imag(part_of(raw(z), kernels::ComplexPart::Imaginary)) {}
  StridedView real, imag;
};

// Multiplies or divides each part of `z` by the real `x`, without history.
Tensor by_real(const kernels::Functor& functor, const Tensor& z, const Tensor& x) {
  Tensor result = allocate_for(z, x);
  const PartViews out(result), in(z);
  kernels::map(functor, x.scalar_type(), out.real, {{&in.real, {}}, {&raw(x), {}}});
  kernels::map(functor, x.scalar_type(), out.imag, {{&in.imag, {}}, {&raw(x), {}}});
  return result;
}

// One pass in place of four, with the same bits, where the last dimensions of all three are a long enough run.
bool multiply_in_lines(const Tensor& result, const Tensor& a, const Tensor& b) {
  constexpr int64_t kShortestLine = 16;
  if (result.numel() == 0 || !kernels::multiply_lines.runs_on(result.device())) return false;
  const Tensor all[] = {result, a.detach().expand_as(result), b.detach().expand_as(result)};
  int64_t rank = result.dim(), length = 1;
  const auto continues = [&](const Tensor& z) { return z.size(rank - 1) == 1 || z.stride(rank - 1) == length; };
  while (rank > 0 && std::ranges::all_of(all, continues)) length *= result.size(--rank);
  if (length < kShortestLine) return false;
  const auto lines = [&](const Tensor& z) {
    Dims sizes(z.sizes().slice(0, rank)), strides(z.strides().slice(0, rank));
    sizes.push_back(length), strides.push_back(1);
    return kernels::pairs_of(raw(z).restrided(sizes, strides));
  };
  return kernels::multiply_lines(lines(all[0]), lines(all[1]), lines(all[2])), true;
}

Tensor product_value(const Tensor& a, const Tensor& b) {
  if (!a.is_complex() || !b.is_complex())
    return by_real(functors::kMul, a.is_complex() ? a : b, a.is_complex() ? b : a);
  Tensor result = allocate_for(a, b);
  if (multiply_in_lines(result, a, b)) return result;
  const PartViews out(result), x(a), y(b);
  const ScalarType dtype = out.real.dtype();
  kernels::map(functors::kMul, dtype, out.real, {{&x.real, {}}, {&y.real, {}}});
  kernels::map(functors::kAddProduct, dtype, out.real, {{&out.real, {}}, {&x.imag, {}}, {&y.imag, {}}, {nullptr, -1}});
  kernels::map(functors::kMul, dtype, out.imag, {{&x.imag, {}}, {&y.real, {}}});
  kernels::map(functors::kAddProduct, dtype, out.imag, {{&out.imag, {}}, {&x.real, {}}, {&y.imag, {}}, {nullptr, 1}});
  return result;
}

// Smith's method: through the ratio of the divisor's parts, since their squares may be out of range.
Tensor quotient_value(const Tensor& z, const Tensor& w) {
  if (!w.is_complex()) return by_real(functors::kDiv, z, w);
  const NoGradGuard no_grad;
  const auto [a, b] = complexes::planes_of(z);
  const auto [c, d] = complexes::planes_of(w);
  const Tensor is_wide = c.abs() >= d.abs(), larger = where(is_wide, c, d), smaller = where(is_wide, d, c);
  const Tensor ratio = where(smaller == 0, 0, smaller / larger), divisor = larger.addcmul(smaller, ratio);
  const Tensor u = where(is_wide, 1, ratio), v = where(is_wide, ratio, 1);
  return complexes::joined((a * u).addcmul(b, v) / divisor, (b * u).addcmul(a, v, -1) / divisor);
}

Tensor one_more_dimension(const Tensor& mask, const Tensor& like) { return mask.to(like.device()).unsqueeze(-1); }

}  // namespace

Tensor ComplexForms::add(Argument a, Argument b, const Scalar& alpha) {
  const Promotion promotion{a, b};
  PULLBACK_CHECK(any_complex(a, b), TypeError, "alpha is the complex {}, but the operands are real. Multiply by it.",
                 alpha);
  if (alpha.isComplex()) return add(a, mul(promotion.as_complex(b), alpha), 1);
  const Tensor first = promotion.pairs(a);
  return complex_from(first.add(promotion.pairs(b), alpha.toDouble()));
}

Tensor ComplexForms::sub(Argument a, Argument b, const Scalar& alpha) {
  return add(a, b, alpha.isComplex() ? -alpha : Scalar(-alpha.toDouble()));
}

Tensor ComplexForms::neg(const Tensor& z) { return complex_from(as_pairs(z).neg()); }

Tensor ComplexForms::mul(Argument a, Argument b) {
  if (is_real_number(b)) return complex_from(as_pairs(*a.tensor).mul(b.number));
  const Promotion promotion{a, b};
  const Tensor z = promotion.as_it_is(a), w = promotion.as_it_is(b);
  const auto by_other = [](const Tensor& grad, const Tensor& other) { return grad.mul(other.conj()); };
  return record("MulBackward0", product_value(z, w), wrt(z, saving(w), by_other), wrt(w, saving(z), by_other));
}

Tensor ComplexForms::div(Argument a, Argument b) {
  if (is_real_number(b)) return complex_from(as_pairs(*a.tensor).div(b.number));
  const Promotion promotion{a, b};
  const Tensor z = promotion.as_complex(a), w = promotion.as_it_is(b);
  return record("DivBackward0", quotient_value(z, w),
                wrt(z, saving(w), [](const Tensor& grad, const Tensor& w) { return grad.div(w.conj()); }),
                wrt(w, saving(z, w), [](const Tensor& grad, const Tensor& z, const Tensor& w) {
                  return grad.mul(z.div(w).div(w).conj()).neg();
                }));
}

Tensor ComplexForms::reciprocal(const Tensor& z) { return div(1, z); }

Tensor ComplexForms::addcmul(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value) {
  return self.add(a.mul(b), value);
}

Tensor ComplexForms::addcdiv(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value) {
  return self.add(a.div(b), value);
}

Tensor ComplexForms::lerp(const Tensor& start, const Tensor& end, Argument weight) {
  const Tensor gap = end.sub(start);
  return start.add(weight.tensor ? gap.mul(*weight.tensor) : gap.mul(weight.number));
}

Tensor ComplexForms::abs(const Tensor& z) {
  const auto [x, y] = complexes::parts_of(z.detach());
  return record("AbsBackward0", x.hypot(y),
                wrt(z, saving(z), [](const Tensor& grad, const Tensor& z) { return z.sgn().mul(grad); }));
}

Tensor ComplexForms::sgn(const Tensor& z) { return z.div(infinite_where_zero(z.abs())); }

Tensor ComplexForms::eq(Argument a, Argument b) {
  const NoGradGuard no_grad;
  const Promotion promotion{a, b};
  const Tensor parts = promotion.pairs(a).eq(promotion.pairs(b));
  return parts.select(-1, 0).logical_and(parts.select(-1, 1));
}

Tensor ComplexForms::ne(Argument a, Argument b) { return eq(a, b).logical_not(); }
Tensor ComplexForms::logical_not(const Tensor& z) { return eq(z, 0); }
Tensor ComplexForms::logical_and(Argument a, Argument b) { return a.tensor->ne(0).logical_and(b.tensor->ne(0)); }
Tensor ComplexForms::logical_or(Argument a, Argument b) { return a.tensor->ne(0).logical_or(b.tensor->ne(0)); }
Tensor ComplexForms::logical_xor(Argument a, Argument b) { return a.tensor->ne(0).logical_xor(b.tensor->ne(0)); }

Tensor ComplexForms::where(const Tensor& mask, Argument yes, Argument no) {
  const Promotion promotion{mask, yes, no};
  const Tensor first = promotion.pairs(yes);
  return complex_from(pullback::where(one_more_dimension(mask, first), first, promotion.pairs(no)));
}

Tensor ComplexForms::masked_fill(const Tensor& self, const Tensor& mask, Argument value) {
  PULLBACK_CHECK(self.is_complex(), TypeError, "{} cannot be filled by a complex mask or with a complex value.", self);
  PULLBACK_CHECK(mask.scalar_type() == kBool, TypeError, "the mask must be a bool tensor, not {}. Use `mask != 0`.",
                 mask);
  if (!value.tensor) return where(mask, value, self).contiguous();
  PULLBACK_CHECK(value.tensor->dim() == 0, ShapeError,
                 "the value must have no dimensions, but it is {}. Use `where` for more.", *value.tensor);
  return where(mask, value.tensor->to(self.scalar_type()), self).contiguous();
}

Tensor ComplexForms::nan_to_num(const Tensor& z, std::optional<double> nan, std::optional<double> high,
                                std::optional<double> low) {
  return complex_from(as_pairs(z).nan_to_num(nan, high, low));
}

// Both multiply in a tree, and so need no division, which a zero would spoil.

Tensor complexes::running_product(const Tensor& z, int64_t dim) {
  if (z.dim() == 0 || z.size(dim) < 2) return z.clone();
  Tensor result = z;
  for (int64_t size = z.size(dim), reach = 1; reach < size; reach *= 2) {
    const Tensor later = result.slice(dim, reach);
    const Tensor products = later.mul(result.narrow(dim, 0, size - reach));
    result = cat({result.narrow(dim, 0, reach), products}, dim);
  }
  return result;
}

Tensor complexes::product_over(const Tensor& z, IntArrayRef dims) {
  Tensor result = z;
  for (const int64_t dim : dims) {
    if (result.size(dim) == 0) result = result.sum(dim, true).add(1);
    for (int64_t size = result.size(dim); size > 1; size = result.size(dim)) {
      const std::vector<Tensor> pieces = result.split_with_sizes({size / 2, size / 2, size % 2}, dim);
      result = size % 2 ? cat({pieces[0].mul(pieces[1]), pieces[2]}, dim) : pieces[0].mul(pieces[1]);
    }
  }
  return result.is_same(z) ? z.clone() : result;
}

}  // namespace pullback
