// Ops that find values among others.

#include <limits>

#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/sorting.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/sorting.h"
#include "sorting/ordered.h"

namespace pullback {
namespace {

// `value` as a tensor that meets `other` as the number itself would.
Tensor beside(const Tensor& other, const Scalar& value) {
  return other.new_full(
      {}, value, other.is_floating_point() && value.fits(other.scalar_type()) ? other.scalar_type() : value.type());
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool out_int32, bool right,
                    std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  PULLBACK_OP("searchsorted", sorted, values, sorter);
  PULLBACK_CHECK(!side || *side == "right" || (*side == "left" && !right), ValueError,
                 R"(side must be "right", or "left" while right is false, not "{}".)", *side);
  const int64_t batch_dims = sorted.dim() - 1;
  PULLBACK_CHECK(batch_dims == 0 || (batch_dims > 0 && values.dim() == sorted.dim() &&
                                     values.sizes().slice(0, batch_dims) == sorted.sizes().slice(0, batch_dims)),
                 ShapeError, "the sequence {} must be a vector, or match the values {} in all but the last dimension.",
                 sorted, values);
  const int64_t length = sorted.size(-1);
  PULLBACK_CHECK(!out_int32 || length < std::numeric_limits<int32_t>::max(), ValueError,
                 "positions among {} elements do not fit in int32. Leave out_int32 off.", length);
  const Tensor& order = or_undefined(sorter);
  PULLBACK_CHECK(!order.defined() || order.sizes() == sorted.sizes(), ShapeError,
                 "the sorter {} must have the shape of the sequence {}.", order, sorted);

  const NoGradGuard no_grad;
  const ScalarType dtype = result_type(sorted, values);
  const int64_t rows = checked_numel(sorted.sizes().slice(0, batch_dims));
  const int64_t per_row = batch_dims == 0 ? values.numel() : values.size(-1);
  const auto as_rows = [&](const Tensor& tensor, int64_t width) {
    return tensor.to(dtype).to(ordered::kernel_dtype(dtype)).contiguous().view({rows, width});
  };
  const Tensor positions = allocate(values.sizes(), kLong, values.device());
  kernels::search_sorted(raw(positions.view({rows, per_row})),
                         raw(as_rows(order.defined() ? sorted.gather(-1, order) : sorted, length)),
                         raw(as_rows(values, per_row)), right || side == "right");
  return out_int32 ? positions.to(kInt) : positions;
}

Tensor searchsorted(const Tensor& sorted, const Scalar& value, bool out_int32, bool right,
                    std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  PULLBACK_OP("searchsorted", sorted, sorter);
  return searchsorted(sorted, beside(sorted, value), out_int32, right, side, sorter);
}

Tensor bucketize(const Tensor& values, const Tensor& boundaries, bool out_int32, bool right) {
  PULLBACK_OP("bucketize", values, boundaries);
  PULLBACK_CHECK(boundaries.dim() == 1, ShapeError, "the boundaries must be a vector, not {}.", boundaries);
  return searchsorted(boundaries, values, out_int32, right);
}

Tensor bucketize(const Scalar& value, const Tensor& boundaries, bool out_int32, bool right) {
  PULLBACK_OP("bucketize", boundaries);
  return bucketize(beside(boundaries, value), boundaries, out_int32, right);
}

Tensor isin(const Tensor& elements, const Tensor& candidates, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", elements, candidates);
  const NoGradGuard no_grad;
  const ScalarType dtype = result_type(elements, candidates);
  const Tensor wanted = elements.to(dtype), known = candidates.flatten().to(dtype);
  constexpr int64_t kFewCandidates = 16;
  Tensor found = zeros_like(elements, kBool);
  if (known.numel() <= kFewCandidates) {
    for (int64_t i = 0; i < known.numel(); ++i) found.logical_or_(wanted.eq(known[i]));
  } else {
    const Tensor sorted = msort(known);
    found = sorted.take(searchsorted(sorted.slice(0, 0, -1), wanted)).eq(wanted);
  }
  return invert ? found.logical_not_() : found;
}

Tensor isin(const Tensor& elements, const Scalar& candidate, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", elements);
  return invert ? elements.ne(candidate) : elements.eq(candidate);
}

Tensor isin(const Scalar& element, const Tensor& candidates, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", candidates);
  return candidates.eq(element).any().ne(invert);
}

}  // namespace pullback
