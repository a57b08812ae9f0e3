#include "pullback/train/io/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

// Debian 12's header is older than DLPack 1.0, which fixed this layout.
#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  uint32_t major, minor;
};
struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace pullback {
namespace {

using Deleter = std::function<void(void*)>;

constexpr DLPackVersion kVersion = {1, 0};
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint8_t kBoolCode = 6;  // kDLBool, which DLPack has from 0.8 on.
constexpr ScalarType kAllDtypes[] = {kBool, kByte,     kUInt16, kChar,   kShort,        kInt,          kLong,
                                     kHalf, kBFloat16, kFloat,  kDouble, kComplexFloat, kComplexDouble};

uint8_t code_of(ScalarType dtype) {
  if (dtype == kBool) return kBoolCode;
  if (isComplexType(dtype)) return kDLComplex;
  if (isFloatingType(dtype)) return dtype == kBFloat16 ? kDLBfloat : kDLFloat;
  return isSignedType(dtype) ? kDLInt : kDLUInt;
}

template <class Managed>
struct Exported {
  Managed managed;
  Tensor tensor;
  Dims sizes, strides;
};

template <class Managed>
Managed* export_tensor(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.is_cpu(), DeviceError, "other libraries cannot reach the memory of {}. Pass `tensor.cpu()`.",
                 tensor);
  auto* exported = new Exported<Managed>{{}, tensor.detach(), tensor.sizes(), tensor.strides()};
  DLTensor& described = exported->managed.dl_tensor;
  described.data = tensor.data_ptr();
  described.device = {kDLCPU, 0};
  described.ndim = static_cast<int>(tensor.dim());
  described.dtype = {code_of(tensor.scalar_type()), static_cast<uint8_t>(8 * tensor.element_size()), 1};
  described.shape = exported->sizes.data();
  described.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](Managed* self) { delete static_cast<Exported<Managed>*>(self->manager_ctx); };
  return &exported->managed;
}

DLManagedTensorVersioned* export_versioned(const Tensor& tensor, uint64_t flags) {
  auto* managed = export_tensor<DLManagedTensorVersioned>(tensor);
  managed->version = kVersion;
  managed->flags = flags;
  return managed;
}

template <class Managed>
Deleter deleter_of(Managed* managed) {
  return [managed](void*) {
    if (managed->deleter) managed->deleter(managed);
  };
}

Tensor borrow(const DLTensor& described, const Deleter& deleter) {
  const DLDeviceType place = described.device.device_type;
  PULLBACK_CHECK(place == kDLCPU || place == kDLCUDAHost, DeviceError,
                 "the memory is on a device of DLPack's type {}. Move it to the CPU first.", static_cast<int>(place));
  const DLDataType type = described.dtype;
  const auto* dtype = std::find_if(std::begin(kAllDtypes), std::end(kAllDtypes), [&](ScalarType each) {
    return type.code == code_of(each) && type.bits == 8 * elementSize(each) && type.lanes == 1;
  });
  PULLBACK_CHECK(dtype != std::end(kAllDtypes), TypeError, "no dtype has DLPack's code {} with {} bits and {} lanes.",
                 type.code, type.bits, type.lanes);
  PULLBACK_CHECK(described.ndim == 0 || (described.ndim > 0 && described.ndim <= kMaxDims && described.shape),
                 ShapeError, "the tensor must have from 0 to {} dimensions and a shape, but its ndim is {}.", kMaxDims,
                 described.ndim);

  const auto rank = static_cast<size_t>(described.ndim);
  const IntArrayRef sizes(described.shape, rank);
  const Ref<const Geometry> geometry =
      described.strides ? Geometry::strided(sizes, IntArrayRef(described.strides, rank), *dtype, kCPU)
                        : Geometry::packed(sizes, *dtype, kCPU);
  char* data = described.data ? static_cast<char*>(described.data) + described.byte_offset : nullptr;
  PULLBACK_CHECK(
      geometry->numel() == 0 || (data && reinterpret_cast<uintptr_t>(data) % elementSize(toRealValueType(*dtype)) == 0),
      ValueError, "the data pointer is null, or not aligned for {}.", *dtype);
  return from_blob(data, sizes, geometry->strides(), deleter, *dtype);
}

}  // namespace

DLManagedTensor* toDLPack(const Tensor& tensor) {
  PULLBACK_OP("toDLPack", tensor);
  return export_tensor<DLManagedTensor>(tensor);
}

DLManagedTensorVersioned* toDLPackVersioned(const Tensor& tensor) {
  PULLBACK_OP("toDLPackVersioned", tensor);
  return export_versioned(tensor, 0);
}

DLManagedTensorVersioned* toDLPackVersionedReadOnly(const Tensor& tensor) {
  PULLBACK_OP("toDLPackVersionedReadOnly", tensor);
  return export_versioned(tensor, kReadOnlyFlag);
}

Tensor fromDLPack(DLManagedTensor* managed, Deleter deleter) {
  PULLBACK_OP("fromDLPack");
  PULLBACK_CHECK(managed, ValueError, "the DLManagedTensor is a null pointer.");
  return borrow(managed->dl_tensor, deleter ? deleter : deleter_of(managed));
}

Tensor fromDLPackVersioned(DLManagedTensorVersioned* managed, Deleter deleter) {
  PULLBACK_OP("fromDLPackVersioned");
  PULLBACK_CHECK(managed, ValueError, "the DLManagedTensorVersioned is a null pointer.");
  PULLBACK_CHECK(managed->version.major == kVersion.major, ValueError,
                 "the tensor is of DLPack {}.{}, and only {}.x can be read. Ask its producer for that version.",
                 managed->version.major, managed->version.minor, kVersion.major);
  if (!deleter) deleter = deleter_of(managed);
  if (!(managed->flags & kReadOnlyFlag)) return borrow(managed->dl_tensor, deleter);
  // Refusing writes to shared memory would not cover those through `data_ptr`.
  const Tensor shared = borrow(managed->dl_tensor, {});
  Tensor copy = shared.clone();
  deleter(shared.data_ptr());
  return copy;
}

}  // namespace pullback
