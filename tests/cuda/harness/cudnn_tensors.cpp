// cuDNN's descriptors need no device, so they are the real library's. Only its handle has a stand-in.

#include "cudnn_tensors.h"

#include <algorithm>
#include <deque>
#include <mutex>

namespace harness {
namespace {

using namespace pullback;

ScalarType dtype_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_DOUBLE) return type == CUDNN_DATA_FLOAT ? kFloat : kDouble;
  return type == CUDNN_DATA_HALF ? kHalf : type == CUDNN_DATA_BFLOAT16 ? kBFloat16 : ScalarType::Undefined;
}

}  // namespace

Mishaps mishaps;

Described::Described(cudnnTensorDescriptor_t descriptor) {
  cudnnDataType_t type{};
  if (cudnnGetTensorNdDescriptor(descriptor, 5, &type, &dims, sizes.data(), strides.data()) == CUDNN_STATUS_SUCCESS)
    dtype = dtype_of(type);
}

Described::Described(cudnnFilterDescriptor_t descriptor) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  if (cudnnGetFilterNdDescriptor(descriptor, 5, &type, &format, &dims, sizes.data()) == CUDNN_STATUS_SUCCESS)
    dtype = dtype_of(type);
  std::fill(sizes.begin() + dims, sizes.end(), 1);  // The library zeroes them.
  strides = packed_strides(format == CUDNN_TENSOR_NHWC);
}

Described::Described(const Graph::Operand& operand) : dims(operand.dims), dtype(dtype_of(operand.type)) {
  std::copy_n(operand.sizes.begin(), dims, sizes.begin());
  std::copy_n(operand.strides.begin(), dims, strides.begin());
}

std::array<int, 5> Described::packed_strides(bool channels_last) const {
  std::array<int, 5> packed = {};
  int extent = 1;
  for (const int dim : channels_last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0})
    if (dim < dims) packed[dim] = extent, extent *= sizes[dim];
  return packed;
}

bool Described::is_packed(bool channels_last) const { return strides == packed_strides(channels_last); }

bool Described::holds(const void* data) const {
  if ((dims != 4 && dims != 5) || dtype == ScalarType::Undefined) return false;
  return is_aligned(data, elementSize(dtype)) && on_device(data, (offset_of(numel() - 1) + 1) * elementSize(dtype));
}

int64_t Described::offset_of(int64_t position) const {
  int64_t offset = 0;
  for (int dim = dims; dim-- > 0; position /= sizes[dim]) offset += position % sizes[dim] * strides[dim];
  return offset;
}

std::vector<double> Described::read(const void* data) const {
  std::vector<double> values(numel());
  const bool in_order = is_packed(false);
  for (int64_t i = 0; i < numel(); ++i) values[i] = load(data, dtype, in_order ? i : offset_of(i));
  return values;
}

void Described::write(void* data, const std::vector<double>& values, Blend blend) const {
  const bool in_order = is_packed(false);
  for (int64_t i = 0; i < numel(); ++i) blend.store(data, dtype, in_order ? i : offset_of(i), values[i]);
}

}  // namespace harness

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  static auto& handles = *new std::deque<cudnnContext>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  harness::count_call(__func__);
  *handle = &handles.emplace_back(cudnnContext{harness::current_device()});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  HARNESS_REQUIRE(handle, CUDNN_STATUS_BAD_PARAM);
  HARNESS_REQUIRE(handle->device == harness::current_device() && harness::is_current(stream),
                  CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}
