// Copies in another layout, dtype or device.
#include "tensor/convert.h"

#include "graph/gradients.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/functors.h"
#include "tensor/sparse.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace {

Ref<const Geometry> geometry_for(const Tensor& source, ScalarType dtype, Device device, MemoryFormat format) {
  return format == MemoryFormat::Preserve ? source.geometry().densified(dtype, device)
                                          : Geometry::packed(source.sizes(), dtype, device, format);
}

Tensor allocate_pinned(Ref<const Geometry> geometry) {
  Ref<Storage> storage = Storage::allocate_pinned(geometry->span() * elementSize(geometry->dtype()));
  return wrap_storage(std::move(storage), std::move(geometry));
}

// Both are dense, with the same strides and dtype.
void copy_bytes(const Tensor& to, const Tensor& from, bool non_blocking) {
  const Tensor &host = to.is_cpu() ? to : from, &other = to.is_cpu() ? from : to;
  non_blocking = non_blocking && host.is_cpu() && host.is_pinned();
  kernels::copy_across(raw(to), raw(from), non_blocking);
  if (non_blocking) host.record_stream(current_stream(other.device()));
}

// As in libtorch, a real tensor takes the real part, and a bool is whether either part is not zero.
void transfer_to_real(const Tensor& to, const Tensor& from) {
  using enum kernels::ComplexPart;
  const Tensor near = alias_of(from).to(to.device());
  const StridedView real = kernels::part_of(raw(near), Real), imaginary = kernels::part_of(raw(near), Imaginary);
  if (to.scalar_type() == kBool)
    return kernels::map(functors::kLogicalOr, real.dtype(), raw(to), {{&real, {}}, {&imaginary, {}}});
  logging::warn_once("converting {} to {} discards the imaginary part. If that is meant, take torch::real first.",
                     from.scalar_type(), to.scalar_type());
  kernels::copy(raw(to), real);
}

Tensor copy_and_record(const char* name, Tensor copy, const Tensor& source, bool non_blocking = false) {
  transfer(copy, source, non_blocking);
  if (copy.device() == source.device())
    return record(name, std::move(copy), wrt(source, [](const Tensor& grad) { return grad; }));
  return record(name, std::move(copy),
                wrt(source, [device = source.device()](const Tensor& grad) { return grad.to(device); }));
}

}  // namespace

void transfer(const Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return;
  if (from.is_complex() && !to.is_complex()) return transfer_to_real(to, from);
  if (to.device() == from.device()) return kernels::copy(raw(to), raw(from));
  Tensor packed = from;
  if (!from.geometry().is_dense()) {
    packed = allocate_like(from);
    kernels::copy(raw(packed), raw(from));
  }
  if (to.scalar_type() == packed.scalar_type() && to.geometry().same_strides(packed.geometry()))
    return copy_bytes(to, packed, non_blocking);
  const Tensor arrived = allocate(packed.geometry().densified(packed.scalar_type(), to.device()));
  copy_bytes(arrived, packed, non_blocking);
  kernels::copy(raw(to), raw(arrived));
}

Tensor autograd::copy_as(Ref<const Geometry> geometry, const Tensor& source, const char* name) {
  Tensor copy = geometry->is_dense() ? allocate(std::move(geometry)) : allocate_zeros(std::move(geometry));
  return copy_and_record(name, std::move(copy), source);
}

Tensor Tensor::clone(std::optional<MemoryFormat> format) const {
  if (is_sparse()) {
    PULLBACK_OP("clone");
    return sparse::converted(*this, device(), scalar_type());
  }
  PULLBACK_OP("clone", *this);
  return autograd::copy_as(geometry_for(*this, scalar_type(), device(), format.value_or(MemoryFormat::Preserve)),
                           *this);
}

Tensor Tensor::contiguous(MemoryFormat format) const {
  PULLBACK_OP("contiguous", *this);
  if (is_contiguous(format)) return *this;
  return clone(format == MemoryFormat::Preserve ? MemoryFormat::Contiguous : format);
}

Tensor Tensor::to(TensorOptions options, bool non_blocking, bool copy, std::optional<MemoryFormat> format) const {
  if (is_sparse() && isFloatingType(options.dtype_opt().value_or(scalar_type()))) {
    PULLBACK_OP("to");
    const Tensor like = allocate(0, scalar_type(), device()),
                 wanted = like.to(options, false, copy, MemoryFormat::Preserve);
    return wanted.is_same(like) ? *this : sparse::converted(*this, wanted.device(), wanted.scalar_type());
  }
  PULLBACK_OP("to", *this);
  PULLBACK_CHECK(!options.requires_grad(), ValueError,
                 "options with requires_grad cannot be converted to. Call requires_grad_() on the result.");
  const ScalarType dtype = options.dtype_opt().value_or(scalar_type());
  const Device target = resolve(options.device_opt().value_or(device()));
  const MemoryFormat order = format.value_or(options.memory_format_opt().value_or(MemoryFormat::Preserve));
  if (!copy && dtype == scalar_type() && target == device() &&
      (order == MemoryFormat::Preserve || order == suggest_memory_format()))
    return *this;
  auto geometry = geometry_for(*this, dtype, target, order);
  const bool pinned = non_blocking && target.is_cpu() && !is_cpu();
  Tensor converted = pinned ? allocate_pinned(std::move(geometry)) : allocate(std::move(geometry));
  return copy_and_record("ToCopyBackward0", std::move(converted), *this, non_blocking);
}

Tensor Tensor::to(Device device, ScalarType dtype, bool non_blocking, bool copy,
                  std::optional<MemoryFormat> format) const {
  PULLBACK_FORWARD(to(TensorOptions(dtype).device(device), non_blocking, copy, format));
}

Tensor Tensor::to(const Tensor& like, bool non_blocking, bool copy, std::optional<MemoryFormat> format) const {
  PULLBACK_OP("to", on_any_device(*this), on_any_device(like));
  return to(like.options(), non_blocking, copy, format);
}

Tensor Tensor::toType(ScalarType dtype) const { PULLBACK_FORWARD(to(dtype)); }
Tensor Tensor::type_as(const Tensor& like) const { PULLBACK_FORWARD(to(like)); }
Tensor Tensor::cpu() const { PULLBACK_FORWARD(to(kCPU)); }
Tensor Tensor::cuda() const { PULLBACK_FORWARD(to(kCUDA)); }

Tensor Tensor::pin_memory() const {
  PULLBACK_OP("pin_memory", *this);
  PULLBACK_CHECK(is_cpu(), DeviceError, "only a CPU tensor can be pinned, and this one is {}.", *this);
  if (is_pinned()) return *this;
  return copy_and_record("PinMemoryBackward0", allocate_pinned(geometry().densified(scalar_type(), kCPU)), *this);
}

PULLBACK_OP_NOTES(("to"), .traits = kElementwise);

}  // namespace pullback
