// Complex numbers from their parts, and their parts from them.

#include "complex/parts.h"

#include <numbers>

#include "autocast.h"
#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/engine/internal/views.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/complex.h"
#include "pullback/ops/factories.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

using kernels::ComplexPart;

void check_parts(const Tensor& a, const Tensor& b) {
  PULLBACK_CHECK(a.scalar_type() == b.scalar_type() && (a.scalar_type() == kFloat || a.scalar_type() == kDouble),
                 TypeError, "{} and {} must be both float32 or both float64. Convert them with .to(dtype).", a, b);
}

void check_complex(const Tensor& self) {
  PULLBACK_CHECK(self.is_complex(), TypeError, "the input must be complex, not {}.", self);
}

Tensor conjugate(const Tensor& z) {
  Tensor result = z.detach().clone();
  const StridedView imaginary = part_of(raw(result), ComplexPart::Imaginary);
  kernels::map(functors::kNeg, imaginary.dtype(), imaginary, {{&imaginary, {}}});
  return record("ConjBackward0", std::move(result), wrt(z, [](const Tensor& grad) { return conjugate(grad); }));
}

}  // namespace

complexes::Parts complexes::parts_of(const Tensor& z) {
  const std::vector<Tensor> parts = as_pairs(z).unbind(-1);
  return {parts[0], parts[1]};
}

complexes::Parts complexes::planes_of(const Tensor& z) {
  const auto [real, imag] = parts_of(z);
  return {real.clone(), imag.clone()};
}

Tensor complexes::joined(const Tensor& real, const Tensor& imag) {
  const ScalarType dtype = toComplexType(real.scalar_type());
  const Dims sizes = broadcast_sizes(real.sizes(), imag.sizes());
  Tensor result = sizes == real.sizes() ? allocate_like(real, dtype) : allocate(sizes, dtype, real.device());
  kernels::copy(part_of(raw(result), ComplexPart::Real), raw(real));
  kernels::copy(part_of(raw(result), ComplexPart::Imaginary), raw(imag));
  return record("ComplexBackward0", std::move(result), wrt(real, elementwise::unchanged),
                wrt(imag, [](const Tensor& grad) { return pullback::imag(grad); }));
}

Tensor complexes::on_parts(const Tensor& self, FunctionRef<Tensor(const Tensor&)> op) {
  if (!self.is_complex()) return op(self);
  const autocast::Off exact_dtypes;
  const auto [real, imag] = parts_of(self);
  const Tensor first = op(real);
  return joined(first, op(imag));
}

Tensor complexes::bilinear(const Tensor& a, const Tensor& b, FunctionRef<Tensor(const Tensor&, const Tensor&)> op) {
  const autocast::Off exact_dtypes;
  const Parts left = planes_of(a), right = planes_of(b);
  const Tensor reals = op(left.real, right.real), imags = op(left.imag, right.imag);
  const Tensor first = op(left.real, right.imag), second = op(left.imag, right.real);
  const Tensor real = reals.sub(imags);
  return joined(real, first.add(second));
}

Tensor complex(const Tensor& real, const Tensor& imag) {
  PULLBACK_OP("complex", real, imag);
  check_parts(real, imag);
  return complexes::joined(real, imag);
}

Tensor polar(const Tensor& abs, const Tensor& angle) {
  PULLBACK_OP("polar", abs, angle);
  check_parts(abs, angle);
  const Tensor real = abs.mul(angle.cos());
  return complexes::joined(real, abs.mul(angle.sin()));
}

Tensor view_as_real(const Tensor& self) {
  PULLBACK_OP("view_as_real", self);
  check_complex(self);
  return as_pairs(self);
}

Tensor view_as_complex(const Tensor& self) {
  PULLBACK_OP("view_as_complex", self);
  PULLBACK_CHECK(self.scalar_type() == kFloat || self.scalar_type() == kDouble, TypeError,
                 "the input must be float32 or float64, not {}. Convert it with .to(kFloat).", self);
  PULLBACK_CHECK(self.dim() > 0 && self.size(-1) == 2, ShapeError, "the last dimension of {} must have size 2.", self);
  PULLBACK_CHECK(
      lies_like_complex(self), ShapeError,
      "{} has the strides {} and the offset {}, but the last stride must be 1, and the others and the offset "
      "even. Call clone(MemoryFormat::Contiguous) first.",
      self, self.strides(), self.storage_offset());
  return as_complex(self);
}

Tensor real(const Tensor& self) {
  PULLBACK_OP("real", self);
  return self.is_complex() ? real_part(self) : self;
}

Tensor imag(const Tensor& self) {
  PULLBACK_OP("imag", self);
  check_complex(self);
  return record("ImagBackward0", make_view(self, part_of(raw(self), ComplexPart::Imaginary)),
                wrt(self, [](const Tensor& grad) { return complexes::joined(elementwise::flat(grad), grad); }));
}

Tensor angle(const Tensor& self) {
  PULLBACK_OP("angle", self);
  Tensor result;
  if (const NoGradGuard no_grad; self.is_complex()) {
    result = imag(self).atan2(real(self));
  } else {
    const Tensor x = self.is_floating_point() ? self : self.to(get_default_dtype_as_scalartype());
    result = where(x.isnan(), x, zeros_like(x).masked_fill(x.lt(0), std::numbers::pi));
  }
  if (!self.is_complex()) return record("AngleBackward0", std::move(result), wrt(self, elementwise::flat));
  return record("AngleBackward0", std::move(result), wrt(self, saving(self), [](const Tensor& grad, const Tensor& z) {
                  const Tensor radius = infinite_where_zero(z.abs());
                  return z.div(radius).mul(grad.div(radius)).mul(Scalar::from_parts(0, 1));
                }));
}

Tensor conj(const Tensor& self) {
  PULLBACK_OP("conj", self);
  return self.is_complex() ? conjugate(self) : self;
}

Tensor conj_physical(const Tensor& self) {
  PULLBACK_OP("conj_physical", self);
  return conj(self);
}
PULLBACK_COMPOSITE_FORMS(conj_physical, (), ())

Tensor resolve_conj(const Tensor& self) {
  PULLBACK_OP("resolve_conj", self);
  return self;
}

Tensor resolve_neg(const Tensor& self) {
  PULLBACK_OP("resolve_neg", self);
  return self;
}

Tensor isreal(const Tensor& self) {
  PULLBACK_OP("isreal", self);
  return self.is_complex() ? imag(self).eq(0) : ones_like(self, kBool);
}

Tensor& complex_out(const Tensor& out, const Tensor& real, const Tensor& imag) {
  PULLBACK_OP("complex_out", out, real, imag);
  return write_out(out, complex(real, imag));
}

Tensor& polar_out(const Tensor& out, const Tensor& abs, const Tensor& angle) {
  PULLBACK_OP("polar_out", out, abs, angle);
  return write_out(out, polar(abs, angle));
}

Tensor& angle_out(const Tensor& out, const Tensor& self) {
  PULLBACK_OP("angle_out", out, self);
  return write_out(out, angle(self));
}

PULLBACK_METHOD(angle, (), ())
PULLBACK_METHOD(conj, (), ())
PULLBACK_METHOD(resolve_conj, (), ())
PULLBACK_METHOD(resolve_neg, (), ())
PULLBACK_METHOD(isreal, (), ())

PULLBACK_OP_NOTES(("complex", "polar", "real", "imag", "angle", "conj", "conj_physical"), .traits = kElementwise);

}  // namespace pullback
