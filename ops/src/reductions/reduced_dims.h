#pragma once

#include <cstdint>

#include "dtypes.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/reduce.h"

/// What the reductions share.
namespace pullback {

/// The dimensions that a reduction removes. It is small enough for a gradient formula to capture.
class ReducedDims {
 public:
  /// An empty list means every dimension. Throws if one is out of range or repeated.
  explicit ReducedDims(const Tensor& self, IntArrayRef dims = {}, bool keepdim = false);

  bool has(int64_t dim) const { return mask_ >> dim & 1; }
  kernels::DimMask mask() const { return mask_; }
  /// The same dimensions, kept with size 1.
  ReducedDims kept() const;
  Dims list() const;
  /// How many elements of `self` make one result.
  int64_t count(const Tensor& self) const;
  /// For a reduction that has no value over no elements.
  void check_not_empty(const Tensor& self) const;

  Dims result_sizes(const Tensor& self) const;
  /// A result, or its gradient, as a view that broadcasts against the input.
  Tensor restore(const Tensor& result) const;
  /// Reduces `self` without recording.
  Tensor fold(kernels::ReduceOp fold, const Tensor& self, ScalarType dtype, kernels::Finish finish = {}) const;

 private:
  kernels::DimMask mask_ = 0;
  int8_t rank_;
  bool keepdim_;
};

/// `grad`, which broadcasts against `self`, divided equally among the elements that equal `extreme`.
Tensor share_among_ties(const Tensor& grad, const Tensor& self, const Tensor& extreme, const ReducedDims& dims);

/// `divisor` with infinity for zero, so that a quotient and all its derivatives are zero there.
Tensor infinite_where_zero(const Tensor& divisor);

/// `self` minus its mean, in the dtype that it computes in, and accurate even where the mean dwarfs the result.
Tensor centred(const Tensor& self, IntArrayRef dims);

/// `self` moved one place along `dim`, with `first` in the place that this frees.
Tensor shifted(const Tensor& self, int64_t dim, const Scalar& first);

/// The dtype of a sum or a product.
inline ScalarType total_dtype(const Tensor& self, std::optional<ScalarType> dtype) {
  return dtype.value_or(is_differentiable(self) ? self.scalar_type() : kLong);
}

}  // namespace pullback
