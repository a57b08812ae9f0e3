#pragma once

#include <cstdint>

/// Winograd's minimal filtering on 6 by 6 tiles: a filter of side r gives a square of 7 - r outputs from 36 products.
///
///     outputs = gather(scale * spread(filter) * project(inputs))
///     filter's gradient = gather(scale * spread(outputs' gradient) * project(inputs))
///
/// `spread` evaluates a polynomial at 0, ±5/8, ±3/2 and infinity, and `gather` is its transpose. These points give
/// smaller rounding errors than the usual 0, ±1, ±2 do, at the same cost with fused multiply-adds.
namespace pullback::kernels::winograd {

inline constexpr int kSide = 6;
inline constexpr int kProducts = kSide * kSide;
inline constexpr double kNear = 0.625;
inline constexpr double kFar = 1.5;

constexpr double scale(int product) {
  constexpr double kNear2 = kNear * kNear, kFar2 = kFar * kFar;
  constexpr double kAtNear = 2 * kNear2 * (kNear2 - kFar2), kAtFar = 2 * kFar2 * (kFar2 - kNear2);
  constexpr double kDivisors[kSide] = {kNear2 * kFar2, kAtNear, kAtNear, kAtFar, kAtFar, 1};
  return 1 / (kDivisors[product / kSide] * kDivisors[product % kSide]);
}

/// Squares whose entries are runs of channels. Entry (i, j) of square s starts at `starts[s] + i * row + j * column`.
template <class T>
struct Squares {
  T* data;
  const int64_t* starts;
  int64_t row;
  int64_t column;
};

enum class Transform { kProject, kSpread, kGather };

template <class T>
struct Job {
  Transform transform;
  int64_t side;  ///< Of what is spread or gathered: 2 to 5.
  Squares<T> to;
  Squares<const T> from;
  int64_t squares;
  int64_t channels;         ///< A multiple of the vector's lanes.
  const T* bias = nullptr;  ///< One for each channel, added to what is gathered.
};

void run(const Job<float>& job);
void run(const Job<double>& job);

}  // namespace pullback::kernels::winograd
