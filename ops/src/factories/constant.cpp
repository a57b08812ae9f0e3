#include <utility>

#include "factories/creation.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/factories.h"

namespace pullback {
namespace {

Tensor leaf_of(Ref<const Geometry> geometry, const TensorOptions& options) {
  Tensor leaf;
  if (options.pinned_memory()) {
    PULLBACK_CHECK(geometry->device().is_cpu(), DeviceError,
                   "only CPU memory can be pinned, not {}'s. Leave pinned_memory out.", geometry->device());
    Ref<Storage> storage = Storage::allocate_pinned(geometry->span() * elementSize(geometry->dtype()));
    leaf = wrap_storage(std::move(storage), std::move(geometry));
  } else {
    leaf = allocate(std::move(geometry));
  }
  if (options.requires_grad()) leaf.requires_grad_();
  return leaf;
}

TensorOptions or_those_of(const TensorOptions& options, const Tensor& like) {
  return creation::or_dtype(options.has_device() ? options : options.device(like.device()), like.scalar_type());
}

Tensor filled(Tensor tensor, const Scalar& value) {
  kernels::fill(raw(tensor), value.within(tensor.scalar_type()));
  return tensor;
}

}  // namespace

Tensor creation::blank(IntArrayRef sizes, const TensorOptions& options, std::optional<MemoryFormat> format) {
  const MemoryFormat chosen = format.value_or(options.memory_format_opt().value_or(MemoryFormat::Contiguous));
  PULLBACK_CHECK(chosen != MemoryFormat::Preserve, ValueError,
                 "a new tensor has no memory format to preserve. Name one, or use a _like function.");
  return leaf_of(Geometry::packed(sizes, options.dtype(), resolve(options.device()), chosen), options);
}

Tensor creation::blank_like(const Tensor& like, const TensorOptions& options, std::optional<MemoryFormat> format) {
  const TensorOptions whole = or_those_of(options, like);
  const MemoryFormat chosen = format.value_or(options.memory_format_opt().value_or(MemoryFormat::Preserve));
  if (chosen != MemoryFormat::Preserve) return blank(like.sizes(), whole, chosen);
  return leaf_of(like.geometry().densified(whole.dtype(), resolve(whole.device())), whole);
}

Tensor creation::finished(Tensor tensor, const TensorOptions& options) {
  const Device device = resolve(options.device());
  if (tensor.device() != device) tensor = tensor.to(device);
  if (tensor.scalar_type() != options.dtype() || options.pinned_memory() || options.memory_format_opt()) {
    Tensor result = blank(tensor.sizes(), options);
    kernels::copy(raw(result), raw(tensor));
    return result;
  }
  if (options.requires_grad()) tensor.requires_grad_();
  return tensor;
}

Tensor empty(IntArrayRef sizes, TensorOptions options, std::optional<MemoryFormat> format) {
  PULLBACK_OP("empty");
  return creation::blank(sizes, options, format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, TensorOptions options) {
  PULLBACK_OP("empty_strided");
  return leaf_of(Geometry::strided(sizes, strides, options.dtype(), resolve(options.device())), options);
}

Tensor zeros(IntArrayRef sizes, TensorOptions options) {
  PULLBACK_OP("zeros");
  return filled(creation::blank(sizes, options), 0);
}

Tensor ones(IntArrayRef sizes, TensorOptions options) {
  PULLBACK_OP("ones");
  return filled(creation::blank(sizes, options), 1);
}

Tensor full(IntArrayRef sizes, const Scalar& value, TensorOptions options) {
  PULLBACK_OP("full");
  if (value.isComplex()) options = creation::or_dtype(options, get_default_complex_dtype());
  return filled(creation::blank(sizes, value.isFloatingPoint() ? options : creation::or_dtype(options, value.type())),
                value);
}

Tensor scalar_tensor(const Scalar& value, TensorOptions options) {
  PULLBACK_OP("scalar_tensor");
  return filled(creation::blank({}, options), value);
}

Tensor empty_like(const Tensor& self, TensorOptions options, std::optional<MemoryFormat> format) {
  PULLBACK_OP("empty_like", self);
  return creation::blank_like(self, options, format);
}

Tensor zeros_like(const Tensor& self, TensorOptions options, std::optional<MemoryFormat> format) {
  PULLBACK_OP("zeros_like", self);
  return filled(creation::blank_like(self, options, format), 0);
}

Tensor ones_like(const Tensor& self, TensorOptions options, std::optional<MemoryFormat> format) {
  PULLBACK_OP("ones_like", self);
  return filled(creation::blank_like(self, options, format), 1);
}

Tensor full_like(const Tensor& self, const Scalar& value, TensorOptions options, std::optional<MemoryFormat> format) {
  PULLBACK_OP("full_like", self);
  return filled(creation::blank_like(self, options, format), value);
}

Tensor eye(int64_t n, TensorOptions options) { PULLBACK_FORWARD(eye(n, n, options)); }

Tensor eye(int64_t rows, int64_t columns, TensorOptions options) {
  PULLBACK_OP("eye");
  Tensor identity = zeros({rows, columns}, options);
  kernels::fill(raw(identity).restrided(rows < columns ? rows : columns, columns + 1), 1);
  return identity;
}

Tensor Tensor::new_empty(IntArrayRef sizes, TensorOptions options) const {
  PULLBACK_OP("new_empty", *this);
  return empty(sizes, or_those_of(options, *this));
}

Tensor Tensor::new_empty_strided(IntArrayRef sizes, IntArrayRef strides, TensorOptions options) const {
  PULLBACK_OP("new_empty_strided", *this);
  return empty_strided(sizes, strides, or_those_of(options, *this));
}

Tensor Tensor::new_zeros(IntArrayRef sizes, TensorOptions options) const {
  PULLBACK_OP("new_zeros", *this);
  return zeros(sizes, or_those_of(options, *this));
}

Tensor Tensor::new_ones(IntArrayRef sizes, TensorOptions options) const {
  PULLBACK_OP("new_ones", *this);
  return ones(sizes, or_those_of(options, *this));
}

Tensor Tensor::new_full(IntArrayRef sizes, const Scalar& value, TensorOptions options) const {
  PULLBACK_OP("new_full", *this);
  return full(sizes, value, or_those_of(options, *this));
}

PULLBACK_OP_NOTES(("scalar_tensor", "full", "full_like", "new_full"), .traits = kTakesValues);
PULLBACK_OP_NOTES(("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"), .traits = kUninitialised);
PULLBACK_OP_NOTES(("zeros", "zeros_like", "new_zeros"), .traits = kZeros);

}  // namespace pullback
