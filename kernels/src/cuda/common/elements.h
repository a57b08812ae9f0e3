#pragma once

// Elements whose dtype is known only at run time. A kernel that converts as it loads and stores is compiled once for
// the type in which it computes, instead of once for each dtype.

#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cuda/common/layout.h"

namespace pullback::kernels::gpu {

/// `dtype` is float16 or bfloat16.
__host__ __device__ inline float widened(uint16_t bits, ScalarType dtype) {
  if (dtype == kHalf) return __half2float(__half_raw{bits});
  BFloat16 value;
  value.x = bits;
  return value;
}

__host__ __device__ inline uint16_t narrowed(float value, ScalarType dtype) {
  if (dtype == kHalf) return __half_raw(__float2half_rn(value)).x;
#if __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return BFloat16(value).x;
#endif
}

/// As on the CPU, a real number that int64 cannot hold becomes its lowest value.
template <class To, class From>
__host__ __device__ To converted(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>)
    return static_cast<To>(std::fabs(value) < 0x1p63f ? static_cast<int64_t>(value)
                                                      : std::numeric_limits<int64_t>::min());
  else
    return static_cast<To>(value);
}

template <class T>
[[gnu::noinline]] __device__ T load_converted(const void* from, ScalarType dtype) {
  switch (dtype) {
    case kFloat:
      return converted<T>(at<float>(from, 0));
    case kDouble:
      return converted<T>(at<double>(from, 0));
    case kHalf:
    case kBFloat16:
      return converted<T>(widened(at<uint16_t>(from, 0), dtype));
    case kBool:
      return at<uint8_t>(from, 0) != 0;
    case kByte:
      return at<uint8_t>(from, 0);
    case kChar:
      return at<int8_t>(from, 0);
    case kShort:
      return at<int16_t>(from, 0);
    case kUInt16:
      return at<uint16_t>(from, 0);
    case kInt:
      return converted<T>(at<int32_t>(from, 0));
    default:
      return converted<T>(at<int64_t>(from, 0));
  }
}

template <class T>
[[gnu::noinline]] __host__ __device__ void store_converted(T value, void* to, ScalarType dtype) {
  switch (dtype) {
    case kFloat:
      at<float>(to, 0) = converted<float>(value);
      break;
    case kDouble:
      at<double>(to, 0) = converted<double>(value);
      break;
    case kHalf:
    case kBFloat16:
      at<uint16_t>(to, 0) = narrowed(converted<float>(value), dtype);
      break;
    case kBool:
      at<uint8_t>(to, 0) = value != 0;
      break;
    case kByte:
    case kChar:
      at<uint8_t>(to, 0) = converted<uint8_t>(value);
      break;
    case kShort:
    case kUInt16:
      at<uint16_t>(to, 0) = converted<uint16_t>(value);
      break;
    case kInt:
      at<uint32_t>(to, 0) = converted<uint32_t>(value);
      break;
    default:
      at<int64_t>(to, 0) = converted<int64_t>(value);
  }
}

/// The address and the dtype of a view's elements, which are read and written as float, double or int64.
struct Elements {
  Elements() = default;
  Elements(const View& view) {
    if (view) data = view.as<char>(), dtype = view.dtype(), width = static_cast<int>(width_of(view));
  }

  template <class T>
  __device__ T load(int64_t bytes) const {
    return dtype == kDtypeOf<T> ? at<T>(data, bytes) : load_converted<T>(data + bytes, dtype);
  }
  template <class T>
  __device__ void store(int64_t bytes, T value) const {
    if (dtype == kDtypeOf<T>)
      at<T>(data, bytes) = value;
    else
      store_converted(value, data + bytes, dtype);
  }

  /// The same, by a count of elements.
  template <class T>
  __device__ T get(int64_t index) const {
    return load<T>(index * width);
  }
  template <class T>
  __device__ void set(int64_t index, T value) const {
    store(index * width, value);
  }

  char* data = nullptr;
  ScalarType dtype = ScalarType::Undefined;
  int width = 0;
};

}  // namespace pullback::kernels::gpu
