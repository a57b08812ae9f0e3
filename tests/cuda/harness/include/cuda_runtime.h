#pragma once

// What nvcc gives a .cu file, for the host's compiler. The types and the runtime's declarations are the toolkit's own.

#include <cuda_runtime_api.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#undef __noinline__
// One block runs at a time.
#define __shared__ static
#define __launch_bounds__(...)
#define __grid_constant__
#define __noinline__

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
inline constexpr int warpSize = 32;

namespace harness {

/// Queues a grid. Each of its threads calls `run` on a copy of the `size` bytes of `closure`.
cudaError_t launch(const cudaLaunchConfig_t& config, void (*run)(const void*), const void* closure, size_t size);
void* dynamic_shared();

/// Waits for the block's other threads, and says how many of them all passed true.
int meet_block(bool vote);
/// Waits for the warp's other threads, and gives what each lane brought. A lane that has exited brings all ones.
struct Lanes {
  uint64_t values[warpSize];
  unsigned present;
};
const Lanes& meet_warp(unsigned mask, uint64_t value);

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize; }

/// The value of the lane at `source` in this lane's group of `width`, or its own if there is no such place.
template <class T>
T shuffle(unsigned mask, T value, int source, int width) {
  static_assert(std::is_arithmetic_v<T>, "CUDA shuffles numbers alone");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  const Lanes& lanes = meet_warp(mask, bits);
  if (source >= 0 && source < width) std::memcpy(&value, &lanes.values[(lane() & -width) + source], sizeof(T));
  return value;
}

template <class T>
T replace(T* place, T value) {
  const T old = *place;
  *place = value;
  return old;
}

}  // namespace harness

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... given) {
  return [&](Parameters... arguments) {
    const auto call = [=] { kernel(arguments...); };
    return harness::launch(
        *config, [](const void* closure) { (*static_cast<decltype(call)*>(closure))(); }, &call, sizeof(call));
  }(given...);
}

inline void __syncthreads() { harness::meet_block(false); }
inline int __syncthreads_count(int vote) { return harness::meet_block(vote); }
inline int __syncthreads_or(int vote) { return harness::meet_block(vote) > 0; }
inline int __syncthreads_and(int vote) { return harness::meet_block(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { harness::meet_warp(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return harness::shuffle(mask, value, source & (width - 1), width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  return harness::shuffle(mask, value, harness::lane() % width ^ bits, width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  return harness::shuffle(mask, value, harness::lane() % width - static_cast<int>(distance), width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  return harness::shuffle(mask, value, harness::lane() % width + static_cast<int>(distance), width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  const harness::Lanes& lanes = harness::meet_warp(mask, vote != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < warpSize; ++lane) votes |= static_cast<unsigned>(lanes.values[lane] & 1) << lane;
  return votes & lanes.present;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// A thread is never interrupted, so any update is atomic.
template <class T>
T atomicAdd(T* place, std::type_identity_t<T> value) {
  return harness::replace<T>(place, *place + value);
}
template <class T>
T atomicOr(T* place, std::type_identity_t<T> value) {
  return harness::replace<T>(place, *place | value);
}
template <class T>
T atomicMin(T* place, std::type_identity_t<T> value) {
  return harness::replace(place, value < *place ? value : *place);
}
template <class T>
T atomicMax(T* place, std::type_identity_t<T> value) {
  return harness::replace(place, value > *place ? value : *place);
}
template <class T>
T atomicExch(T* place, std::type_identity_t<T> value) {
  return harness::replace(place, value);
}
template <class T>
T atomicCAS(T* place, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return harness::replace(place, *place == expected ? value : *place);
}

template <class T>
T __ldg(const T* place) {
  return *place;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<uint64_t>(bits)); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t{a} * b >> 64; }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }
