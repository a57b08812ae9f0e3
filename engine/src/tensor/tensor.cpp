// Making tensors, and reading their memory.
#include <cstring>
#include <ostream>

#include "debug/watch.h"
#include "graph/history_check.h"
#include "graph/thread_modes.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/basic.h"
#include "tensor/tensor_impl.h"

namespace pullback {

void detail::TensorHead::destroy(TensorHead* head) noexcept {
  auto* impl = static_cast<TensorImpl*>(head);
  if (impl->grad_state) impl->grad_state->sink->disconnect();
  delete impl;
}

void detail::throw_undefined(const char* query) {
  fail<TypeError>("{} was asked of an undefined tensor. Test with defined() first.", query);
}

void detail::throw_bad_dimension(const Tensor& tensor, const char* query, int64_t dim) {
  fail<IndexError>("{}({}) is out of range for a {} tensor.", query, dim, tensor);
}

Tensor make_tensor(Ref<Storage> storage, StridedView view) {
  auto* impl = new TensorImpl;
  impl->view = std::move(view);
  impl->view.storage = storage.get();
  impl->storage = std::move(storage);
  Tensor tensor(Ref<detail::TensorHead>::adopt(impl));
  if (watch::active()) [[unlikely]]
    watch::made(tensor);
  tell_tracers([&](Tracer& tracer) {
    const Storage& made = *impl->storage;
    tracer.note_tensor(tensor, made.use_count() == 1 && !made.is_borrowed() && !made.is_alias());
  });
  return tensor;
}

Tensor alias_of(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(sparse::ensure_dense(tensor));
  Tensor alias = make_tensor(impl.storage, impl.view);
  impl_of(alias).inference = impl.inference;
  return alias;
}

Tensor allocate(Ref<const Geometry> geometry) {
  Ref<Storage> storage = Storage::allocate(geometry->span() * elementSize(geometry->dtype()), geometry->device());
  void* data = storage->data();
  Tensor tensor = make_tensor(std::move(storage), {data, std::move(geometry)});
  impl_of(tensor).inference = modes.inference;
  return tensor;
}

Tensor allocate(IntArrayRef sizes, ScalarType dtype, Device device, MemoryFormat format) {
  return allocate(Geometry::packed(sizes, dtype, resolve(device), format));
}

Tensor allocate_like(const Tensor& like) { return allocate_like(like, like.scalar_type()); }
Tensor allocate_like(const Tensor& like, ScalarType dtype) {
  return allocate(like.geometry().densified(dtype, like.device()));
}

Tensor allocate_zeros(Ref<const Geometry> geometry) {
  Tensor tensor = allocate(std::move(geometry));
  const StridedView& view = raw(tensor);
  kernels::fill(view.geometry->is_dense() ? view : view.restrided(view.geometry->span(), 1), 0);
  return tensor;
}

Tensor allocate_zeros(IntArrayRef sizes, ScalarType dtype, Device device) {
  return allocate_zeros(Geometry::packed(sizes, dtype, resolve(device)));
}

Tensor wrap_storage(Ref<Storage> storage, Ref<const Geometry> geometry, int64_t offset) {
  const auto width = static_cast<int64_t>(elementSize(geometry->dtype()));
  const auto capacity = static_cast<int64_t>(storage->nbytes()) / width;
  PULLBACK_CHECK(offset >= 0 && (geometry->numel() == 0 || geometry->span() <= capacity - offset), ValueError,
                 "sizes {} with strides {} and offset {} do not fit in a storage of {} elements.", geometry->sizes(),
                 geometry->strides(), offset, capacity);
  void* data = static_cast<char*>(storage->data()) + std::min(offset, capacity) * width;
  Tensor tensor = make_tensor(std::move(storage), {data, std::move(geometry)});
  impl_of(tensor).inference = modes.inference;
  return tensor;
}

bool Tensor::is_alias_of(const Tensor& other) const {
  return defined() && other.defined() && storage().data() == other.storage().data();
}

std::string DeprecatedTypeProperties::toString() const {
  if (dtype_ == ScalarType::Undefined) return "UndefinedType";
  return message("{}{}Type", device_ == kCPU ? "CPU" : is_cuda() ? "CUDA" : "Sim", pullback::toString(dtype_));
}

std::ostream& operator<<(std::ostream& stream, DeprecatedTypeProperties type) { return stream << type.toString(); }

MaybeOwned<Tensor> Tensor::expect_contiguous(MemoryFormat format) const {
  PULLBACK_FORWARD(MaybeOwned<Tensor>::owned(contiguous(format)));
}

void* Tensor::data_ptr() const {
  PULLBACK_ENTRY();
  const StridedView& view = impl_of(sparse::ensure_dense(*this), "data_ptr").view;
  PULLBACK_CHECK(!is_sim(), DeviceError, "data_ptr: the host cannot read a {} tensor. Copy it with .cpu() first.",
                 *this);
  note_host_access(*this, "takes a pointer to a tensor's memory");
  autograd::HistoryCheck::note_pointer(*this);
  return view.data;
}

void* Tensor::typed_data(ScalarType dtype) const {
  PULLBACK_ENTRY();
  void* data = data_ptr();
  PULLBACK_CHECK(dtype == scalar_type(), TypeError,
                 "data_ptr: a {} tensor cannot be read as {}. Ask for its own type, or convert it with .to(dtype).",
                 *this, dtype);
  return data;
}

Scalar Tensor::item() const {
  PULLBACK_OP("item", *this);
  PULLBACK_CHECK(numel() == 1, ShapeError,
                 "a {} tensor has {} elements, not one. Select an element, or reduce with sum() or mean().", *this,
                 numel());
  note_host_access(*this, "reads a value on the host");
  if (!is_cpu()) return alias_of(*this).cpu().item();
  if (is_complex())
    return visit_real(toRealValueType(scalar_type()),
                      [&]<class T> { return Scalar::from_parts(raw(*this).as<T>()[0], raw(*this).as<T>()[1]); });
  return visit_dtype(scalar_type(), [&]<class T> { return Scalar(*raw(*this).as<T>()); });
}

Scalar Tensor::item_within(ScalarType dtype) const {
  PULLBACK_OP("item", *this);
  return item().within(dtype);
}

Storage& Tensor::storage() const { return *impl_of(sparse::ensure_dense(*this), "storage").storage; }

int64_t Tensor::storage_offset() const {
  const auto* start = static_cast<const char*>(storage().data());
  return (raw(*this).as<char>() - start) / element_size();
}

bool Tensor::is_pinned() const { return !is_sparse() && storage().is_pinned(); }
void Tensor::record_stream(Stream stream) const {
  if (is_sparse()) {
    PULLBACK_ENTRY();
    const sparse::Rows rows = sparse::rows_of(*this);
    return rows.indices.record_stream(stream), rows.values.record_stream(stream);
  }
  PULLBACK_OP("record_stream", *this);
  storage().record_stream(stream);
}

std::ostream& operator<<(std::ostream& stream, const TensorOptions& options) {
  return stream << "TensorOptions(dtype=" << options.dtype() << ", device=" << options.device()
                << ", layout=Strided, requires_grad=" << (options.requires_grad() ? "true" : "false") << ")";
}

}  // namespace pullback
