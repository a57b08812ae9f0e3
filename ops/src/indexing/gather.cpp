// Ops that read by position.

#include "indexing/choice.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

using lookup::Axes;
using lookup::Negative;

Tensor read_choice(const char* node, const Tensor& self, const lookup::Choice& choice) {
  return lookup::read(node, self, choice.positions, choice.axes);
}

void check_output_size(int64_t size, std::optional<int64_t> promised) {
  PULLBACK_CHECK(promised.value_or(size) == size, ShapeError, "output_size is {}, but the repeats add up to {}.",
                 *promised, size);
}

}  // namespace

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  PULLBACK_OP("index_select", self, or_cpu(index));
  return read_choice("IndexSelectBackward0", self, lookup::slices_at(self, dim, index));
}

Tensor gather(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/) {
  PULLBACK_OP("gather", self, or_cpu(index));
  return read_choice("GatherBackward0", self, lookup::elements_at(self, dim, index));
}

Tensor take(const Tensor& self, const Tensor& index) {
  PULLBACK_OP("take", self, or_cpu(index));
  return read_choice("TakeBackward0", self, lookup::flat_at(self, index));
}

Tensor take_along_dim(const Tensor& self, const Tensor& index, std::optional<int64_t> dim) {
  PULLBACK_OP("take_along_dim", self, or_cpu(index));
  if (!dim) return take(self, index.flatten());
  PULLBACK_CHECK(index.dim() == self.dim() && self.dim() > 0, ShapeError,
                 "the index {} and the input {} must have equally many dimensions, and at least one.", index, self);
  const int64_t axis = wrap_dim(*dim, self.dim());
  Dims own(self.sizes());
  own[axis] = index.size(axis);
  const Dims chosen = broadcast_sizes(own, index.sizes());
  own = chosen;
  own[axis] = self.size(axis);
  const Tensor positions = lookup::checked_positions(index, own[axis], self, Negative::FromTheEnd);
  return lookup::read("GatherBackward0", self.expand(own), positions.expand(chosen), Axes::elements(axis));
}

Tensor masked_select(const Tensor& self, const Tensor& mask) {
  PULLBACK_OP("masked_select", self, or_cpu(mask));
  const Tensor whole = lookup::broadcast_with(self, mask);
  return read_choice("MaskedSelectBackward0", whole, lookup::masked_by(whole, mask));
}

Tensor nonzero(const Tensor& self) {
  PULLBACK_OP("nonzero", self);
  const Tensor positions = lookup::positions_of_nonzero(self);
  const int64_t count = positions.numel();
  // As in libtorch, each dimension's coordinates lie together.
  Tensor coordinates = allocate(Geometry::strided({count, self.dim()}, {1, count}, kLong, self.device()));
  kernels::coordinates_of(raw(coordinates), raw(positions), self.sizes());
  return coordinates;
}

std::vector<Tensor> nonzero_numpy(const Tensor& self) {
  PULLBACK_OP("nonzero_numpy", self);
  return nonzero(self.dim() == 0 ? self.view(1) : self).unbind(1);
}

Tensor argwhere(const Tensor& self) { PULLBACK_FORWARD(nonzero(self)); }
std::vector<Tensor> where(const Tensor& condition) { PULLBACK_FORWARD(nonzero_numpy(condition)); }

Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> output_size) {
  PULLBACK_OP("repeat_interleave", repeats);
  PULLBACK_CHECK(repeats.scalar_type() == kLong || repeats.scalar_type() == kInt, TypeError,
                 "the repeats must be int64 or int32, not {}.", repeats);
  PULLBACK_CHECK(repeats.dim() == 1, ShapeError, "the repeats must be a vector, not {}.", repeats);
  const Tensor positions = lookup::repeated_positions(repeats.to(kLong));
  check_output_size(positions.numel(), output_size);
  return positions.to(repeats.scalar_type());
}

Tensor repeat_interleave(const Tensor& self, const Tensor& repeats, std::optional<int64_t> dim,
                         std::optional<int64_t> output_size) {
  PULLBACK_OP("repeat_interleave", self, or_cpu(repeats));
  const Tensor input = dim ? self : self.flatten();
  const int64_t size = input.size(dim.value_or(0));
  PULLBACK_CHECK(broadcasts_to(repeats.sizes(), size), ShapeError,
                 "the repeats {} must be one number, or one for each of the {} slices of {}.", repeats, size, self);
  return index_select(input, dim.value_or(0), repeat_interleave(repeats.expand(size), output_size));
}

Tensor repeat_interleave(const Tensor& self, int64_t repeats, std::optional<int64_t> dim,
                         std::optional<int64_t> output_size) {
  PULLBACK_OP("repeat_interleave", self);
  PULLBACK_CHECK(repeats >= 0, ValueError, "the number of repeats, {}, is negative.", repeats);
  const Tensor input = dim ? self : self.flatten();
  const int64_t axis = wrap_dim(dim.value_or(0), input.dim());
  check_output_size(shapes::checked_product(input.size(axis), repeats), output_size);
  // A few copies with a stride are quicker than one copy in very short runs.
  if (axis + 1 == input.dim() && repeats >= 2 && repeats <= 4)
    return stack(std::vector<Tensor>(repeats, input), -1).flatten(axis);
  Dims sizes(input.sizes());
  sizes.insert_at(axis + 1, repeats);
  return input.unsqueeze(axis + 1).expand(sizes).clone(MemoryFormat::Contiguous).flatten(axis, axis + 1);
}

Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  PULLBACK_FORWARD(pullback::index_select(*this, dim, index));
}
Tensor Tensor::gather(int64_t dim, const Tensor& index, bool sparse_grad) const {
  PULLBACK_FORWARD(pullback::gather(*this, dim, index, sparse_grad));
}
Tensor Tensor::take(const Tensor& index) const { PULLBACK_FORWARD(pullback::take(*this, index)); }
Tensor Tensor::take_along_dim(const Tensor& index, std::optional<int64_t> dim) const {
  PULLBACK_FORWARD(pullback::take_along_dim(*this, index, dim));
}
Tensor Tensor::masked_select(const Tensor& mask) const { PULLBACK_FORWARD(pullback::masked_select(*this, mask)); }
Tensor Tensor::nonzero() const { PULLBACK_FORWARD(pullback::nonzero(*this)); }
std::vector<Tensor> Tensor::nonzero_numpy() const { PULLBACK_FORWARD(pullback::nonzero_numpy(*this)); }
Tensor Tensor::argwhere() const { PULLBACK_FORWARD(pullback::argwhere(*this)); }
Tensor Tensor::repeat_interleave(int64_t repeats, std::optional<int64_t> dim,
                                 std::optional<int64_t> output_size) const {
  PULLBACK_FORWARD(pullback::repeat_interleave(*this, repeats, dim, output_size));
}
Tensor Tensor::repeat_interleave(const Tensor& repeats, std::optional<int64_t> dim,
                                 std::optional<int64_t> output_size) const {
  PULLBACK_FORWARD(pullback::repeat_interleave(*this, repeats, dim, output_size));
}

}  // namespace pullback
