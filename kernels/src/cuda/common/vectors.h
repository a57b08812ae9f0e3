#pragma once

// Neighbouring elements that one instruction loads or stores.

#include <cstdint>

#include "cuda/common/layout.h"

namespace pullback::kernels::gpu {

inline constexpr int kVectorBytes = 16;

template <class T, int N = kVectorBytes / sizeof(T)>
struct alignas(sizeof(T) * N < kVectorBytes ? sizeof(T) * N : kVectorBytes) Vector {
  static constexpr int kLanes = N;

  __host__ __device__ T& operator[](int lane) { return lanes[lane]; }
  __host__ __device__ const T& operator[](int lane) const { return lanes[lane]; }

  T lanes[N];
};

template <class V>
__host__ __device__ bool is_aligned_for(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(V) == 0;
}

/// Reads up to `room` elements, as one vector where that is possible. The other lanes are zero.
template <class T>
__device__ __forceinline__ Vector<T> load_within(const T* from, int64_t room) {
  if (room >= Vector<T>::kLanes && is_aligned_for<Vector<T>>(from)) return at<const Vector<T>>(from, 0);
  Vector<T> values;
#pragma unroll
  for (int lane = 0; lane < Vector<T>::kLanes; ++lane) values[lane] = lane < room ? from[lane] : 0;
  return values;
}

template <class T, int N>
__device__ __forceinline__ void store_within(const Vector<T, N>& values, T* to, int64_t room) {
  if (room >= N && is_aligned_for<Vector<T, N>>(to)) {
    at<Vector<T, N>>(to, 0) = values;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < N; ++lane)
    if (lane < room) to[lane] = values[lane];
}

/// For kernels that only move bytes: joins neighbouring elements into the widest words that stay aligned, and returns
/// their width. `data` has the addresses of the first operands; the others must not vary along the innermost axis.
template <int N>
int64_t join_into_words(Layout<N>& layout, int64_t width, ArrayRef<const void*> data, int64_t widest = kVectorBytes) {
  const auto moved = static_cast<int>(data.size());
  for (int i = 0; i < N; ++i)
    if (layout.strides[0][i] != (i < moved ? width : 0)) return width;
  for (int64_t word = widest; word > width; word /= 2) {
    bool fits = layout.inner_size() * width % word == 0;
    for (int i = 0; i < moved; ++i) fits = fits && layout.aligns_rows(i, data[i], word);
    if (!fits) continue;
    layout.coarsen(word / width);
    return word;
  }
  return width;
}

/// Calls `visit.template operator()<Word>()` for a type of that many bytes.
template <class Visitor>
void visit_word(int64_t width, Visitor visit) {
  if (width == 1) return visit.template operator()<uint8_t>();
  if (width == 2) return visit.template operator()<uint16_t>();
  if (width == 4) return visit.template operator()<uint32_t>();
  if (width == 8) return visit.template operator()<uint64_t>();
  visit.template operator()<Vector<uint32_t>>();
}

}  // namespace pullback::kernels::gpu
