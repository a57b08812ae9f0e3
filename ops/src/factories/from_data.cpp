#include <utility>

#include "factories/creation.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/factories.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

using Literal = detail::TensorLiteral;

ArrayRef<Literal> parts_of(const Literal& literal) {
  if (literal.kind != Literal::Kind::Braces) return {};
  return ArrayRef<Literal>(static_cast<const Literal*>(literal.items), literal.count);
}

Dims sizes_of(const Literal& literal) {
  if (literal.kind == Literal::Kind::Number) return {};
  Dims sizes{static_cast<int64_t>(literal.count)};
  const ArrayRef<Literal> parts = parts_of(literal);
  if (parts.empty()) return sizes;
  const Dims first = sizes_of(parts[0]);
  for (size_t i = 1; i < parts.size(); ++i)
    PULLBACK_CHECK(sizes_of(parts[i]) == first, ShapeError,
                   "item {} in the braces has the shape {}, but item 0 has {}. Give them all one shape.", i,
                   sizes_of(parts[i]), first);
  sizes.append(first);
  return sizes;
}

// Undefined if there is no number.
ScalarType dtype_of(const Literal& literal) {
  ScalarType dtype = literal.dtype == kInt                                 ? kLong
                     : literal.dtype == kFloat || literal.dtype == kDouble ? get_default_dtype_as_scalartype()
                                                                           : literal.dtype;
  for (const Literal& part : parts_of(literal))
    if (const ScalarType own = dtype_of(part); own != ScalarType::Undefined)
      dtype = dtype == ScalarType::Undefined ? own : promoteTypes(dtype, own);
  return dtype;
}

// Writes elements one after another into a contiguous tensor on the CPU.
class Writer {
 public:
  explicit Writer(const Tensor& tensor) : to_(raw(tensor)) {}

  void write(const Literal& literal) {
    const auto count = static_cast<int64_t>(literal.count);
    switch (literal.kind) {
      case Literal::Kind::Number:
        return write_number(literal.number);
      case Literal::Kind::Array:
        return kernels::copy(to_.restrided(count, 1, std::exchange(next_, next_ + count)),
                             {const_cast<void*>(literal.items), Geometry::packed(count, literal.dtype, kCPU)});
      case Literal::Kind::Bits:
        for (const bool bit : *static_cast<const std::vector<bool>*>(literal.items)) write_number(bit);
        return;
      case Literal::Kind::Braces:
        for (const Literal& part : parts_of(literal)) write(part);
    }
  }

 private:
  void write_number(const Scalar& number) {
    const Scalar element = number.within(to_.dtype());
    if (isComplexType(to_.dtype())) return kernels::fill(to_.restrided({}, {}, next_++), element);
    visit_dtype(to_.dtype(), [&]<class T> { to_.as<T>()[next_++] = element.unchecked<T>(); });
  }

  const StridedView& to_;
  int64_t next_ = 0;
};

// Everything is checked before the storage exists, so that a refusal leaves the memory with the caller.
Tensor borrow(void* data, Ref<const Geometry> geometry, const Deleter& deleter, const TensorOptions& options) {
  PULLBACK_CHECK(data || geometry->numel() == 0, ValueError, "the pointer is null, so it cannot hold {}.", *geometry);
  PULLBACK_CHECK(!options.requires_grad() || isDifferentiableType(geometry->dtype()), TypeError,
                 "only floating and complex tensors can require a gradient, not {}.", *geometry);
  Ref<Storage> storage =
      Storage::borrow(data, geometry->span() * elementSize(geometry->dtype()), geometry->device(), deleter);
  Tensor tensor = wrap_storage(std::move(storage), std::move(geometry));
  if (options.requires_grad()) tensor.requires_grad_();
  return tensor;
}

}  // namespace

Tensor tensor(const Literal& values, TensorOptions options) {
  PULLBACK_OP("tensor");
  if (const ScalarType inferred = dtype_of(values); inferred != ScalarType::Undefined)
    options = creation::or_dtype(options, inferred);
  Tensor result = allocate(sizes_of(values), options.dtype(), kCPU);
  kernels::write_constants(raw(result), [&] { Writer(result).write(values); });
  return creation::finished(std::move(result), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options) {
  PULLBACK_FORWARD(from_blob(data, sizes, Deleter(), options));
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, TensorOptions options) {
  PULLBACK_FORWARD(from_blob(data, sizes, strides, Deleter(), options));
}

Tensor from_blob(void* data, IntArrayRef sizes, const Deleter& deleter, TensorOptions options) {
  PULLBACK_OP("from_blob");
  const MemoryFormat format = options.memory_format_opt().value_or(MemoryFormat::Contiguous);
  return borrow(data, Geometry::packed(sizes, options.dtype(), resolve(options.device()), format), deleter, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const Deleter& deleter, TensorOptions options) {
  PULLBACK_OP("from_blob");
  return borrow(data, Geometry::strided(sizes, strides, options.dtype(), resolve(options.device())), deleter, options);
}

Tensor detail::adopt_elements(void* data, size_t count, ScalarType dtype, OptionalIntArrayRef sizes,
                              const std::function<std::shared_ptr<void>()>& take) {
  PULLBACK_OP("from_vector");
  const auto length = static_cast<int64_t>(count);
  Ref<const Geometry> geometry = Geometry::packed(shapes::fitted(sizes.value_or(length), length), dtype, kCPU);
  const Deleter keep_until_the_end = [owner = take()](void*) {};
  return borrow(data, std::move(geometry), keep_until_the_end, {});
}

PULLBACK_OP_NOTES(("tensor", "from_vector"), .traits = kTakesValues);
PULLBACK_OP_NOTES(("from_blob"), .traits = kBorrows);

}  // namespace pullback
