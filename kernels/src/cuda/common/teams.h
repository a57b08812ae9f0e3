#pragma once

// A team is the threads of a block that work on one line of a tensor: a row of a softmax, the terms of one sum.

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>

#include "cuda/common/layout.h"

namespace pullback::kernels::gpu {

/// About what the largest GPUs run at once. Work is cut by this and not by the device, so every GPU gives the same
/// bits.
inline constexpr int64_t kEnoughThreads = 1 << 18;

template <class T>
inline constexpr T kHighest = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                                   : std::numeric_limits<T>::max();
template <class T>
inline constexpr T kLowest = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                                  : std::numeric_limits<T>::min();

template <class T>
__device__ bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// Passes a value of any type between the lanes of a warp, a word at a time.
template <class T, class Shuffle>
__device__ __forceinline__ T shuffled(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % sizeof(unsigned) == 0);
  unsigned words[sizeof(T) / sizeof(unsigned)];
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (unsigned& word : words) word = shuffle(word);
  memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

template <class T>
__device__ __forceinline__ T from_partner(T value, int lane_bit) {
  return shuffled(value, [=](unsigned word) { return __shfl_xor_sync(kAllLanes, word, lane_bit); });
}

/// How a grid's threads share out lines. Neighbouring threads always take neighbouring elements: those of one line if
/// it is a row, and else those of lines that lie side by side.
class Teams {
 public:
  /// The elements that each member should have before a team grows.
  static constexpr int kShare = 8;

  /// `neighbours` lines at a time are adjacent in memory, which is 1 for rows.
  Teams(int64_t lines, int64_t length, int64_t neighbours) : lines_(lines) {
    int size = power_of_two(divide_up(length, kShare), kBlock);
    constexpr int kSectorElements = 8;
    size = neighbours > 1 ? std::min(size, kBlock / power_of_two(neighbours, kWarp))
                          : std::max(size, power_of_two(length, kSectorElements));
    threads_ = std::max(kWarp, power_of_two(lines, kBlock / size) * size);
    size_bits_ = std::countr_zero(static_cast<unsigned>(size));
    gap_bits_ = neighbours > 1 ? std::countr_zero(static_cast<unsigned>(threads_ / size)) : 0;
  }

  __host__ __device__ int64_t lines() const { return lines_; }
  __host__ __device__ int size() const { return 1 << size_bits_; }
  /// Each line gets `repeats` teams, in consecutive blocks.
  Grid grid(int64_t repeats = 1) const {
    return exact_grid(divide_up(lines_, threads_ >> size_bits_) * repeats, threads_);
  }

  /// This thread's line. The last block may have teams beyond the last line, which must still join in `combine`.
  __device__ int64_t line(int64_t block = blockIdx.x) const {
    const unsigned low = threadIdx.x & ((1u << gap_bits_) - 1), high = threadIdx.x >> (gap_bits_ + size_bits_);
    return block * (threads_ >> size_bits_) + (high << gap_bits_ | low);
  }
  __device__ int member() const { return static_cast<int>(threadIdx.x >> gap_bits_) & (size() - 1); }

  /// Gives every member the merger of all members' values. The whole block must call it.
  template <class T, class Merge>
  __device__ T combine(T value, Merge merge) const {
    const int gap = 1 << gap_bits_, end = gap << size_bits_;
#pragma unroll 1
    for (int bit = gap; bit < end && bit < kWarp; bit *= 2) value = merge(value, from_partner(value, bit));
    const int step = gap < kWarp ? kWarp : gap;
    if (end <= step) return value;
    __shared__ T slots[kBlock];
    __syncthreads();
    slots[threadIdx.x] = value;
    __syncthreads();
    const int first = static_cast<int>(threadIdx.x) & ~(end - step);
    value = slots[first];
#pragma unroll 1
    for (int other = step; other < end; other += step) value = merge(value, slots[first + other]);
    return value;
  }
  template <class T>
  __device__ T sum(T value) const {
    return combine(value, [](T a, T b) { return a + b; });
  }

 private:
  static int power_of_two(int64_t least, int most) {
    return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(least, most))));
  }

  int64_t lines_;
  int threads_, size_bits_, gap_bits_;
};

template <class T>
struct Two {
  friend __device__ Two operator+(Two a, Two b) { return {a.first + b.first, a.second + b.second}; }

  T first, second;
};

/// A member's elements of a line that is read several times. The first few stay in registers, which is all of them in a
/// line of up to `kBlock * Teams::kShare`.
template <class Fetch>
class HeldShare {
 public:
  /// `fetch(i)` reads what belongs to position `i`. A team without a line has no positions.
  __device__ __forceinline__ HeldShare(const Teams& teams, int64_t length, Fetch fetch)
      : fetch_(fetch), first_(teams.member()), step_(teams.size()), end_(teams.line() < teams.lines() ? length : 0) {
#pragma unroll
    for (int k = 0; k < Teams::kShare; ++k)
      if (first_ + k * step_ < end_) held_[k] = fetch(first_ + k * step_);
  }

  /// Calls `body(value, i)`.
  template <class Body>
  __device__ __forceinline__ void for_each(Body body) const {
#pragma unroll
    for (int k = 0; k < Teams::kShare; ++k) {
      if (first_ + k * step_ >= end_) return;
      body(held_[k], first_ + k * step_);
    }
#pragma unroll 4
    for (int64_t i = first_ + Teams::kShare * step_; i < end_; i += step_) body(fetch_(i), i);
  }

 private:
  Fetch fetch_;
  int first_, step_;
  int64_t end_;
  std::invoke_result_t<Fetch, int64_t> held_[Teams::kShare] = {};
};

}  // namespace pullback::kernels::gpu
