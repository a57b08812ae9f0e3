// Copies whose elements are repeated, moved or zeroed according to their positions.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "complex/parts.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/arrange.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

void check_rank(const Tensor& self, int64_t least) {
  PULLBACK_CHECK(self.dim() >= least, ShapeError, "{} must have at least {} dimensions.", self, least);
}

// `shift` is from zero to the dimension's size.
Tensor rolled(const Tensor& self, int64_t shift, int64_t dim) {
  Tensor result = allocate(self.sizes(), self.scalar_type(), self.device(), self.suggest_memory_format());
  const int64_t rest = self.sizes()[dim] - shift;
  const auto move = [&](int64_t from, int64_t to, int64_t length) {
    Dims sizes(self.sizes());
    sizes[dim] = length;
    kernels::copy(raw(result).restrided(sizes, result.strides(), to * result.strides()[dim]),
                  raw(self).restrided(sizes, self.strides(), from * self.strides()[dim]));
  };
  if (self.numel() > 0) move(0, shift, rest), move(rest, 0, shift);
  return record("RollBackward0", std::move(result),
                wrt(self, [rest, dim](const Tensor& grad) { return rolled(grad, rest, dim); }));
}

Tensor band(const char* name, const Tensor& self, int64_t lowest, int64_t highest) {
  check_rank(self, 2);
  if (self.is_complex())
    return complexes::on_parts(self, [&](const Tensor& x) { return band(name, x, lowest, highest); });
  const int64_t rows = self.size(-2), columns = self.size(-1);
  Tensor result = allocate(self.sizes(), self.scalar_type(), self.device());
  kernels::keep_band(raw(result), raw(self), std::clamp(lowest, -rows, columns), std::clamp(highest, -rows, columns));
  return record(name, std::move(result),
                wrt(self, [=](const Tensor& grad) { return band(name, grad, lowest, highest); }));
}

}  // namespace

Tensor Tensor::repeat(IntArrayRef repeats) const {
  PULLBACK_OP("repeat", *this);
  const int64_t added = static_cast<int64_t>(repeats.size()) - dim();
  PULLBACK_CHECK(added >= 0, ShapeError, "the repeats {} must cover every dimension of {}. Use 1 for each that stays.",
                 repeats, *this);
  // Each dimension of the result is split in two: the copies, and the elements of one. Sizes of 1 are left out.
  Dims whole, tiled, single, steps;
  const auto add_axis = [&](int64_t size, int64_t size_in_one, int64_t stride) {
    if (size != 1) tiled.push_back(size), single.push_back(size_in_one), steps.push_back(stride);
  };
  for (int64_t axis = -added; axis < dim(); ++axis) {
    const int64_t count = repeats[axis + added], size = axis < 0 ? 1 : sizes()[axis];
    PULLBACK_CHECK(count >= 0, ShapeError, "the count {} in {} is negative.", count, repeats);
    whole.push_back(shapes::checked_product(count, size));
    add_axis(count, 1, 0);
    add_axis(size, size, axis < 0 ? 0 : strides()[axis]);
  }
  Tensor result = allocate(whole, scalar_type(), device());
  kernels::copy(raw(result).through(Geometry::packed(tiled, scalar_type(), device())),
                raw(*this).restrided(tiled, steps));
  return record("RepeatBackward0", std::move(result),
                wrt(*this, [tiled, single, input = raw(*this).geometry](const Tensor& grad) {
                  return sum_to(grad.reshape(tiled), single).reshape(input->sizes());
                }));
}

Tensor tile(const Tensor& self, IntArrayRef repeats) {
  PULLBACK_OP("tile", self);
  Dims padded(self.sizes().size() - std::min(self.sizes().size(), repeats.size()), 1);
  padded.append(repeats);
  return self.repeat(padded);
}

Tensor flip(const Tensor& self, IntArrayRef dims) {
  PULLBACK_OP("flip", self);
  if (self.is_complex()) return complexes::on_parts(self, [&](const Tensor& x) { return flip(x, dims); });
  Dims axes = wrap_dims(dims, self.dim());
  if (self.dim() == 0) axes.clear();
  Tensor result = allocate_like(self);
  kernels::flip(raw(result), raw(self), axes);
  return record("FlipBackward0", std::move(result), wrt(self, [axes](const Tensor& grad) { return flip(grad, axes); }));
}

Tensor fliplr(const Tensor& self) {
  PULLBACK_OP("fliplr", self);
  check_rank(self, 2);
  return flip(self, 1);
}

Tensor flipud(const Tensor& self) {
  PULLBACK_OP("flipud", self);
  check_rank(self, 1);
  return flip(self, 0);
}

Tensor roll(const Tensor& self, IntArrayRef shifts, IntArrayRef dims) {
  PULLBACK_OP("roll", self);
  if (dims.empty() && shifts.size() == 1) return roll(self.flatten(), shifts, 0).view(self.sizes());
  PULLBACK_CHECK(!shifts.empty() && shifts.size() == dims.size(), ValueError,
                 "the shifts {} and the dimensions {} must pair up.", shifts, dims);
  Tensor result = self;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = self.size(dims[i]), shift = size == 0 ? 0 : (shifts[i] % size + size) % size;
    result = rolled(result, shift, wrap_dim(dims[i], self.dim()));
  }
  return result;
}

