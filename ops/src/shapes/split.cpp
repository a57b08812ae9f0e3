#include <algorithm>
#include <utility>

#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

using Tensors = std::vector<Tensor>;

int64_t dim_to_split(const Tensor& self, int64_t dim) {
  PULLBACK_CHECK(self.dim() > 0, ShapeError, "{} has no dimension to split.", self);
  return wrap_dim(dim, self.dim());
}

size_t piece_count(int64_t count) {
  constexpr int64_t kMaxPieces = 1 << 26;
  PULLBACK_CHECK(count > 0, ValueError, "the number of pieces must be positive, not {}.", count);
  PULLBACK_CHECK(count <= kMaxPieces, ValueError, "{} pieces are over the limit of {}. Use slice in a loop.", count,
                 kMaxPieces);
  return count;
}

Tensors gradients_of(const JointBackward& backward) {
  Tensors grads(backward.num_outputs());
  for (size_t i = 0; i < grads.size(); ++i) grads[i] = backward.grad_or_zeros(i);
  return grads;
}

// `lengths` add up to the dimension's size.
Tensors pieces_of(const char* name, const Tensor& self, IntArrayRef lengths, int64_t dim) {
  Tensors pieces;
  pieces.reserve(lengths.size());
  Dims sizes(self.sizes());
  int64_t start = 0;
  for (const int64_t length : lengths) {
    sizes[dim] = length;
    pieces.push_back(make_view(self, sizes, self.strides(), start * self.strides()[dim], ViewKind::OneOfMany));
    start += length;
  }
  if (pieces.empty()) return pieces;
  record_joint(name, pieces, self, {},
               [dim](const JointBackward& backward) { backward.set(0, cat(gradients_of(backward), dim)); });
  return pieces;
}

int64_t dim_of_at_least(const Tensor& self, int64_t rank, int64_t dim) {
  PULLBACK_CHECK(self.dim() >= rank, ShapeError, "{} must have at least {} dimensions.", self, rank);
  return dim;
}

int64_t columns_dim(const Tensor& self) { return dim_of_at_least(self, 1, self.dim() > 1); }

Tensors split_evenly(const Tensor& self, int64_t sections, int64_t dim) {
  PULLBACK_CHECK(self.size(dim) % static_cast<int64_t>(piece_count(sections)) == 0, ShapeError,
                 "{} sections do not divide dimension {} of {}. Use tensor_split for unequal ones.", sections, dim,
                 self);
  return tensor_split(self, sections, dim);
}

}  // namespace

Tensors split(const Tensor& self, int64_t size, int64_t dim) {
  PULLBACK_OP("split", self);
  dim = dim_to_split(self, dim);
  const int64_t whole = self.sizes()[dim];
  PULLBACK_CHECK(size > 0 || (size == 0 && whole == 0), ValueError, "the size of a piece must be positive, not {}.",
                 size);
  const int64_t full = whole == 0 ? 0 : (whole - 1) / size;
  Dims lengths(piece_count(full + 1), size);
  lengths.back() = whole - full * size;
  return pieces_of("SplitBackward0", self, lengths, dim);
}

Tensors split_with_sizes(const Tensor& self, IntArrayRef sizes, int64_t dim) {
  PULLBACK_OP("split_with_sizes", self);
  dim = dim_to_split(self, dim);
  int64_t total = 0;
  for (const int64_t size : sizes) {
    PULLBACK_CHECK(size >= 0, ShapeError, "the size {} in {} is negative.", size, sizes);
    total = shapes::checked_sum(total, size);
  }
  PULLBACK_CHECK(total == self.sizes()[dim], ShapeError, "the sizes {} add up to {}, but dimension {} of {} has {}.",
                 sizes, total, dim, self, self.sizes()[dim]);
  return pieces_of("SplitWithSizesBackward0", self, sizes, dim);
}

Tensors chunk(const Tensor& self, int64_t chunks, int64_t dim) {
  PULLBACK_OP("chunk", self);
  dim = dim_to_split(self, dim);
  const int64_t whole = self.sizes()[dim];
  if (whole == 0 || chunks <= 0) return split_with_sizes(self, Dims(piece_count(chunks)), dim);
  return split(self, (whole - 1) / chunks + 1, dim);
}

Tensors unbind(const Tensor& self, int64_t dim) {
  PULLBACK_OP("unbind", self);
  dim = dim_to_split(self, dim);
  const int64_t count = self.sizes()[dim];
  if (count == 0) return {};
  Dims sizes(self.sizes()), strides(self.strides());
  sizes.erase_at(dim), strides.erase_at(dim);
  Tensors pieces(piece_count(count));
  for (int64_t i = 0; i < count; ++i)
    pieces[i] = make_view(self, sizes, strides, i * self.strides()[dim], ViewKind::OneOfMany);
  record_joint("UnbindBackward0", pieces, self, {},
               [dim](const JointBackward& backward) { backward.set(0, stack(gradients_of(backward), dim)); });
  return pieces;
}

