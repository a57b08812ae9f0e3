#pragma once

#include <cstdint>

/// Winograd's minimal filtering. With n points, a filter of side r gives a square of n + 1 - r outputs from n * n
/// products:
///
///     outputs = gather(scaled(spread(filter)) * project(inputs))
///     filter's gradient = gather(scaled(spread(outputs' gradient) * project(inputs)))
///
/// `spread` evaluates a polynomial at the points, and `gather` is its transpose.
namespace pullback::kernels::winograd {

inline constexpr int64_t kLeastTaps = 2;
inline constexpr int64_t kMostTaps = 5;

/// More points save more products, and round worse.
constexpr int64_t points_for(int64_t taps) { return taps <= 3 ? 6 : 8; }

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
  int64_t points;
  int64_t side;  ///< Of what is spread or gathered: the filter, or its square of outputs.
  Squares<T> to;
  Squares<const T> from;
  int64_t squares;
  int64_t channels;         ///< A multiple of the vector's lanes.
  const T* bias = nullptr;  ///< One for each channel, added to what is gathered.
  bool scaled = false;
};

void run(const Job<float>& job);
void run(const Job<double>& job);

}  // namespace pullback::kernels::winograd