Tensor rot90(const Tensor& self, int64_t k, IntArrayRef dims) {
  PULLBACK_OP("rot90", self);
  check_rank(self, 2);
  PULLBACK_CHECK(dims.size() == 2, ValueError, "a plane has two dimensions, not {}.", dims);
  const Dims plane = wrap_dims(dims, self.dim());
  const int64_t turns = k & 3;
  if (turns == 0) return self.clone(MemoryFormat::Contiguous);
  return turns == 2 ? flip(self, plane) : flip(self, plane[turns == 1]).transpose(plane[0], plane[1]);
}

Tensor tril(const Tensor& self, int64_t diagonal) {
  PULLBACK_OP("tril", self);
  return band("TrilBackward0", self, INT64_MIN, diagonal);
}

Tensor triu(const Tensor& self, int64_t diagonal) {
  PULLBACK_OP("triu", self);
  return band("TriuBackward0", self, diagonal, INT64_MAX);
}

Tensor diag_embed(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  PULLBACK_OP("diag_embed", self);
  check_rank(self, 1);
  const Dims plane = wrap_dims({dim1, dim2}, self.dim() + 1);
  const int64_t side = shapes::checked_sum(self.size(-1), shapes::checked_product(offset, offset < 0 ? -1 : 1));
  Dims sizes(self.sizes());
  sizes.pop_back();
  sizes.insert_at(std::min(plane[0], plane[1]), side);
  sizes.insert_at(std::max(plane[0], plane[1]), side);
  const auto line = [=](const Tensor& matrices) { return diagonal(matrices, offset, dim1, dim2); };
  Tensor result = allocate_zeros(sizes, self.scalar_type(), self.device());
  kernels::copy(raw(line(result)), raw(self));
  return record("DiagEmbedBackward0", std::move(result), wrt(self, line));
}

Tensor diag(const Tensor& self, int64_t diagonal) {
  PULLBACK_OP("diag", self);
  PULLBACK_CHECK(self.dim() == 1 || self.dim() == 2, ShapeError,
                 "{} must be a vector or a matrix. For a batch, use diag_embed or diagonal.", self);
  return self.dim() == 1 ? diag_embed(self, diagonal) : self.diagonal(diagonal).clone();
}

Tensor diagflat(const Tensor& self, int64_t offset) {
  PULLBACK_OP("diagflat", self);
  return diag_embed(self.flatten(), offset);
}

Tensor& Tensor::fill_diagonal_(const Scalar& value, bool wrap) const {
  PULLBACK_OP("fill_diagonal_", *this);
  check_rank(*this, 2);
  PULLBACK_CHECK(dim() == 2 || std::count(sizes().begin(), sizes().end(), size(0)) == dim(), ShapeError,
                 "with more than 2 dimensions, all the sizes of {} must be equal.", *this);
  Tensor line = *this;
  while (line.dim() > 1) line = line.diagonal();
  line.fill_(value);
  // Wrapping starts the diagonal again in a tall matrix, after one row's gap.
  for (int64_t row = size(1) + 1; wrap && numel() > 0 && row < size(0); row += size(1) + 1) diagonal(-row).fill_(value);
  return as_result(*this);
}

Tensor& Tensor::tril_(int64_t diagonal) const {
  PULLBACK_OP("tril_", *this);
  return write_in_place(*this, [&] { return tril(diagonal); });
}

Tensor& Tensor::triu_(int64_t diagonal) const {
  PULLBACK_OP("triu_", *this);
  return write_in_place(*this, [&] { return triu(diagonal); });
}

Tensor Tensor::tile(IntArrayRef repeats) const { PULLBACK_FORWARD(pullback::tile(*this, repeats)); }
Tensor Tensor::flip(IntArrayRef dims) const { PULLBACK_FORWARD(pullback::flip(*this, dims)); }
Tensor Tensor::fliplr() const { PULLBACK_FORWARD(pullback::fliplr(*this)); }
Tensor Tensor::flipud() const { PULLBACK_FORWARD(pullback::flipud(*this)); }
Tensor Tensor::roll(IntArrayRef shifts, IntArrayRef dims) const {
  PULLBACK_FORWARD(pullback::roll(*this, shifts, dims));
}
Tensor Tensor::rot90(int64_t k, IntArrayRef dims) const { PULLBACK_FORWARD(pullback::rot90(*this, k, dims)); }
Tensor Tensor::tril(int64_t diagonal) const { PULLBACK_FORWARD(pullback::tril(*this, diagonal)); }
Tensor Tensor::triu(int64_t diagonal) const { PULLBACK_FORWARD(pullback::triu(*this, diagonal)); }
Tensor Tensor::diag(int64_t diagonal) const { PULLBACK_FORWARD(pullback::diag(*this, diagonal)); }
Tensor Tensor::diagflat(int64_t offset) const { PULLBACK_FORWARD(pullback::diagflat(*this, offset)); }
Tensor Tensor::diag_embed(int64_t offset, int64_t dim1, int64_t dim2) const {
  PULLBACK_FORWARD(pullback::diag_embed(*this, offset, dim1, dim2));
}

}  // namespace pullback
