#pragma once

/// \file
/// Products of vectors and matrices. Operands have one dtype, except in `outer`, `addr` and `kron`, which promote.

#include <optional>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Matrix times matrix, a batch of those, and matrix times vector. None of them broadcasts.
Tensor mm(const Tensor& self, const Tensor& other);
Tensor bmm(const Tensor& self, const Tensor& other);
Tensor mv(const Tensor& self, const Tensor& vector);

/// Multiplies the last two dimensions and broadcasts the others. A vector counts as a row on the left and as a column
/// on the right.
Tensor matmul(const Tensor& self, const Tensor& other);
PULLBACK_WITH_OUT(linalg_matmul, const Tensor& self, const Tensor& other);

/// The sum of the products of two vectors' elements.
Tensor dot(const Tensor& self, const Tensor& other);
PULLBACK_WITH_OUT(vdot, const Tensor& self, const Tensor& other);
/// The dot product of every last-dimension row of `self` with every one of `other`.
PULLBACK_WITH_OUT(inner, const Tensor& self, const Tensor& other);
/// The dot products along `dim`, after broadcasting.
PULLBACK_WITH_OUT(linalg_vecdot, const Tensor& x, const Tensor& y, int64_t dim = -1);
/// The product of two or more matrices, in the order that needs the least arithmetic. The ends may be vectors.
PULLBACK_WITH_OUT(linalg_multi_dot, TensorList tensors);

/// A column times a row.
Tensor outer(const Tensor& self, const Tensor& other);
PULLBACK_WITH_OUT(ger, const Tensor& self, const Tensor& other);
/// The Kronecker product: a copy of `other` scaled by each element of `self`.
PULLBACK_WITH_OUT(kron, const Tensor& self, const Tensor& other);

/// Cross products along `dim`, whose size is 3. Without `dim`, `cross` takes the first dimension of that size.
Tensor cross(const Tensor& self, const Tensor& other, std::optional<int64_t> dim = std::nullopt);
PULLBACK_WITH_OUT(linalg_cross, const Tensor& self, const Tensor& other, int64_t dim = -1);

/// `beta * self + alpha * product(a, b)`, where the product is `mm`, `mv`, `outer`, `bmm` summed over the batch, and
/// `bmm`. `self` broadcasts, and is not read if `beta` is 0.
Tensor addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
Tensor addmv(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
PULLBACK_WITH_OUT(addr, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
                  const Scalar& alpha = 1);
PULLBACK_WITH_OUT(addbmm, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
                  const Scalar& alpha = 1);
Tensor baddbmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);
Tensor& addmv_(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1, const Scalar& alpha = 1);

/// `input` [..., in] times the transpose of `weight` [out, in], plus `bias`.
Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {});
/// For each matrix W of `weight` [out, in1, in2], `input1 W input2`, plus `bias`.
Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight,
                const std::optional<Tensor>& bias = {});

/// The sum of a matrix's diagonal.
PULLBACK_WITH_OUT(trace, const Tensor& self);

/// Each square matrix multiplied by itself `n` times; its inverse, if `n` is negative.
PULLBACK_WITH_OUT(matrix_power, const Tensor& self, int64_t n);
PULLBACK_WITH_OUT(linalg_matrix_power, const Tensor& self, int64_t n);

/// The powers below `n` of each element, along a new last dimension; as many as there are elements, without `n`. They
/// rise in `linalg_vander`, which takes batches of vectors. Integers give int64.
Tensor vander(const Tensor& x, std::optional<int64_t> n = std::nullopt, bool increasing = false);
Tensor linalg_vander(const Tensor& x, std::optional<int64_t> n = std::nullopt);

/// The products above, written to `out`, which is resized if need be.
Tensor& mm_out(Tensor& out, const Tensor& self, const Tensor& other);
Tensor& bmm_out(Tensor& out, const Tensor& self, const Tensor& other);
Tensor& mv_out(Tensor& out, const Tensor& self, const Tensor& vector);
Tensor& matmul_out(Tensor& out, const Tensor& self, const Tensor& other);
Tensor& dot_out(Tensor& out, const Tensor& self, const Tensor& other);
Tensor& outer_out(Tensor& out, const Tensor& self, const Tensor& other);
Tensor& cross_out(Tensor& out, const Tensor& self, const Tensor& other, std::optional<int64_t> dim = std::nullopt);
Tensor& linear_out(Tensor& out, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = {});
Tensor& addmm_out(Tensor& out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
                  const Scalar& alpha = 1);
Tensor& addmv_out(Tensor& out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
                  const Scalar& alpha = 1);
Tensor& baddbmm_out(Tensor& out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta = 1,
                    const Scalar& alpha = 1);

}  // namespace pullback
#pragma GCC visibility pop
