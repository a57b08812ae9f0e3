// Distances between all pairs, tiled like a matrix product.

#include <cmath>

#include "cuda/tiles.h"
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
  const Matrix<T> a{points + batch * rows * depth, rows, depth, depth, 1};
  const Matrix<T> b{others + batch * depth * columns, columns, depth, 1, columns};
  const Patch<T> sums = pair_rows<T>(stage, a.from(top, 0), b.from(left, 0), 1, 1, [](T x, T y, T sum) {
    return kDistance == Distance::Euclidean ? std::fma(x - y, x - y, sum) : sum + std::fabs(x - y);
  });
  Patch<T>::write(Matrix<T>{out + batch * rows * columns, rows, columns, columns, 1}.from(top, left),
                  [&](int i, int j) { return kDistance == Distance::Euclidean ? std::sqrt(sums[i][j]) : sums[i][j]; });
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
PULLBACK_TWIN(distances);

}  // namespace pullback::kernels::gpu
