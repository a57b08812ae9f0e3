#include "pullback/engine/internal/writes.h"

#include "convert.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/basic.h"
#include "rewrite.h"
#include "saved_tensor.h"
#include "thread_modes.h"

namespace pullback {
namespace {

void check_distinct_elements(const Tensor& self) {
  PULLBACK_CHECK(!self.geometry().repeats_elements(), ValueError,
                 "elements of the destination, {} with strides {}, share memory, as after expand. Clone it first.",
                 self, self.strides());
}

void check_castable(const Tensor& result, const Tensor& destination) {
  PULLBACK_CHECK(canCast(result.scalar_type(), destination.scalar_type()), TypeError,
                 "a {} result cannot be stored in a {} tensor. Convert that first, or use the out-of-place form.",
                 result.scalar_type(), destination);
}

void adopt_memory(const Tensor& self, const Tensor& source) {
  TensorImpl& impl = impl_of(self);
  node_of(self);  // A view's history must be current before it parts from its base.
  if (impl.storage != impl_of(source).storage) impl.forget_base();
  impl.storage = impl_of(source).storage;
  impl.view = raw(source);
  refit_accumulator(impl);
}

}  // namespace

Tensor& begin_write(const Tensor& self) {
  if (!self.geometry().is_dense()) check_distinct_elements(self);
  count_write(self, false);
  return as_result(self);
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const auto start = [](const Tensor& t) { return reinterpret_cast<uintptr_t>(raw(t).data); };
  const auto end = [&](const Tensor& t) { return start(t) + t.geometry().span() * t.element_size(); };
  return start(a) < end(b) && start(b) < end(a);
}

Tensor safe_to_read(const Tensor& operand, const Tensor& destination) {
  if (!may_overlap(operand, destination)) return operand;
  const bool same_elements = raw(operand).data == raw(destination).data &&
                             operand.element_size() == destination.element_size() &&
                             operand.geometry().same_strides(destination.geometry());
  return same_elements ? operand : operand.clone();
}

Tensor& write_in_place(const Tensor& self, FunctionRef<Tensor()> compute) {
  check_distinct_elements(self);
  if (records(self)) check_recordable_write(self);
  const Tensor result = [&] {
    const Setting destination(modes.about_to_change, &self.storage());
    const Setting exact_dtypes(modes.autocast, ScalarType::Undefined);
    return compute();
  }();
  PULLBACK_CHECK(result.sizes() == self.sizes(), ShapeError,
                 "the result has the shape {}, and cannot be written into a {} tensor. Use the out-of-place form.",
                 result.sizes(), self);
  check_castable(result, self);
  if (result.is_same(self)) return as_result(self);

  const Tensor values = safe_to_read(result, self);
  const bool recorded = records(self, values);
  autograd::Edge source = recorded ? edge_of(values) : autograd::Edge();
  count_write(self, recorded);
  transfer(self, values);
  if (!recorded) return as_result(self);

  const bool continues = source.is_valid() && values.use_count() <= 2 && values.scalar_type() == self.scalar_type() &&
                         source.function->kind() != autograd::Node::Kind::Accumulator;
  if (!continues) return record_overwrite(self, std::move(source)), as_result(self);
  // An activation that saves its result reads it from `self`, so that the in-place form does save memory.
  if (source.function->num_outputs() == 1)
    for (autograd::SavedTensor& saved : source.function->saved())
      if (saved.is_result() && saved.storage() == &values.storage() && saved.geometry() == &values.geometry())
        saved.redirect(self);
  record_rewrite(self, std::move(source));
  return as_result(self);
}

Tensor& write_out(const Tensor& out, const Tensor& result) {
  PULLBACK_OP("out", out, result);
  PULLBACK_CHECK(!records(out, result), AutogradError,
                 "an argument requires grad, and the _out form records nothing. Use the plain form, or a NoGradGuard.");
  check_castable(result, out);
  const Tensor values = may_overlap(result, out) ? result.clone() : result;
  if (out.sizes() != values.sizes()) out.resize_(values.sizes());
  transfer(begin_write(out), values);
  return as_result(out);
}

Tensor& Tensor::copy_(const Tensor& source, bool non_blocking) const {
  PULLBACK_OP("copy_", on_any_device(*this), on_any_device(source));
  PULLBACK_CHECK(broadcasts_to(source.sizes(), sizes()), ShapeError,
                 "the source's shape {} does not broadcast to the destination's, {}.", source.sizes(), sizes());
  check_distinct_elements(*this);
  const bool recorded = is_floating_point() && records(*this, source);
  const Tensor values = safe_to_read(recorded ? source.to(device(), non_blocking) : source, *this);
  autograd::Edge edge = recorded ? edge_of(values) : autograd::Edge();
  count_write(*this, recorded);
  transfer(*this, values, non_blocking);
  if (recorded) record_overwrite(*this, std::move(edge));
  return as_result(*this);
}

Tensor& Tensor::fill_(const Scalar& value) const {
  PULLBACK_OP("fill_", *this);
  value.check_fits(scalar_type());
  const bool recorded = records(*this);
  count_write(*this, recorded);
  kernels::fill(raw(*this), value);
  if (recorded) record_overwrite(*this, {});
  return as_result(*this);
}

Tensor& Tensor::fill_(const Tensor& value) const {
  PULLBACK_OP("fill_", *this, or_cpu_scalar(value));
  PULLBACK_CHECK(value.dim() == 0, ShapeError, "the value must have no dimensions, but it is {}. Use copy_.", value);
  return !records(value) && geometry().repeats_elements() ? fill_(value.item()) : copy_(value);
}

Tensor& Tensor::zero_() const {
  PULLBACK_OP("zero_", *this);
  return fill_(0);
}

Tensor& Tensor::operator=(const Tensor& source) && { PULLBACK_FORWARD(copy_(source)); }
Tensor& Tensor::operator=(const Scalar& value) && { PULLBACK_FORWARD(fill_(value)); }

const Tensor& Tensor::resize_(IntArrayRef new_sizes, std::optional<MemoryFormat> format) const {
  PULLBACK_OP("resize_", *this);
  if (sizes() == new_sizes && !format) return *this;
  PULLBACK_CHECK(!requires_grad() || (!modes.grad && is_leaf()), AutogradError,
                 "the {} tensor requires grad, and cannot be resized to {}.", *this, new_sizes);
  auto geometry = Geometry::packed(new_sizes, scalar_type(), device(), format.value_or(MemoryFormat::Contiguous));
  const int64_t offset = storage_offset(), room = static_cast<int64_t>(storage().nbytes()) / element_size() - offset;
  if (geometry->numel() <= room) {
    adopt_memory(*this, wrap_storage(impl_of(*this).storage, std::move(geometry), offset));
    return *this;
  }
  const Tensor larger = allocate(std::move(geometry));
  if (room > 0) kernels::copy(raw(larger).restrided(room, 1), raw(*this).restrided(room, 1));
  adopt_memory(*this, larger);
  return *this;
}

const Tensor& Tensor::resize_as_(const Tensor& like, std::optional<MemoryFormat> format) const {
  PULLBACK_OP("resize_as_", *this, on_any_device(like));
  return resize_(like.sizes(), format);
}

void Tensor::set_data(const Tensor& source) const {
  PULLBACK_OP("set_data", on_any_device(*this), on_any_device(source));
  PULLBACK_CHECK(source.is_floating_point() || !requires_grad(), TypeError,
                 "the tensor requires grad, so it cannot take {} data.", source);
  adopt_memory(*this, source);
  impl_of(*this).inference = source.is_inference();
}

Tensor& Tensor::set_(const Tensor& source) const {
  PULLBACK_OP("set_", *this, source);
  PULLBACK_CHECK(!records(*this), AutogradError, "the {} tensor requires grad. Use a NoGradGuard, or set_data.", *this);
  PULLBACK_CHECK(source.scalar_type() == scalar_type(), TypeError, "a {} tensor cannot take {} data. Use set_data.",
                 *this, source);
  set_data(source);
  return as_result(*this);
}

}  // namespace pullback
