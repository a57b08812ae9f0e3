#include "io/stored_tensor.h"

#include <algorithm>
#include <cstring>

#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/internal/writes.h"

namespace pullback::serialize::detail {
namespace {

constexpr int64_t kWorkingBytes = 1 << 22;

void negate(ScalarType dtype, uint8_t* element) {
  const size_t width = elementSize(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, element, width);
  bits = isFloatingType(dtype) ? bits ^ uint64_t { 1 } << (8 * width - 1) : -bits;
  std::memcpy(element, &bits, width);
}

// Fills the memory of `to`, a CPU tensor, from its first element to its last.
void read_span(const Blob& blob, int64_t first, const Tensor& to) {
  if (to.numel() == 0) return;
  const size_t count = to.geometry().span(), width = blob.type->width, wide = elementSize(blob.type->dtype);
  uint8_t *const elements = raw(to).as<uint8_t>(), *const end = elements + count * wide;
  blob.source->read(blob.start + first * width, end - count * width, count * width);
  const ScalarType real = toRealValueType(blob.type->dtype);
  const size_t parts = isComplexType(blob.type->dtype) ? 2 : 1, part = width / parts;
  if (blob.big_endian && width > 1)
    for (uint8_t* next = end - count * width; next < end; next += part) std::reverse(next, next + part);
  widen(*blob.type, elements, count);
  if (blob.negated)
    for (uint8_t* next = elements; next < end; next += wide / parts) negate(real, next);
  if (blob.conjugated)
    for (uint8_t* next = elements; next < end; next += wide) negate(real, next + part);
}

Tensor read_view(const Blob& blob, Ref<const Geometry> geometry, int64_t offset) {
  Tensor tensor = allocate(std::move(geometry));
  read_span(blob, offset, tensor);
  return tensor;
}

void read_into(const Blob& blob, IntArrayRef strides, int64_t offset, const Tensor& to) {
  const ScalarType dtype = blob.type->dtype;
  Ref<const Geometry> geometry = Geometry::strided(to.sizes(), strides, dtype, kCPU);
  if (to.is_cpu() && to.scalar_type() == dtype && geometry->is_dense() && geometry->same_strides(to.geometry()))
    return read_span(blob, offset, begin_write(to));
  if (geometry->span() * static_cast<int64_t>(elementSize(dtype)) <= kWorkingBytes) {
    to.copy_(read_view(blob, std::move(geometry), offset));
    return;
  }
  int64_t outermost = -1;
  for (int64_t dim = 0; dim < to.dim(); ++dim)
    if (to.size(dim) > 1 && (outermost < 0 || strides[dim] > strides[outermost])) outermost = dim;
  const int64_t length = to.size(outermost), half = length / 2;
  read_into(blob, strides, offset, to.narrow(outermost, 0, half));
  read_into(blob, strides, offset + half * strides[outermost], to.narrow(outermost, half, length - half));
}

}  // namespace

int64_t declared_count(const Source& source, std::string_view name, IntArrayRef sizes, const ElementType& type) {
  const ScalarType dtype = type.dtype;
  int64_t count = 0;
  try {
    count = Geometry::packed(sizes, dtype, kCPU)->numel();
  } catch (const ValueError& error) {
    source.refuse("is damaged: the shape of {} is impossible: {}", in_quotes(name), error.msg());
  }
  if (static_cast<uint64_t>(count) > source.size() / type.width)
    source.refuse("is truncated: it has {} bytes, too few for {}, a {} {} tensor.", source.size(), in_quotes(name),
                  dtype, sizes);
  return count;
}

StoredTensor packed_tensor(std::string_view name, std::shared_ptr<Blob> blob, IntArrayRef sizes,
                           bool is_fortran_order) {
  if (declared_count(*blob->source, name, sizes, *blob->type) == 0 || !is_fortran_order)
    return {name, std::move(blob), sizes};
  Dims strides(sizes.size(), 1);
  for (size_t dim = 1; dim < sizes.size(); ++dim) strides[dim] = strides[dim - 1] * sizes[dim - 1];
  return {name, std::move(blob), sizes, strides};
}

StoredTensor::StoredTensor(const Tensor& tensor)
    : requires_grad(tensor.requires_grad()), geometry_(raw(tensor).geometry), in_memory_(tensor.detach()) {}

StoredTensor::StoredTensor(std::string_view name, std::shared_ptr<Blob> blob, IntArrayRef sizes,
                           OptionalIntArrayRef strides, int64_t offset)
    : blob_(std::move(blob)), offset_(offset) {
  const Source& source = *blob_->source;
  const ScalarType dtype = blob_->type->dtype;
  if (blob_->start > source.size() ||
      static_cast<uint64_t>(blob_->count) > (source.size() - blob_->start) / blob_->type->width)
    source.refuse("is truncated: it has {} bytes, but the {} {} elements of {} start at byte {}.", source.size(),
                  blob_->count, dtype, in_quotes(name), blob_->start);
  if (strides && strides->size() != sizes.size())
    source.refuse("is damaged: {} has {} sizes and {} strides.", in_quotes(name), sizes.size(), strides->size());
  try {
    geometry_ = strides ? Geometry::strided(sizes, *strides, dtype, kCPU) : Geometry::packed(sizes, dtype, kCPU);
  } catch (const ValueError& error) {
    source.refuse("is damaged: the shape of {} is impossible: {}", in_quotes(name), error.msg());
  }
  if (geometry_->numel() == 0)
    offset_ = 0;
  else if (offset < 0 || offset > blob_->count || geometry_->span() > blob_->count - offset)
    source.refuse("is damaged: {}, with the shape {}, the strides {} and the offset {}, leaves its {} elements.",
                  in_quotes(name), sizes, geometry_->strides(), offset, blob_->count);
}

bool StoredTensor::overflows() const {
  constexpr int64_t kWidth = sizeof(uint64_t), kPiece = kWorkingBytes / kWidth;
  if (!blob_ || blob_->type->encoding != ElementType::Encoding::Unsigned || blob_->type->width != kWidth) return false;
  if (blob_->overflows) return *blob_->overflows;
  char top_bytes = 0;
  for (int64_t first = 0; first < blob_->count; first += kPiece) {
    const std::string piece =
        blob_->source->read_text(blob_->start + first * kWidth, std::min(kPiece, blob_->count - first) * kWidth);
    for (size_t i = blob_->big_endian ? 0 : kWidth - 1; i < piece.size(); i += kWidth) top_bytes |= piece[i];
  }
  return blob_->overflows.emplace(top_bytes & 0x80);
}

Tensor StoredTensor::load() const {
  if (!blob_) return in_memory_.detach();
  if (blob_.use_count() == 1 || geometry_->numel() == 0) return read_view(*blob_, geometry_, offset_);
  if (!blob_->loaded.defined())
    blob_->loaded = read_view(*blob_, Geometry::packed(blob_->count, blob_->type->dtype, kCPU), 0);
  return wrap_storage(Ref<Storage>(&blob_->loaded.storage()), geometry_, offset_);
}

void StoredTensor::load_into(const Tensor& destination) const {
  const NoGradGuard no_grad;
  note_host_access(destination, "loads a tensor");
  if (destination.numel() == 0) return;
  if (blob_)
    read_into(*blob_, geometry_->strides(), offset_, destination);
  else if (raw(destination).data != raw(in_memory_).data)
    destination.copy_(in_memory_);
}

void write_elements(const Tensor& tensor, Sink sink) {
  if (tensor.numel() == 0) return;
  const NoGradGuard no_grad;
  const Tensor dense = tensor.cpu().contiguous();
  note_host_access(dense, "saves a tensor");
  sink({raw(dense).as<char>(), dense.nbytes()});
}

}  // namespace pullback::serialize::detail
