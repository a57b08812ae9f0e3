// Comparisons, tests of elements, logic and bit operations. None has a gradient.

#include "pullback/ops/comparison.h"

#include <limits>

#include "complex/parts.h"
#include "elementwise/define.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor test_each(const char* name, const kernels::Functor& functor, ArrayRef<Argument> arguments) {
  PULLBACK_OP(name, *arguments[0].tensor);
  return fresh(functor, arguments);
}

// A complex number is NaN or infinite if either part is, and finite if both are.
Tensor test_parts(const char* name, const Tensor& z, Tensor (*test)(const Tensor&), const kernels::Functor& joining) {
  PULLBACK_OP(name, z);
  const auto [real, imag] = complexes::parts_of(z.detach());
  return fresh(joining, {test(real), test(imag)});
}

}  // namespace

ScalarType result_type(const Tensor& a, const Tensor& b) {
  PULLBACK_OP("result_type", on_any_device(a), on_any_device(b));
  return promoted_dtype({a, b});
}
ScalarType result_type(const Tensor& a, const Scalar& b) {
  PULLBACK_OP("result_type", a);
  return promoted_dtype({a, b});
}
ScalarType result_type(const Scalar& a, const Tensor& b) { PULLBACK_FORWARD(result_type(b, a)); }
ScalarType result_type(const Scalar& a, const Scalar& b) { return promoted_dtype({a, b}); }
ScalarType promote_types(ScalarType a, ScalarType b) { return promoteTypes(a, b); }
bool can_cast(ScalarType from, ScalarType to) { return canCast(from, to); }

