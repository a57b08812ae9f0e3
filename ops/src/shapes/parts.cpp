// Views of a part of a tensor, and copies with such a part replaced.

#include <algorithm>
#include <utility>

#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/internal/views.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

// Elements of a tensor, which the methods cut down. Arguments are already checked.
struct Region {
  void keep(int64_t dim, int64_t start, int64_t length, int64_t step = 1) {
    offset += start * strides[dim];
    sizes[dim] = length;
    if (length > 1) strides[dim] *= step;
  }
  void drop(int64_t dim) { sizes.erase_at(dim), strides.erase_at(dim); }
  void add(int64_t size, int64_t stride) { sizes.push_back(size), strides.push_back(stride); }
  void cut_windows(int64_t dim, int64_t size, int64_t step) {
    add(size, strides[dim]);
    keep(dim, 0, (sizes[dim] - size) / step + 1, step);
  }

  Dims sizes;
  Dims strides;
  int64_t offset = 0;
};

// `cut` must repeat no element.
template <class Cut>
Tensor part_of(const char* name, const Tensor& self, Cut cut) {
  Region region{self.sizes(), self.strides()};
  cut(region);
  Tensor view = make_view(self, region.sizes, region.strides, region.offset);
  if (!self.is_contiguous()) {
    region = {self.sizes(), shapes::packed_strides(self.sizes())};
    cut(region);
  }
  return record_part(name, self, std::move(view), {region.strides, region.offset});
}

int64_t existing_dim(const Tensor& self, int64_t dim) {
  PULLBACK_CHECK(self.dim() > 0, IndexError, "{} has no dimension to index. Read its value with item<T>().", self);
  return wrap_dim(dim, self.dim());
}

// The gradient of overlapping windows: adds them all into zeros of the input's shape.
Tensor overlap_add(const Tensor& windows, const Dims& sizes, int64_t dim, int64_t step) {
  Tensor sum = allocate_zeros(sizes, windows.scalar_type(), windows.device());
  const int64_t last = windows.dim() - 1, size = windows.size(last);
  Region places{sizes, sum.strides()};
  places.cut_windows(dim, size, step);
  // Neither one window nor `step` elements of every window overlap themselves. Take whichever makes fewer passes.
  const bool by_window = places.sizes[dim] < divide_up(size, step);
  const int64_t axis = by_window ? dim : last, width = by_window ? 1 : step;
  for (int64_t start = 0; start < places.sizes[axis]; start += width) {
    Dims piece = places.sizes;
    piece[axis] = std::min(width, piece[axis] - start);
    const StridedView to = raw(sum).restrided(piece, places.strides, start * places.strides[axis]);
    kernels::add_gradients(to, to, raw(windows).restrided(piece, windows.strides(), start * windows.stride(axis)));
  }
  return record("UnfoldBackwardBackward0", std::move(sum),
                wrt(windows, [=](const Tensor& grad) { return grad.unfold(dim, size, step); }));
}

template <class Part>
Tensor with_part_replaced(const char* name, const Tensor& self, const Tensor& source, Part part) {
  Tensor result;
  {
    const NoGradGuard no_grad;
    PULLBACK_CHECK(part(self).sizes() == source.sizes(), ShapeError,
                   "the source {} must have the shape {} of the part that it replaces.", source, part(self).sizes());
    result = self.detach().clone();
    kernels::copy(raw(part(result)), raw(source));
  }
  const auto rest = [=](const Tensor& grad) {
    return with_part_replaced(name, grad, grad.new_zeros({}).expand_as(part(grad)), part);
  };
  return record(name, std::move(result), wrt(self, rest), wrt(source, part));
}

}  // namespace

Tensor select(const Tensor& self, int64_t dim, int64_t index) {
  PULLBACK_OP("select", self);
  dim = existing_dim(self, dim);
  const int64_t size = self.sizes()[dim];
  PULLBACK_CHECK(index >= -size && index < size, IndexError, "index {} is out of range for dimension {} of {}.", index,
                 dim, self);
  return part_of("SelectBackward0", self, [&](Region& region) {
    region.keep(dim, index < 0 ? index + size : index, 1);
    region.drop(dim);
  });
}

Tensor slice(const Tensor& self, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  PULLBACK_OP("slice", self);
  dim = existing_dim(self, dim);
  PULLBACK_CHECK(step > 0, ValueError, "the step must be positive, not {}. To go backwards, use flip.", step);
  const int64_t size = self.sizes()[dim];
  const auto bound = [&](int64_t at) { return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size); };
  const int64_t first = bound(start.value_or(0)), span = bound(end.value_or(size)) - first;
  return part_of("SliceBackward0", self,
                 [&](Region& region) { region.keep(dim, first, span > 0 ? (span - 1) / step + 1 : 0, step); });
}

Tensor narrow(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  PULLBACK_OP("narrow", self);
  dim = existing_dim(self, dim);
  const int64_t size = self.sizes()[dim], first = start < 0 ? start + size : start;
  PULLBACK_CHECK(length >= 0, ValueError, "the length {} is negative.", length);
  PULLBACK_CHECK(first >= 0 && length <= size - first, IndexError,
                 "{} elements from position {} do not fit in dimension {} of {}.", length, start, dim, self);
  return part_of("SliceBackward0", self, [&](Region& region) { region.keep(dim, first, length); });
}

Tensor narrow_copy(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  PULLBACK_OP("narrow_copy", self);
  return narrow(self, dim, start, length).clone(MemoryFormat::Contiguous);
}

