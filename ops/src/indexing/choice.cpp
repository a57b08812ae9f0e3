#include "indexing/choice.h"

namespace pullback::lookup {

Choice slices_at(const Tensor& self, int64_t dim, const Tensor& index, Negative negative) {
  dim = wrap_dim(dim, self.dim());
  PULLBACK_CHECK(index.dim() <= 1, ShapeError, "the index must be a vector, not {}. Flatten it.", index);
  PULLBACK_CHECK(self.dim() > 0 || index.numel() == 1, ShapeError, "{} takes one index, not {}.", self, index);
  const Tensor positions = checked_positions(index, extent(self, dim), self, negative);
  if (self.dim() == 0) return {positions.view(IntArrayRef()), Axes::slices(0, 0)};
  return {positions.dim() == 0 ? positions.view(1) : positions, Axes::slices(dim)};
}

Choice elements_at(const Tensor& self, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, self.dim());
  // An empty index chooses nothing, so as in libtorch its shape is free.
  if (index.numel() == 0) return {checked_positions(index, 0, self), Axes::elements(0)};
  PULLBACK_CHECK(index.dim() == self.dim() || index.dim() + self.dim() == 1, ShapeError,
                 "the index {} must have as many dimensions as {}. Add some with unsqueeze.", index, self);
  for (int64_t other = 0; other < self.dim(); ++other)
    PULLBACK_CHECK(other == dim || index.size(other) <= self.size(other), ShapeError,
                   "the index {} is larger than {} in dimension {}; it may be so only in dimension {}.", index, self,
                   other, dim);
  return {checked_positions(index, extent(self, dim), self), Axes::elements(dim)};
}

Choice flat_at(const Tensor& self, const Tensor& index) {
  return {checked_positions(index, self.numel(), self, Negative::FromTheEnd), Axes::slices(0, self.dim())};
}

Choice masked_by(const Tensor& self, const Tensor& mask) {
  PULLBACK_CHECK(mask.scalar_type() == kBool, TypeError, "the mask must be bool, not {}. Compare it, as in mask != 0.",
                 mask);
  PULLBACK_CHECK(broadcasts_to(mask.sizes(), self.sizes()), ShapeError, "the mask {} does not broadcast to {}.", mask,
                 self);
  return {positions_of_nonzero(mask.expand_as(self)).to(self.device()), Axes::slices(0, self.dim())};
}

Tensor broadcast_with(const Tensor& self, const Tensor& mask) {
  return broadcasts_to(mask.sizes(), self.sizes()) ? self : self.expand(broadcast_sizes(self.sizes(), mask.sizes()));
}

}  // namespace pullback::lookup
