#pragma once

/// \file
/// Elementwise comparison, selection and logic. Operands broadcast and promote to `result_type`.

#include <optional>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The dtype in which two operands meet. Within a category (bool, integer, floating), a tensor with dimensions outranks
/// one without, which outranks a number.
ScalarType result_type(const Tensor& a, const Tensor& b);
ScalarType result_type(const Tensor& a, const Scalar& b);
ScalarType result_type(const Scalar& a, const Tensor& b);
ScalarType result_type(const Scalar& a, const Scalar& b);
ScalarType promote_types(ScalarType a, ScalarType b);
bool can_cast(ScalarType from, ScalarType to);

/// Comparisons, which give bool tensors. NaN differs from everything.
PULLBACK_BINARY_FORMS(eq);
PULLBACK_BINARY_FORMS(ne);
PULLBACK_BINARY_FORMS(lt);
PULLBACK_BINARY_FORMS(le);
PULLBACK_BINARY_FORMS(gt);
PULLBACK_BINARY_FORMS(ge);
PULLBACK_BINARY_FORMS(not_equal);
PULLBACK_BINARY_FORMS(less);
PULLBACK_BINARY_FORMS(less_equal);
PULLBACK_BINARY_FORMS(greater);
PULLBACK_BINARY_FORMS(greater_equal);

/// Tests of each element, which give bool tensors.
PULLBACK_WITH_OUT(isnan, const Tensor& self);
PULLBACK_WITH_OUT(isinf, const Tensor& self);
PULLBACK_WITH_OUT(isposinf, const Tensor& self);
PULLBACK_WITH_OUT(isneginf, const Tensor& self);
Tensor isfinite(const Tensor& self);
PULLBACK_WITH_OUT(signbit, const Tensor& self);

/// Whether `|self - other| <= atol + rtol * |other|`, for each element or for all. The dtypes must be the same.
Tensor isclose(const Tensor& self, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);
bool allclose(const Tensor& self, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);
/// Whether the shapes and all the values are the same.
bool equal(const Tensor& self, const Tensor& other);
/// Whether the only element differs from zero.
bool is_nonzero(const Tensor& self);

/// The larger or smaller operand. NaN wins, except in `fmax` and `fmin`.
Tensor maximum(const Tensor& self, const Tensor& other);
Tensor& maximum_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor minimum(const Tensor& self, const Tensor& other);
Tensor& minimum_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor max(const Tensor& self, const Tensor& other);
Tensor& max_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor min(const Tensor& self, const Tensor& other);
Tensor& min_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor fmax(const Tensor& self, const Tensor& other);
Tensor& fmax_out(const Tensor& out, const Tensor& self, const Tensor& other);
Tensor fmin(const Tensor& self, const Tensor& other);
Tensor& fmin_out(const Tensor& out, const Tensor& self, const Tensor& other);

/// Limits each element to `[min, max]`, of which one may be absent. Where the bounds cross, `max` wins.
PULLBACK_FORMS(clamp, const std::optional<Scalar>& min, const std::optional<Scalar>& max = std::nullopt);
PULLBACK_FORMS(clamp, const std::optional<Tensor>& min = {}, const std::optional<Tensor>& max = {});
PULLBACK_FORMS(clip, const std::optional<Scalar>& min, const std::optional<Scalar>& max = std::nullopt);
PULLBACK_FORMS(clip, const std::optional<Tensor>& min = {}, const std::optional<Tensor>& max = {});
PULLBACK_BINARY_FORMS(clamp_min);
PULLBACK_BINARY_FORMS(clamp_max);

/// 0 below zero, `values` at zero and 1 above.
PULLBACK_FORMS(heaviside, const Tensor& values);
/// Replaces NaN and the infinities; by default with zero and the dtype's extremes.
PULLBACK_FORMS(nan_to_num, std::optional<double> nan = std::nullopt, std::optional<double> posinf = std::nullopt,
               std::optional<double> neginf = std::nullopt);

/// `self` where the bool tensor `condition` holds, and `other` elsewhere.
Tensor where(const Tensor& condition, const Tensor& self, const Tensor& other);
Tensor where(const Tensor& condition, const Tensor& self, const Scalar& other);
Tensor where(const Tensor& condition, const Scalar& self, const Tensor& other);
Tensor where(const Tensor& condition, const Scalar& self, const Scalar& other);
Tensor& where_out(const Tensor& out, const Tensor& condition, const Tensor& self, const Tensor& other);
/// `value`, in the dtype of `self`, where the bool tensor `mask` holds. A tensor `value` has no dimensions.
PULLBACK_FORMS(masked_fill, const Tensor& mask, const Scalar& value);
PULLBACK_FORMS(masked_fill, const Tensor& mask, const Tensor& value);

/// Logic on any dtype, where all but zero is true. These give bool tensors.
PULLBACK_FORMS(logical_not);
PULLBACK_FORMS(logical_and, const Tensor& other);
PULLBACK_FORMS(logical_or, const Tensor& other);
PULLBACK_FORMS(logical_xor, const Tensor& other);

/// Bit operations on integers and bools. A shift by a negative count, or past the width, shifts every bit out.
PULLBACK_FORMS(bitwise_not);
PULLBACK_BINARY_FORMS(bitwise_and);
PULLBACK_BINARY_FORMS(bitwise_or);
PULLBACK_BINARY_FORMS(bitwise_xor);
PULLBACK_BINARY_FORMS(bitwise_left_shift);
PULLBACK_BINARY_FORMS(bitwise_right_shift);
Tensor bitwise_and(const Scalar& self, const Tensor& other);
Tensor bitwise_or(const Scalar& self, const Tensor& other);
Tensor bitwise_xor(const Scalar& self, const Tensor& other);
Tensor bitwise_left_shift(const Scalar& self, const Tensor& other);
Tensor bitwise_right_shift(const Scalar& self, const Tensor& other);

PULLBACK_OPERATOR(==);
PULLBACK_OPERATOR(!=);
PULLBACK_OPERATOR(<);
PULLBACK_OPERATOR(<=);
PULLBACK_OPERATOR(>);
PULLBACK_OPERATOR(>=);
PULLBACK_OPERATOR(&);
PULLBACK_OPERATOR(|);
PULLBACK_OPERATOR(^);

}  // namespace pullback
#pragma GCC visibility pop
