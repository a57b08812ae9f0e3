#include "pullback/train/io/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

namespace pullback {
namespace {

constexpr uint8_t kBoolCode = 6;  // kDLBool, which DLPack has from 0.8 on.
constexpr ScalarType kAllDtypes[] = {kBool, kByte, kUInt16,   kChar,  kShort, kInt,
                                     kLong, kHalf, kBFloat16, kFloat, kDouble};

uint8_t code_of(ScalarType dtype) {
  if (dtype == kBool) return kBoolCode;
  if (isFloatingType(dtype)) return dtype == kBFloat16 ? kDLBfloat : kDLFloat;
  return isSignedType(dtype) ? kDLInt : kDLUInt;
}

struct Exported {
  DLManagedTensor managed;
  Tensor tensor;
  Dims sizes, strides;
};

}  // namespace

DLManagedTensor* toDLPack(const Tensor& tensor) {
  PULLBACK_OP("toDLPack", tensor);
  PULLBACK_CHECK(tensor.is_cpu(), DeviceError, "other libraries cannot reach the memory of {}. Pass `tensor.cpu()`.",
                 tensor);
  auto* exported = new Exported{{}, tensor.detach(), tensor.sizes(), tensor.strides()};
  DLTensor& described = exported->managed.dl_tensor;
  described.data = tensor.data_ptr();
  described.device = {kDLCPU, 0};
  described.ndim = static_cast<int>(tensor.dim());
  described.dtype = {code_of(tensor.scalar_type()), static_cast<uint8_t>(8 * tensor.element_size()), 1};
  described.shape = exported->sizes.data();
  described.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); };
  return &exported->managed;
}

Tensor fromDLPack(DLManagedTensor* managed) {
  PULLBACK_OP("fromDLPack");
  PULLBACK_CHECK(managed, ValueError, "the DLManagedTensor is a null pointer.");
  const DLTensor& described = managed->dl_tensor;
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
  PULLBACK_CHECK(geometry->numel() == 0 || (data && reinterpret_cast<uintptr_t>(data) % elementSize(*dtype) == 0),
                 ValueError, "the data pointer is null, or not aligned for {}.", *dtype);
  const auto release = [managed](void*) {
    if (managed->deleter) managed->deleter(managed);
  };
  return from_blob(data, sizes, geometry->strides(), release, *dtype);
}

}  // namespace pullback
