#pragma once

#include <cstdint>

/// Winograd's minimal filtering. A filter of side r gives a square of 2 by 2 outputs from (r + 1)^2 products:
///
///     outputs = gather(spread(filter) * project(inputs))
///     filter's gradient = gather(spread(outputs' gradient) * project(inputs))
///
/// `spread` evaluates a polynomial at r + 1 points, and `gather` is its transpose. The first input enters only the
/// product at zero and the last only the one at infinity, and each of those belongs to one output. So no output, nor
/// its gradient, meets an input from outside its window. Larger squares save more products, but rely on such inputs
/// cancelling, which in floating point they do not.
namespace pullback::kernels::winograd {

inline constexpr int64_t kSide = 2;

constexpr bool supports(int64_t taps) { return taps == 3 || taps == 5; }
constexpr int64_t points_for(int64_t taps) { return taps + kSide - 1; }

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
};

/// Returns false if it gathered an infinity, a NaN, or values that are about to overflow.
bool run(const Job<float>& job);
bool run(const Job<double>& job);

}  // namespace pullback::kernels::winograd
