// Distances between all pairs, tiled like a matrix product.

#include <cmath>

#include "cuda/nn/tiles.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/distances.h"

namespace pullback::kernels::gpu {
namespace {

struct Pairing {
  int64_t rows, depth, columns;
  Divisor tiles_down, tiles_across;
};

template <class T, Distance kDistance>
__global__ void __launch_bounds__(kBlock) measure_tiles(T* out, T* points, T* others, Pairing shape) {
  __shared__ Stage<T> stage;
  const int64_t rows = shape.rows, depth = shape.depth, columns = shape.columns;
  int64_t batch = blockIdx.x;
  const int64_t left = shape.tiles_across.take(batch) * kTileSide<T>, top = shape.tiles_down.take(batch) * kTileSide<T>;
  // The coordinates come in pieces, which keeps the sums short.
  constexpr int64_t kCoordinatesInPiece = 1024;
  Patch<T> sums;
#pragma unroll 1
  for (int64_t first = 0; first < depth; first += kCoordinatesInPiece) {
    const int64_t count = depth - first < kCoordinatesInPiece ? depth - first : kCoordinatesInPiece;
    const Matrix<T> a{points + batch * rows * depth + first, rows, count, depth, 1};
    const Matrix<T> b{others + (batch * depth + first) * columns, columns, count, 1, columns};
    const Patch<T> piece = pair_rows<T>(stage, a.from(top, 0), b.from(left, 0), 1, 1, [](T x, T y, T sum) {
      return kDistance == Distance::Euclidean ? std::fma(x - y, x - y, sum) : sum + std::fabs(x - y);
    });
    Patch<T>::for_each([&](int i, int j) { sums[i][j] += piece[i][j]; });
  }
  Patch<T>::write(Matrix<T>{out + batch * rows * columns, rows, columns, columns, 1}.from(top, left),
                  [&](int i, int j) { return kDistance == Distance::Euclidean ? std::sqrt(sums[i][j]) : sums[i][j]; });
}

/// A thread takes each coordinate of each of the others. The rows come in pieces, which keeps the sums short.
template <class T>
__global__ void __launch_bounds__(kBlock)
    weigh_differences(T* out, const T* weights, const T* points, const T* others, int64_t count, int64_t rows,
                      Divisor depth, Divisor columns) {
  constexpr int64_t kRowsInPiece = 256;
  for_each_index(count, [&](int64_t at) {
    int64_t batch = at;
    const int64_t column = columns.take(batch), k = depth.take(batch);
    const T other = others[at];
    T total = 0;
    for (int64_t first = batch * rows, end = first + rows; first < end; first += kRowsInPiece) {
      T sum = 0;
      for (int64_t i = first; i < end && i < first + kRowsInPiece; ++i)
        sum = std::fma(weights[i * columns.value() + column], other - points[i * depth.value() + k], sum);
      total += sum;
    }
    out[at] = total;
  });
}

}  // namespace

void distances(const View& out, const View& points, const View& others, Distance distance) {
  visit_real(out.dtype(), [&]<class T> {
    const int64_t down = divide_up(points.size(1), kTileSide<T>), across = divide_up(others.size(2), kTileSide<T>);
    const auto kernel =
        distance == Distance::Euclidean ? measure_tiles<T, Distance::Euclidean> : measure_tiles<T, Distance::Manhattan>;
    launch_grid(out.device(), kernel, exact_grid(points.size(0) * down * across), out.as<T>(), points.as<T>(),
                others.as<T>(), Pairing{points.size(1), points.size(2), others.size(2), down, across});
  });
}
PULLBACK_CUDA_KERNEL(distances);

void weighted_differences(const View& out, const View& weights, const View& points, const View& others) {
  if (out.numel() == 0) return;
  visit_real(out.dtype(), [&]<class T> {
    launch_grid(out.device(), weigh_differences<T>, grid_for(out.device(), out.numel()), out.as<T>(), weights.as<T>(),
                points.as<T>(), others.as<T>(), out.numel(), points.size(1), Divisor(out.size(1)),
                Divisor(out.size(2)));
  });
}
PULLBACK_CUDA_KERNEL(weighted_differences);

}  // namespace pullback::kernels::gpu
