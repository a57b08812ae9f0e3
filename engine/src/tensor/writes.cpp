#include "pullback/engine/internal/writes.h"

#include <map>
#include <vector>

#include "graph/gradients.h"
#include "graph/saved_tensor.h"
#include "graph/thread_modes.h"
#include "pullback/engine/internal/direct_writes.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/basic.h"
#include "tensor/convert.h"
#include "tensor/rewrite.h"
#include "tensor/sparse.h"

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
  impl.storage = Ref(&source.storage());
  impl.view = raw(source);
  refit_accumulator(impl);
}

// Moves every tensor over the memory of `self` to a larger copy of it. Values that a graph has saved stay behind,
// intact.
void grow_storage(const Tensor& self, size_t nbytes) {
  const Ref<Storage> old(&self.storage());
  std::vector<Tensor> tensors;
  old->for_each_user([&](Counted& user) {
    Tensor& tensor = tensors.emplace_back();
    if (user.try_add_owner()) tensor = Tensor(Ref<detail::TensorHead>::adopt(static_cast<TensorImpl*>(&user)));
  });
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.defined(); });

  const Ref<Storage> larger = Storage::successor(*old, nbytes);
  tell_tracers([&](Tracer& tracer) { tracer.note_successor(*old, *larger); });
  const auto bytes = Geometry::packed(static_cast<int64_t>(old->nbytes()), kByte, self.device());
  kernels::copy({larger->data(), bytes, larger.get()}, {old->data(), bytes, old.get()});
  // Each result of `data()` goes on counting writes by itself.
  std::map<const Storage*, Ref<Storage>> replacements;
  for (const Tensor& tensor : tensors)
    if (Ref<Storage>& replacement = replacements[&tensor.storage()]; !replacement)
      replacement = tensor.storage().is_alias() ? Storage::alias(*larger) : larger;

  for (const Tensor& tensor : tensors) {
    TensorImpl& impl = impl_of(tensor);
    impl.view.data = static_cast<char*>(larger->data()) + (impl.view.as<char>() - static_cast<char*>(old->data()));
    impl.storage = replacements.at(impl.storage.get());
    impl.view.storage = impl.storage.get();
  }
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
  if (!recorded) return count_write(self, false), transfer(self, values), as_result(self);

  const autograd::Edge source = edge_of(values);
  const bool continues = source.is_valid() && values.use_count() <= 2 && values.scalar_type() == self.scalar_type() &&
                         source.function->kind() != autograd::Node::Kind::Accumulator;
  write_recorded(self, source, continues, [&] { transfer(self, values); });
  // An activation that saves its result reads it from `self`, so that the in-place form does save memory.
  if (continues && source.function->num_outputs() == 1)
    for (autograd::SavedTensor& saved : source.function->saved())
      if (saved.is_result() && saved.storage() == &values.storage() && saved.geometry() == &values.geometry())
        saved.redirect(self);
  return as_result(self);
}

Tensor& write_directly(const Tensor& self, FunctionRef<Tensor(Tensor)> give_history, FunctionRef<void()> write) {
  check_distinct_elements(self);
  write_recorded(self, edge_of(give_history(alias_of(self))), /*continues=*/true, write);
  return as_result(self);
}

bool may_overwrite(const Tensor& grad) { return autograd::take_over(grad); }

Tensor& write_out(const Tensor& out, const Tensor& result) {
  PULLBACK_OP("out", out, result);
  PULLBACK_CHECK(!records(out, result), AutogradError,
                 "an argument requires grad, and the _out form records nothing. Use the plain form, or a NoGradGuard.");
  check_castable(result, out);
  const Tensor values = may_overlap(result, out) || result.is_alias_of(out) ? result.clone() : result;
  if (out.sizes() != values.sizes()) out.resize_(values.sizes());
  transfer(begin_write(out), values);
  return as_result(out);
}

Tensor& Tensor::copy_(const Tensor& source, bool non_blocking) const {
  PULLBACK_OP("copy_", on_any_device(*this), on_any_device(source));
  PULLBACK_CHECK(broadcasts_to(source.sizes(), sizes()), ShapeError,
                 "the source's shape {} does not broadcast to the destination's, {}.", source.sizes(), sizes());
  check_distinct_elements(*this);
  const bool recorded = is_differentiable(*this) && records(*this, source);
  const Tensor values = safe_to_read(recorded ? source.to(device(), non_blocking) : source, *this);
  const auto write = [&] { transfer(*this, values, non_blocking); };
  if (recorded)
    write_recorded(*this, edge_of(values), /*continues=*/false, write);
  else
    count_write(*this, false), write();
  return as_result(*this);
}

Tensor& Tensor::fill_(const Scalar& value) const {
  PULLBACK_OP("fill_", *this);
  const Scalar element = value.within(scalar_type());
  const auto write = [&] { kernels::fill(raw(*this), element); };
  if (records(*this))
    write_recorded(*this, {}, /*continues=*/false, write);
  else
    count_write(*this, false), write();
  return as_result(*this);
}

Tensor& Tensor::fill_(const Tensor& value) const {
  PULLBACK_OP("fill_", *this, or_cpu_scalar(value));
  PULLBACK_CHECK(value.dim() == 0, ShapeError, "the value must have no dimensions, but it is {}. Use copy_.", value);
  return !records(value) && geometry().repeats_elements() ? fill_(value.item()) : copy_(value);
}

Tensor& Tensor::zero_() const {
  if (is_sparse()) {
    PULLBACK_OP("zero_");
    return sparse::clear(*this), as_result(*this);
  }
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
  if (geometry->numel() > room) {
    PULLBACK_CHECK(!storage().is_borrowed(), ValueError,
                   "the {} tensor lies in a buffer from from_blob, which has no room for {}. Clone it first.", *this,
                   new_sizes);
    grow_storage(*this, (offset + geometry->numel()) * element_size());
  }
  adopt_memory(*this, wrap_storage(impl_of(*this).storage, std::move(geometry), offset));
  return *this;
}

const Tensor& Tensor::resize_as_(const Tensor& like, std::optional<MemoryFormat> format) const {
  PULLBACK_OP("resize_as_", *this, on_any_device(like));
  return resize_(like.sizes(), format);
}

void Tensor::set_data(const Tensor& source) const {
  PULLBACK_OP("set_data", on_any_device(*this), on_any_device(source));
  PULLBACK_CHECK(is_differentiable(source) || !requires_grad(), TypeError,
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

PULLBACK_OP_NOTES(("copy"), .traits = kElementwise | kOverwrites);
PULLBACK_OP_NOTES(("fill"), .traits = kOverwrites | kTakesValues);
PULLBACK_OP_NOTES(("zero"), .traits = kOverwrites | kZeros);

}  // namespace pullback
