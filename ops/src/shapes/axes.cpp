// Views that reorder or stretch dimensions.

#include <algorithm>
#include <utility>

#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

Tensor swapped(const char* name, const Tensor& self, int64_t dim0, int64_t dim1) {
  Dims sizes(self.sizes()), strides(self.strides());
  if (dim0 != dim1) std::swap(sizes[dim0], sizes[dim1]), std::swap(strides[dim0], strides[dim1]);
  return record(name, make_view(self, sizes, strides),
                wrt(self, [dim0, dim1](const Tensor& grad) { return transpose(grad, dim0, dim1); }));
}

}  // namespace

Tensor t(const Tensor& self) {
  PULLBACK_OP("t", self);
  PULLBACK_CHECK(self.dim() <= 2, ShapeError, "{} has more than 2 dimensions. Use transpose, or mT for the last two.",
                 self);
  return swapped("TBackward0", self, 0, self.dim() == 2);
}

Tensor transpose(const Tensor& self, int64_t dim0, int64_t dim1) {
  PULLBACK_OP("transpose", self);
  return swapped("TransposeBackward0", self, wrap_dim(dim0, self.dim()), wrap_dim(dim1, self.dim()));
}

Tensor adjoint(const Tensor& self) {
  PULLBACK_OP("adjoint", self);
  return self.mT().conj();
}

Tensor permute(const Tensor& self, IntArrayRef dims) {
  PULLBACK_OP("permute", self);
  const size_t rank = self.sizes().size();
  PULLBACK_CHECK(dims.size() == rank, ShapeError, "the order {} must name each of the {} dimensions of {} once.", dims,
                 rank, self);
  const Dims order = wrap_dims(dims, self.dim());
  Dims sizes(rank), strides(rank), inverse(rank);
  for (size_t dim = 0; dim < rank; ++dim) {
    sizes[dim] = self.sizes()[order[dim]];
    strides[dim] = self.strides()[order[dim]];
    inverse[order[dim]] = static_cast<int64_t>(dim);
  }
  return record("PermuteBackward0", make_view(self, sizes, strides),
                wrt(self, [inverse](const Tensor& grad) { return permute(grad, inverse); }));
}

Tensor movedim(const Tensor& self, IntArrayRef source, IntArrayRef destination) {
  PULLBACK_OP("movedim", self);
  PULLBACK_CHECK(source.size() == destination.size(), ValueError,
                 "the source {} and the destination {} must name equally many dimensions.", source, destination);
  const Dims from = wrap_dims(source, self.dim()), to = wrap_dims(destination, self.dim());
  if (self.dim() == 0) return alias(self);
  Dims order(self.sizes().size(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int64_t dim = 0; dim < self.dim(); ++dim)
    if (std::find(from.begin(), from.end(), dim) == from.end()) *std::find(order.begin(), order.end(), -1) = dim;
  return permute(self, order);
}

Tensor Tensor::numpy_T() const {
  PULLBACK_OP("numpy_T", *this);
  Dims order;
  for (int64_t axis = dim() - 1; axis >= 0; --axis) order.push_back(axis);
  return permute(order);
}

Tensor Tensor::expand(IntArrayRef given, bool /*implicit*/) const {
  PULLBACK_OP("expand", *this);
  const int64_t added = static_cast<int64_t>(given.size()) - dim();
  PULLBACK_CHECK(added >= 0, ShapeError, "the shape {} has fewer dimensions than {}. Use -1 for each that stays.",
                 given, *this);
  Dims wanted(given), steps(given.size());
  for (int64_t own = 0; own < dim(); ++own) {
    int64_t& size = wanted[added + own];
    if (size == -1) size = sizes()[own];
    PULLBACK_CHECK(size == sizes()[own] || sizes()[own] == 1, ShapeError,
                   "{} cannot expand to {}: only a size of 1 can grow, and dimension {} has {}. Use repeat.", *this,
                   given, own, sizes()[own]);
    if (size == sizes()[own]) steps[added + own] = strides()[own];
  }
  // The engine sums the gradient down to the input's shape.
  return record("ExpandBackward0", make_view(*this, wanted, steps),
                wrt(*this, [](const Tensor& grad) { return grad; }));
}

Tensor Tensor::expand_as(const Tensor& other) const {
  PULLBACK_OP("expand_as", *this, on_any_device(other));
  return expand(other.sizes());
}

Tensor broadcast_to(const Tensor& self, IntArrayRef sizes) {
  PULLBACK_OP("broadcast_to", self);
  return self.expand(sizes);
}

std::vector<Tensor> broadcast_tensors(TensorList tensors) {
  PULLBACK_OP("broadcast_tensors", on_any_device(tensors));
  Dims sizes;
  for (const Tensor& tensor : tensors) sizes = broadcast_sizes(sizes, tensor.sizes());
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) results.push_back(sizes == tensor.sizes() ? tensor : tensor.expand(sizes));
  return results;
}

