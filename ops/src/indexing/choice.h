#pragma once

#include "indexing/lookup.h"

/// The ways in which a reading op and its writing twin name elements. Each checks all of its arguments.
namespace pullback::lookup {

struct Choice {
  Tensor positions;
  Axes axes;
};

/// As `index_select`, `gather`, `take` and `masked_select` do.
Choice slices_at(const Tensor& self, int64_t dim, const Tensor& index, Negative negative = Negative::Refused);
Choice elements_at(const Tensor& self, int64_t dim, const Tensor& index);
Choice flat_at(const Tensor& self, const Tensor& index);
Choice masked_by(const Tensor& self, const Tensor& mask);

/// `self`, expanded if `mask` is the larger.
Tensor broadcast_with(const Tensor& self, const Tensor& mask);

}  // namespace pullback::lookup
