#pragma once

#include <cstdint>

#include "indexing/lookup.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/ops/losses.h"
#include "reductions/reduced_dims.h"

/// What the losses share.
namespace pullback {

inline void check_reduction(int64_t reduction) {
  PULLBACK_CHECK(reduction == Reduction::None || reduction == Reduction::Mean || reduction == Reduction::Sum,
                 ValueError, "{} is not a reduction. Pass Reduction::None, Reduction::Mean or Reduction::Sum.",
                 reduction);
}

inline Tensor reduce_terms(const Tensor& terms, int64_t reduction) {
  check_reduction(reduction);
  return reduction == Reduction::Mean ? terms.mean() : reduction == Reduction::Sum ? terms.sum() : terms;
}

/// What the sum of `count` terms is divided by.
inline double divisor_of(int64_t reduction, int64_t count) {
  check_reduction(reduction);
  return reduction == Reduction::Mean ? static_cast<double>(count) : 1;
}

/// Under autocast, in float32. An absent operand is undefined.
inline Tensor widened(const std::optional<Tensor>& operand) {
  return or_undefined(operand).defined() ? autocast_up(*operand) : Tensor();
}

/// `logarithms` with zero for minus infinity wherever `weights` is zero: what never happens costs nothing, however
/// impossible it is.
inline Tensor where_weighted(const Tensor& logarithms, const Tensor& weights) {
  return logarithms.masked_fill(logarithms.isneginf().logical_and(weights.eq(0)), 0);
}

/// Class numbers as contiguous int64.
inline Tensor as_labels(const Tensor& target) {
  PULLBACK_CHECK(isIntegralType(target.scalar_type(), false), TypeError,
                 "the target must hold class numbers, but it is {}. Convert it with .to(kLong).", target);
  return lookup::safe_to_save(in_dtype(target, kLong).contiguous());
}

/// Waits for the device, and throws if a label that is not `ignored` is no class.
inline void check_classes(const Tensor& labels, int64_t classes, std::optional<int64_t> ignored) {
  kernels::verify(raw(labels), [=](const StridedView& view) { kernels::count_labels(view, classes, ignored); });
}

inline void check_class_weights(const Tensor& weight, const Tensor& scores, int64_t classes,
                                std::optional<ScalarType> dtype = std::nullopt) {
  if (!weight.defined()) return;
  PULLBACK_CHECK(weight.dim() == 1 && weight.numel() == classes, ShapeError,
                 "the weight {} does not fit the {} classes of the input {}. Give one weight for each class.", weight,
                 classes, scores);
  PULLBACK_CHECK(weight.scalar_type() == dtype.value_or(scores.scalar_type()), TypeError,
                 "the weight is {} and the input is {}. Convert the weight with .type_as(input).", weight, scores);
}

}  // namespace pullback