Tensors tensor_split(const Tensor& self, int64_t sections, int64_t dim) {
  PULLBACK_OP("tensor_split", self);
  const int64_t whole = self.sizes()[dim_to_split(self, dim)];
  Dims positions(piece_count(sections) - 1);
  for (int64_t i = 1; i < sections; ++i) positions[i - 1] = i * (whole / sections) + std::min(i, whole % sections);
  return tensor_split(self, IntArrayRef(positions), dim);
}

Tensors tensor_split(const Tensor& self, IntArrayRef positions, int64_t dim) {
  PULLBACK_OP("tensor_split", self);
  dim = dim_to_split(self, dim);
  Tensors pieces;
  int64_t start = 0;
  for (const int64_t end : positions) pieces.push_back(slice(self, dim, std::exchange(start, end), end));
  pieces.push_back(slice(self, dim, start));
  return pieces;
}

Tensors tensor_split(const Tensor& self, const Tensor& sections_or_positions, int64_t dim) {
  PULLBACK_OP("tensor_split", self, or_cpu(sections_or_positions));
  PULLBACK_CHECK(sections_or_positions.scalar_type() == kLong, TypeError,
                 "the sections or positions must be int64, not {}.", sections_or_positions);
  PULLBACK_CHECK(sections_or_positions.dim() <= 1, ShapeError,
                 "the sections or positions must be a number or a vector, not {}.", sections_or_positions);
  if (sections_or_positions.dim() == 0) return tensor_split(self, sections_or_positions.item<int64_t>(), dim);
  const Tensor positions = sections_or_positions.cpu().contiguous();
  return tensor_split(self, IntArrayRef(positions.data_ptr<int64_t>(), positions.numel()), dim);
}

Tensors hsplit(const Tensor& self, int64_t sections) {
  PULLBACK_OP("hsplit", self);
  return split_evenly(self, sections, columns_dim(self));
}

Tensors hsplit(const Tensor& self, IntArrayRef positions) {
  PULLBACK_OP("hsplit", self);
  return tensor_split(self, positions, columns_dim(self));
}

Tensors vsplit(const Tensor& self, int64_t sections) {
  PULLBACK_OP("vsplit", self);
  return split_evenly(self, sections, dim_of_at_least(self, 2, 0));
}

Tensors vsplit(const Tensor& self, IntArrayRef positions) {
  PULLBACK_OP("vsplit", self);
  return tensor_split(self, positions, dim_of_at_least(self, 2, 0));
}

Tensors dsplit(const Tensor& self, int64_t sections) {
  PULLBACK_OP("dsplit", self);
  return split_evenly(self, sections, dim_of_at_least(self, 3, 2));
}

Tensors dsplit(const Tensor& self, IntArrayRef positions) {
  PULLBACK_OP("dsplit", self);
  return tensor_split(self, positions, dim_of_at_least(self, 3, 2));
}

Tensors split(const Tensor& self, IntArrayRef sizes, int64_t dim) {
  PULLBACK_FORWARD(split_with_sizes(self, sizes, dim));
}

Tensors Tensor::split(int64_t size, int64_t dim) const { PULLBACK_FORWARD(pullback::split(*this, size, dim)); }
Tensors Tensor::split(IntArrayRef sizes, int64_t dim) const { PULLBACK_FORWARD(pullback::split(*this, sizes, dim)); }
Tensors Tensor::split_with_sizes(IntArrayRef sizes, int64_t dim) const {
  PULLBACK_FORWARD(pullback::split_with_sizes(*this, sizes, dim));
}
Tensors Tensor::tensor_split(int64_t sections, int64_t dim) const {
  PULLBACK_FORWARD(pullback::tensor_split(*this, sections, dim));
}
Tensors Tensor::tensor_split(IntArrayRef positions, int64_t dim) const {
  PULLBACK_FORWARD(pullback::tensor_split(*this, positions, dim));
}
Tensors Tensor::tensor_split(const Tensor& sections_or_positions, int64_t dim) const {
  PULLBACK_FORWARD(pullback::tensor_split(*this, sections_or_positions, dim));
}
Tensors Tensor::hsplit(int64_t sections) const { PULLBACK_FORWARD(pullback::hsplit(*this, sections)); }
Tensors Tensor::hsplit(IntArrayRef positions) const { PULLBACK_FORWARD(pullback::hsplit(*this, positions)); }
Tensors Tensor::vsplit(int64_t sections) const { PULLBACK_FORWARD(pullback::vsplit(*this, sections)); }
Tensors Tensor::vsplit(IntArrayRef positions) const { PULLBACK_FORWARD(pullback::vsplit(*this, positions)); }
Tensors Tensor::dsplit(int64_t sections) const { PULLBACK_FORWARD(pullback::dsplit(*this, sections)); }
Tensors Tensor::dsplit(IntArrayRef positions) const { PULLBACK_FORWARD(pullback::dsplit(*this, positions)); }
Tensors Tensor::chunk(int64_t chunks, int64_t dim) const { PULLBACK_FORWARD(pullback::chunk(*this, chunks, dim)); }
Tensors Tensor::unbind(int64_t dim) const { PULLBACK_FORWARD(pullback::unbind(*this, dim)); }

}  // namespace pullback
