// Ops that keep the elements in their order and change the shape.

#include <algorithm>
#include <utility>

#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

Tensor record_reshape(const char* name, const Tensor& self, Tensor result) {
  return record(name, std::move(result),
                wrt(self, [input = raw(self).geometry](const Tensor& grad) { return reshape(grad, input->sizes()); }));
}

template <class Predicate>
Tensor squeezed(const char* name, const Tensor& self, Predicate is_chosen) {
  Dims sizes, strides;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (self.sizes()[dim] == 1 && is_chosen(dim)) continue;
    sizes.push_back(self.sizes()[dim]);
    strides.push_back(self.strides()[dim]);
  }
  return record_reshape(name, self, make_view(self, sizes, strides));
}

std::vector<Tensor> each(TensorList tensors, Tensor (*op)(const Tensor&)) {
  std::vector<Tensor> results;
  results.reserve(tensors.size());
  for (const Tensor& tensor : tensors) results.push_back(op(tensor));
  return results;
}

}  // namespace

Tensor Tensor::view(IntArrayRef given) const {
  PULLBACK_OP("view", *this);
  const Dims wanted = shapes::fitted(given, sizes());
  const std::optional<Dims> steps = shapes::strides_for_view(geometry(), wanted);
  PULLBACK_CHECK(
      steps, ShapeError,
      "{} with strides {} cannot be seen as {} without moving elements. Use reshape, which copies if it must.", *this,
      strides(), wanted);
  return record_reshape("ViewBackward0", *this, make_view(*this, wanted, *steps));
}

Tensor Tensor::view(ScalarType dtype) const {
  PULLBACK_OP("view", *this);
  if (dtype == scalar_type()) return alias();
  PULLBACK_CHECK(dtype != ScalarType::Undefined, TypeError, "the dtype is undefined.");
  const int64_t from = element_size(), to = static_cast<int64_t>(elementSize(dtype));
  const auto rescaled = [&](int64_t count) {
    PULLBACK_CHECK(count * from % to == 0, ShapeError,
                   "{} with strides {} and offset {} does not divide into whole {} elements.", *this, strides(),
                   storage_offset(), dtype);
    return count * from / to;
  };
  Dims new_sizes(sizes()), new_strides(strides());
  if (from != to) {
    PULLBACK_CHECK(dim() > 0 && stride(-1) == 1, ShapeError,
                   "to be seen as {}, {} needs a last dimension with stride 1. Call contiguous or unsqueeze first.",
                   dtype, *this);
    new_sizes.back() = rescaled(new_sizes.back());
    for (int64_t axis = 0; axis + 1 < dim(); ++axis) new_strides[axis] = rescaled(new_strides[axis]);
  }
  return wrap_storage(Ref<Storage>(&storage()), Geometry::strided(new_sizes, new_strides, dtype, device()),
                      rescaled(storage_offset()));
}

Tensor reshape(const Tensor& self, IntArrayRef sizes) {
  PULLBACK_OP("reshape", self);
  const Dims wanted = shapes::fitted(sizes, self.sizes());
  if (const std::optional<Dims> strides = shapes::strides_for_view(self.geometry(), wanted))
    return record_reshape("ViewBackward0", self, make_view(self, wanted, *strides));
  Tensor copy = allocate(wanted, self.scalar_type(), self.device());
  kernels::copy(raw(copy).through(Geometry::packed(self.sizes(), self.scalar_type(), self.device())), raw(self));
  return record_reshape("UnsafeViewBackward0", self, std::move(copy));
}

Tensor flatten(const Tensor& self, int64_t start_dim, int64_t end_dim) {
  PULLBACK_OP("flatten", self);
  const int64_t first = wrap_dim(start_dim, self.dim()), last = wrap_dim(end_dim, self.dim());
  PULLBACK_CHECK(first <= last, ValueError, "start_dim {} comes after end_dim {} in {}. Swap them.", start_dim, end_dim,
                 self);
  if (self.dim() == 0) return reshape(self, 1);
  if (first == last) return self;
  Dims sizes(self.sizes().slice(0, first + 1));
  for (int64_t dim = first + 1; dim <= last; ++dim) sizes.back() *= self.sizes()[dim];
  sizes.append(self.sizes().slice(last + 1));
  return reshape(self, sizes);
}

Tensor unflatten(const Tensor& self, int64_t dim, IntArrayRef sizes) {
  PULLBACK_OP("unflatten", self);
  PULLBACK_CHECK(self.dim() > 0 && !sizes.empty(), ShapeError,
                 "{} cannot be unflattened into {}: both need a dimension.", self, sizes);
  dim = wrap_dim(dim, self.dim());
  Dims whole(self.sizes().slice(0, dim));
  whole.append(shapes::fitted(sizes, self.sizes()[dim]));
  whole.append(self.sizes().slice(dim + 1));
  return self.view(whole);
}

Tensor ravel(const Tensor& self) {
  PULLBACK_OP("ravel", self);
  return self.contiguous().view(self.numel());
}

Tensor alias(const Tensor& self) {
  PULLBACK_OP("alias", self);
  return record("AliasBackward0", make_view(self, self.sizes(), self.strides()),
                wrt(self, [](const Tensor& grad) { return grad; }));
}