PULLBACK_ELEMENTWISE_BINARY(eq) { return into(kEq, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(ne) { return into(kNe, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(lt) { return into(kLt, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(le) { return into(kLe, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(gt) { return into(kGt, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(ge) { return into(kGe, {self, other}); }
PULLBACK_BINARY_ALIAS(not_equal, ne)
PULLBACK_BINARY_ALIAS(less, lt)
PULLBACK_BINARY_ALIAS(less_equal, le)
PULLBACK_BINARY_ALIAS(greater, gt)
PULLBACK_BINARY_ALIAS(greater_equal, ge)

Tensor isnan(const Tensor& self) {
  PULLBACK_FORWARD(self.is_complex() ? test_parts("isnan", self, isnan, kLogicalOr)
                                     : test_each("isnan", kNe, {self, self}));
}
Tensor isinf(const Tensor& self) {
  PULLBACK_FORWARD(self.is_complex() ? test_parts("isinf", self, isinf, kLogicalOr)
                                     : test_each("isinf", kIsInf, {self}));
}
Tensor isposinf(const Tensor& self) { PULLBACK_FORWARD(test_each("isposinf", kEq, {self, kInfinity})); }
Tensor isneginf(const Tensor& self) { PULLBACK_FORWARD(test_each("isneginf", kEq, {self, -kInfinity})); }
Tensor isfinite(const Tensor& self) {
  PULLBACK_FORWARD(self.is_complex() ? test_parts("isfinite", self, isfinite, kLogicalAnd)
                                     : test_each("isfinite", kIsFinite, {self}));
}
Tensor signbit(const Tensor& self) { PULLBACK_FORWARD(test_each("signbit", kSignBit, {self})); }
PULLBACK_METHOD(isnan, (), ())
PULLBACK_METHOD(isinf, (), ())
PULLBACK_METHOD(isposinf, (), ())
PULLBACK_METHOD(isneginf, (), ())
PULLBACK_METHOD(isfinite, (), ())
PULLBACK_METHOD(signbit, (), ())

Tensor isclose(const Tensor& self, const Tensor& other, double rtol, double atol, bool equal_nan) {
  PULLBACK_OP("isclose", or_cpu_scalar(self), or_cpu_scalar(other));
  PULLBACK_CHECK(self.scalar_type() == other.scalar_type(), TypeError,
                 "{} and {} differ in dtype. Convert one with .to(dtype).", self, other);
  PULLBACK_CHECK(rtol >= 0 && atol >= 0, ValueError,
                 "the tolerances must not be negative, but rtol is {} and atol is {}.", rtol, atol);
  if (self.is_floating_point()) return fresh(kIsClose, {self, other, rtol, atol, equal_nan});
  if (self.is_complex()) {
    const NoGradGuard no_grad;
    const Tensor gap = self.sub(other).abs();
    const Tensor close = (gap.isfinite() & gap.le(other.abs().mul(rtol).add(atol))) | self.eq(other);
    return equal_nan ? close | (self.isnan() & other.isnan()) : close;
  }
  // Float32 would make neighbouring integers equal.
  return fresh(kIsClose, {self.to(kDouble), other.to(kDouble), rtol, atol, equal_nan});
}
bool allclose(const Tensor& self, const Tensor& other, double rtol, double atol, bool equal_nan) {
  PULLBACK_OP("allclose", or_cpu_scalar(self), or_cpu_scalar(other));
  return isclose(self, other, rtol, atol, equal_nan).all().item<bool>();
}
bool equal(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("equal", self, other);
  return self.is_same_size(other) && eq(self, other).all().item<bool>();
}
bool is_nonzero(const Tensor& self) {
  PULLBACK_OP("is_nonzero", self);
  PULLBACK_CHECK(self.numel() == 1, ShapeError, "{} is neither true nor false. Reduce it with any() or all().", self);
  return self.item<bool>();
}
PULLBACK_METHOD(isclose, (const Tensor& other, double rtol, double atol, bool equal_nan),
                (other, rtol, atol, equal_nan))
bool Tensor::allclose(const Tensor& other, double rtol, double atol, bool equal_nan) const {
  PULLBACK_FORWARD(pullback::allclose(*this, other, rtol, atol, equal_nan));
}
bool Tensor::equal(const Tensor& other) const { PULLBACK_FORWARD(pullback::equal(*this, other)); }
bool Tensor::is_nonzero() const { PULLBACK_FORWARD(pullback::is_nonzero(*this)); }

PULLBACK_ELEMENTWISE(logical_not, (), ()) {
  return into(kEq, {self.scalar_type() == kLong ? self.to(kBool) : self, false});  // No loop over int64 is vectorised.
}
PULLBACK_ELEMENTWISE(logical_and, (const Tensor& other), (other)) { return into(kLogicalAnd, {self, other}); }
PULLBACK_ELEMENTWISE(logical_or, (const Tensor& other), (other)) { return into(kLogicalOr, {self, other}); }
PULLBACK_ELEMENTWISE(logical_xor, (const Tensor& other), (other)) { return into(kLogicalXor, {self, other}); }

PULLBACK_ELEMENTWISE(bitwise_not, (), ()) {
  if (self.scalar_type() == kBool) return logical_not_into(into, self);
  return into(kBitXor, {self, self.scalar_type() == kByte ? 255 : -1});
}
PULLBACK_ELEMENTWISE_BINARY(bitwise_and) { return into(kBitAnd, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(bitwise_or) { return into(kBitOr, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(bitwise_xor) { return into(kBitXor, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(bitwise_left_shift) { return into(kShiftLeft, {self, other}); }
PULLBACK_ELEMENTWISE_BINARY(bitwise_right_shift) { return into(kShiftRight, {self, other}); }

// The form whose first operand is a number, and the methods under Python's name.
#define DEFINE_BITWISE(name, functor, python)                                                      \
  Tensor name(const Scalar& self, const Tensor& other) {                                           \
    PULLBACK_OP(#name, other);                                                                     \
    return fresh(functor, {self, other});                                                          \
  }                                                                                                \
  Tensor Tensor::__##python##__(const Tensor& other) const { PULLBACK_FORWARD(name(other)); }      \
  Tensor Tensor::__##python##__(const Scalar& other) const { PULLBACK_FORWARD(name(other)); }      \
  Tensor& Tensor::__i##python##__(const Tensor& other) const { PULLBACK_FORWARD(name##_(other)); } \
  Tensor& Tensor::__i##python##__(const Scalar& other) const { PULLBACK_FORWARD(name##_(other)); }
DEFINE_BITWISE(bitwise_and, kBitAnd, and)
DEFINE_BITWISE(bitwise_or, kBitOr, or)
DEFINE_BITWISE(bitwise_xor, kBitXor, xor)
DEFINE_BITWISE(bitwise_left_shift, kShiftLeft, lshift)
DEFINE_BITWISE(bitwise_right_shift, kShiftRight, rshift)

PULLBACK_DEFINE_OPERATOR(==, eq, eq(b, a))
PULLBACK_DEFINE_OPERATOR(!=, ne, ne(b, a))
PULLBACK_DEFINE_OPERATOR(<, lt, gt(b, a))
PULLBACK_DEFINE_OPERATOR(<=, le, ge(b, a))
PULLBACK_DEFINE_OPERATOR(>, gt, lt(b, a))
PULLBACK_DEFINE_OPERATOR(>=, ge, le(b, a))
PULLBACK_DEFINE_OPERATOR(&, bitwise_and, bitwise_and(b, a))
PULLBACK_DEFINE_OPERATOR(|, bitwise_or, bitwise_or(b, a))
PULLBACK_DEFINE_OPERATOR(^, bitwise_xor, bitwise_xor(b, a))

Tensor Tensor::operator~() const { PULLBACK_FORWARD(pullback::bitwise_not(*this)); }
Tensor& Tensor::operator&=(const Tensor& other) const { PULLBACK_FORWARD(pullback::bitwise_and_(*this, other)); }
Tensor& Tensor::operator|=(const Tensor& other) const { PULLBACK_FORWARD(pullback::bitwise_or_(*this, other)); }
Tensor& Tensor::operator^=(const Tensor& other) const { PULLBACK_FORWARD(pullback::bitwise_xor_(*this, other)); }

PULLBACK_OP_NOTES(("eq", "ne", "lt", "le", "gt", "ge"), .traits = kFlat);

}  // namespace pullback