std::vector<Tensor> meshgrid(TensorList tensors, std::string_view indexing) {
  PULLBACK_OP("meshgrid", tensors);
  PULLBACK_CHECK(!tensors.empty(), ValueError, "the list of tensors is empty.");
  PULLBACK_CHECK(indexing == "ij" || indexing == "xy", ValueError, R"(indexing must be "ij" or "xy", not "{}".)",
                 indexing);
  const bool swaps = indexing == "xy" && tensors.size() > 1;
  const auto axis_of = [&](size_t i) { return swaps && i < 2 ? 1 - i : i; };
  Dims sizes(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    PULLBACK_CHECK(tensors[i].dim() <= 1, ShapeError, "tensor {} must be a vector, not {}.", i, tensors[i]);
    PULLBACK_CHECK(tensors[i].scalar_type() == tensors[0].scalar_type(), TypeError,
                   "tensor {} is {}, but tensor 0 is {}. Convert them to one dtype.", i, tensors[i], tensors[0]);
    sizes[axis_of(i)] = tensors[i].numel();
  }
  std::vector<Tensor> grids;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Dims line(tensors.size(), 1);
    line[axis_of(i)] = tensors[i].numel();
    grids.push_back(tensors[i].view(line).expand(sizes));
  }
  return grids;
}

Tensor swapaxes(const Tensor& self, int64_t dim0, int64_t dim1) { PULLBACK_FORWARD(transpose(self, dim0, dim1)); }
Tensor swapdims(const Tensor& self, int64_t dim0, int64_t dim1) { PULLBACK_FORWARD(transpose(self, dim0, dim1)); }
Tensor moveaxis(const Tensor& self, IntArrayRef source, IntArrayRef destination) {
  PULLBACK_FORWARD(movedim(self, source, destination));
}

Tensor Tensor::t() const { PULLBACK_FORWARD(pullback::t(*this)); }
Tensor Tensor::adjoint() const { PULLBACK_FORWARD(pullback::adjoint(*this)); }
Tensor Tensor::mH() const { PULLBACK_FORWARD(adjoint()); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const { PULLBACK_FORWARD(pullback::transpose(*this, dim0, dim1)); }
Tensor Tensor::swapaxes(int64_t dim0, int64_t dim1) const { PULLBACK_FORWARD(transpose(dim0, dim1)); }
Tensor Tensor::swapdims(int64_t dim0, int64_t dim1) const { PULLBACK_FORWARD(transpose(dim0, dim1)); }
Tensor& Tensor::swapaxes_(int64_t dim0, int64_t dim1) const { PULLBACK_FORWARD(transpose_(dim0, dim1)); }
Tensor& Tensor::swapdims_(int64_t dim0, int64_t dim1) const { PULLBACK_FORWARD(transpose_(dim0, dim1)); }
Tensor Tensor::permute(IntArrayRef dims) const { PULLBACK_FORWARD(pullback::permute(*this, dims)); }
Tensor Tensor::movedim(IntArrayRef source, IntArrayRef destination) const {
  PULLBACK_FORWARD(pullback::movedim(*this, source, destination));
}
Tensor Tensor::moveaxis(IntArrayRef source, IntArrayRef destination) const {
  PULLBACK_FORWARD(movedim(source, destination));
}
Tensor Tensor::broadcast_to(IntArrayRef sizes) const { PULLBACK_FORWARD(pullback::broadcast_to(*this, sizes)); }

Tensor Tensor::mT() const {
  PULLBACK_OP("mT", *this);
  PULLBACK_CHECK(dim() != 1, ShapeError, "{} is not a matrix or a batch of them. Use unsqueeze first.", *this);
  return dim() == 0 ? *this : transpose(-2, -1);
}

Tensor Tensor::matrix_H() const {
  PULLBACK_OP("matrix_H", *this);
  PULLBACK_CHECK(dim() <= 2, ShapeError, "{} is not a matrix. For a batch, use mH.", *this);
  return adjoint();
}

Tensor& Tensor::t_() const {
  PULLBACK_OP("t_", *this);
  return become_view(*this, [&] { return t(); });
}

Tensor& Tensor::transpose_(int64_t dim0, int64_t dim1) const {
  PULLBACK_OP("transpose_", *this);
  return become_view(*this, [&] { return transpose(dim0, dim1); });
}

}  // namespace pullback