Tensor squeeze(const Tensor& self) {
  PULLBACK_OP("squeeze", self);
  return squeezed("SqueezeBackward0", self, [](int64_t) { return true; });
}

Tensor squeeze(const Tensor& self, int64_t dim) {
  PULLBACK_OP("squeeze", self);
  return squeezed("SqueezeBackward1", self,
                  [chosen = wrap_dim(dim, self.dim())](int64_t own) { return own == chosen; });
}

Tensor squeeze(const Tensor& self, IntArrayRef dims) {
  PULLBACK_OP("squeeze", self);
  const Dims chosen = wrap_dims(dims, self.dim());
  return squeezed("SqueezeBackward2", self, [&](int64_t own) { return std::count(chosen.begin(), chosen.end(), own); });
}

Tensor unsqueeze(const Tensor& self, int64_t dim) {
  PULLBACK_OP("unsqueeze", self);
  dim = wrap_dim(dim, self.dim() + 1);
  Dims sizes(self.sizes()), strides(self.strides());
  strides.insert_at(dim, dim == self.dim() ? 1 : sizes[dim] * strides[dim]);
  sizes.insert_at(dim, 1);
  return record_reshape("UnsqueezeBackward0", self, make_view(self, sizes, strides));
}

Tensor atleast_1d(const Tensor& self) {
  PULLBACK_OP("atleast_1d", self);
  return self.dim() >= 1 ? self : unsqueeze(self, 0);
}

Tensor atleast_2d(const Tensor& self) {
  PULLBACK_OP("atleast_2d", self);
  return self.dim() >= 2 ? self : unsqueeze(atleast_1d(self), 0);
}

Tensor atleast_3d(const Tensor& self) {
  PULLBACK_OP("atleast_3d", self);
  return self.dim() >= 3 ? self : unsqueeze(atleast_2d(self), 2);
}

std::vector<Tensor> atleast_1d(TensorList tensors) { PULLBACK_FORWARD(each(tensors, atleast_1d)); }
std::vector<Tensor> atleast_2d(TensorList tensors) { PULLBACK_FORWARD(each(tensors, atleast_2d)); }
std::vector<Tensor> atleast_3d(TensorList tensors) { PULLBACK_FORWARD(each(tensors, atleast_3d)); }

Tensor Tensor::view_as(const Tensor& other) const {
  PULLBACK_OP("view_as", *this, on_any_device(other));
  return view(other.sizes());
}

Tensor Tensor::reshape_as(const Tensor& other) const {
  PULLBACK_OP("reshape_as", *this, on_any_device(other));
  return reshape(other.sizes());
}

Tensor Tensor::reshape(IntArrayRef sizes) const { PULLBACK_FORWARD(pullback::reshape(*this, sizes)); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  PULLBACK_FORWARD(pullback::flatten(*this, start_dim, end_dim));
}
Tensor Tensor::unflatten(int64_t dim, IntArrayRef sizes) const {
  PULLBACK_FORWARD(pullback::unflatten(*this, dim, sizes));
}
Tensor Tensor::ravel() const { PULLBACK_FORWARD(pullback::ravel(*this)); }
Tensor Tensor::alias() const { PULLBACK_FORWARD(pullback::alias(*this)); }
Tensor Tensor::squeeze() const { PULLBACK_FORWARD(pullback::squeeze(*this)); }
Tensor Tensor::squeeze(int64_t dim) const { PULLBACK_FORWARD(pullback::squeeze(*this, dim)); }
Tensor Tensor::squeeze(IntArrayRef dims) const { PULLBACK_FORWARD(pullback::squeeze(*this, dims)); }
Tensor Tensor::unsqueeze(int64_t dim) const { PULLBACK_FORWARD(pullback::unsqueeze(*this, dim)); }

Tensor& Tensor::squeeze_() const {
  PULLBACK_OP("squeeze_", *this);
  return become_view(*this, [&] { return squeeze(); });
}

Tensor& Tensor::squeeze_(int64_t dim) const {
  PULLBACK_OP("squeeze_", *this);
  return become_view(*this, [&] { return squeeze(dim); });
}

Tensor& Tensor::squeeze_(IntArrayRef dims) const {
  PULLBACK_OP("squeeze_", *this);
  return become_view(*this, [&] { return squeeze(dims); });
}

Tensor& Tensor::unsqueeze_(int64_t dim) const {
  PULLBACK_OP("unsqueeze_", *this);
  return become_view(*this, [&] { return unsqueeze(dim); });
}

Tensor clone(const Tensor& self, std::optional<MemoryFormat> format) { PULLBACK_FORWARD(self.clone(format)); }
Tensor detach(const Tensor& self) { PULLBACK_FORWARD(self.detach()); }
Tensor& detach_(const Tensor& self) { PULLBACK_FORWARD(self.detach_()); }
Tensor& fill_(const Tensor& self, const Scalar& value) { PULLBACK_FORWARD(self.fill_(value)); }
Tensor& fill_(const Tensor& self, const Tensor& value) { PULLBACK_FORWARD(self.fill_(value)); }
Tensor& zero_(const Tensor& self) { PULLBACK_FORWARD(self.zero_()); }

}  // namespace pullback
