#include "reductions/reduced_dims.h"

#include <limits>

namespace pullback {

ReducedDims::ReducedDims(const Tensor& self, IntArrayRef dims, bool keepdim)
    : rank_(static_cast<int8_t>(self.dim())), keepdim_(keepdim) {
  if (dims.empty()) mask_ = ~kernels::DimMask{0};
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(given, rank_);
    PULLBACK_CHECK(!has(dim), ValueError, "dimension {} appears twice in {}. List each one once.", dim, dims);
    mask_ |= kernels::DimMask{1} << dim;
  }
}

ReducedDims ReducedDims::kept() const {
  ReducedDims copy = *this;
  copy.keepdim_ = true;
  return copy;
}

Dims ReducedDims::list() const {
  Dims dims;
  for (int64_t dim = 0; dim < rank_; ++dim)
    if (has(dim)) dims.push_back(dim);
  return dims;
}

int64_t ReducedDims::count(const Tensor& self) const {
  uint64_t count = 1;  // The sizes of an empty tensor may have a product that overflows.
  for (int64_t dim = 0; dim < rank_; ++dim)
    if (has(dim)) count *= self.sizes()[dim];
  return static_cast<int64_t>(count);
}

void ReducedDims::check_not_empty(const Tensor& self) const {
  for (int64_t dim = 0; dim < rank_; ++dim)
    PULLBACK_CHECK(!has(dim) || self.sizes()[dim] > 0, ShapeError,
                   "dimension {} of the input {} is empty, and this reduction has no value over no elements. Check "
                   "numel() first.",
                   dim, self);
}

Dims ReducedDims::result_sizes(const Tensor& self) const {
  Dims sizes;
  for (int64_t dim = 0; dim < rank_; ++dim)
    if (keepdim_ || !has(dim)) sizes.push_back(has(dim) ? 1 : self.sizes()[dim]);
  return sizes;
}

Tensor ReducedDims::restore(const Tensor& result) const {
  if (keepdim_ || result.dim() == 0) return result;
  Dims sizes;
  for (int64_t dim = 0, own = 0; dim < rank_; ++dim) sizes.push_back(has(dim) ? 1 : result.sizes()[own++]);
  return result.view(sizes);
}

Tensor ReducedDims::fold(kernels::ReduceOp fold, const Tensor& self, ScalarType dtype, kernels::Finish finish) const {
  Tensor out = allocate(result_sizes(self), dtype, self.device());
  kernels::reduce(fold, raw(out), raw(self), mask_, finish);
  return out;
}

Tensor infinite_where_zero(const Tensor& divisor) {
  return divisor.masked_fill(divisor.eq(0), std::numeric_limits<double>::infinity());
}

}  // namespace pullback
