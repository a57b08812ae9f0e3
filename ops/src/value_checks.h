#pragma once

#include <optional>

#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/random.h"

/// Checks of a tensor's values that a capture can replay and `vmap` can batch, as they cannot `item`. They wait for the
/// device. `refuse` throws, is given the first value outside the range, and holds no tensor.
namespace pullback {

/// For contiguous float32 or float64. NaN is outside every range.
template <class Refuse>
void check_within(const Tensor& values, double lowest, double highest, Refuse refuse) {
  kernels::verify(raw(values), [=](const StridedView& view) {
    if (const std::optional<double> bad = kernels::first_value_outside(view, lowest, highest)) refuse(*bad);
  });
}

/// For int64.
template <class Refuse>
void check_integers_within(const Tensor& values, int64_t lowest, int64_t highest, Refuse refuse) {
  kernels::verify(raw(values), [=](const StridedView& view) {
    if (const std::optional<int64_t> bad = kernels::index_outside(view, lowest, highest)) refuse(*bad);
  });
}

}  // namespace pullback