Tensor diagonal(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  PULLBACK_OP("diagonal", self);
  const int64_t down = wrap_dim(dim1, self.dim()), across = wrap_dim(dim2, self.dim());
  PULLBACK_CHECK(down != across, ValueError, "a diagonal needs two different dimensions of {}, not {} and {}.", self,
                 dim1, dim2);
  const int64_t rows = self.sizes()[down], columns = self.sizes()[across];
  offset = std::clamp(offset, -rows, columns);
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(rows - row, columns - column);
  return part_of("DiagonalBackward0", self, [&](Region& region) {
    if (length > 0) region.offset = row * region.strides[down] + column * region.strides[across];
    region.add(length, region.strides[down] + region.strides[across]);
    region.drop(std::max(down, across));
    region.drop(std::min(down, across));
  });
}

Tensor Tensor::unfold(int64_t dim, int64_t size, int64_t step) const {
  PULLBACK_OP("unfold", *this);
  dim = wrap_dim(dim, this->dim());
  PULLBACK_CHECK(step > 0, ValueError, "the step must be positive, not {}.", step);
  PULLBACK_CHECK(size >= 0 && size <= (this->dim() == 0 ? 1 : sizes()[dim]), ShapeError,
                 "a window of {} does not fit in dimension {} of {}.", size, dim, *this);
  if (this->dim() == 0) return unsqueeze(0).narrow(0, 0, size);
  const auto cut = [&](Region& region) { region.cut_windows(dim, size, step); };
  if (step >= size) return part_of("UnfoldBackward0", *this, cut);
  Region windows{sizes(), strides()};
  cut(windows);
  return record("UnfoldBackward0", make_view(*this, windows.sizes, windows.strides),
                wrt(*this, [input = Dims(sizes()), dim, step](const Tensor& grad) {
                  return overlap_add(grad, input, dim, step);
                }));
}

Tensor as_strided(const Tensor& self, IntArrayRef sizes, IntArrayRef strides, std::optional<int64_t> offset) {
  PULLBACK_OP("as_strided", self);
  PULLBACK_CHECK(offset.value_or(0) >= 0, ValueError, "the storage offset {} is negative.", *offset);
  return strided_view(self, sizes, strides, offset.value_or(self.storage_offset()));
}

Tensor select_scatter(const Tensor& self, const Tensor& source, int64_t dim, int64_t index) {
  PULLBACK_OP("select_scatter", self, source);
  return with_part_replaced("SelectScatterBackward0", self, source,
                            [=](const Tensor& whole) { return select(whole, dim, index); });
}

Tensor slice_scatter(const Tensor& self, const Tensor& source, int64_t dim, std::optional<int64_t> start,
                     std::optional<int64_t> end, int64_t step) {
  PULLBACK_OP("slice_scatter", self, source);
  return with_part_replaced("SliceScatterBackward0", self, source,
                            [=](const Tensor& whole) { return slice(whole, dim, start, end, step); });
}

Tensor diagonal_scatter(const Tensor& self, const Tensor& source, int64_t offset, int64_t dim1, int64_t dim2) {
  PULLBACK_OP("diagonal_scatter", self, source);
  return with_part_replaced("DiagonalScatterBackward0", self, source,
                            [=](const Tensor& whole) { return diagonal(whole, offset, dim1, dim2); });
}

Tensor Tensor::select(int64_t dim, int64_t index) const { PULLBACK_FORWARD(pullback::select(*this, dim, index)); }
Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) const {
  PULLBACK_FORWARD(pullback::slice(*this, dim, start, end, step));
}
Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  PULLBACK_FORWARD(pullback::narrow(*this, dim, start, length));
}
Tensor Tensor::narrow_copy(int64_t dim, int64_t start, int64_t length) const {
  PULLBACK_FORWARD(pullback::narrow_copy(*this, dim, start, length));
}
Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  PULLBACK_FORWARD(pullback::diagonal(*this, offset, dim1, dim2));
}
Tensor Tensor::as_strided(IntArrayRef sizes, IntArrayRef strides, std::optional<int64_t> offset) const {
  PULLBACK_FORWARD(pullback::as_strided(*this, sizes, strides, offset));
}
Tensor Tensor::select_scatter(const Tensor& source, int64_t dim, int64_t index) const {
  PULLBACK_FORWARD(pullback::select_scatter(*this, source, dim, index));
}
Tensor Tensor::slice_scatter(const Tensor& source, int64_t dim, std::optional<int64_t> start,
                             std::optional<int64_t> end, int64_t step) const {
  PULLBACK_FORWARD(pullback::slice_scatter(*this, source, dim, start, end, step));
}
Tensor Tensor::diagonal_scatter(const Tensor& source, int64_t offset, int64_t dim1, int64_t dim2) const {
  PULLBACK_FORWARD(pullback::diagonal_scatter(*this, source, offset, dim1, dim2));
}

Tensor& Tensor::as_strided_(IntArrayRef sizes, IntArrayRef strides, std::optional<int64_t> offset) const {
  PULLBACK_OP("as_strided_", *this);
  return become_view(*this, [&] { return as_strided(sizes, strides, offset); });
}

Tensor Tensor::operator[](const Scalar& index) const {
  PULLBACK_OP("operator[]", *this);
  PULLBACK_CHECK(index.isIntegral(false), TypeError, "the index must be an integer, not {}.", index);
  return pullback::select(*this, 0, index.unchecked<int64_t>());
}

Tensor Tensor::operator[](const Tensor& index) const {
  PULLBACK_OP("operator[]", *this, on_any_device(index));
  PULLBACK_CHECK(index.dim() == 0, ShapeError, "the index must have no dimensions, but is {}. Write x.index({{i}}).",
                 index);
  if (func::is_mapped(index) && isIntegralType(index.scalar_type(), false)) return this->index({index});
  return (*this)[index.item()];
}

}  // namespace pullback
