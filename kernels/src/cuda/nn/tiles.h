#pragma once

// A block's square tile of something like a matrix product. Its threads stand in 16 rows and 16 columns, and each keeps
// a patch of the tile in registers. The operands pass through shared memory, 16 steps of the sum at a time.

#include <cmath>
#include <cstdint>

#include "cuda/common/vectors.h"

namespace pullback::kernels::gpu {

inline constexpr int kThreadsAcross = 16, kStageDepth = 16;
static_assert(kThreadsAcross * kThreadsAcross == kBlock);

template <class T>
inline constexpr int kPatchSide = Vector<T>::kLanes;
template <class T>
inline constexpr int kTileSide = kThreadsAcross* kPatchSide<T>;

template <class T>
struct Matrix {
  __device__ T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  __device__ Matrix from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride), rows - row, columns - column, row_stride,
            column_stride};
  }
  __device__ Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  T* data;
  int64_t rows, columns, row_stride, column_stride;
};

template <class T>
struct Patch {
  static constexpr int kSide = kPatchSide<T>;

  /// Where this thread's patch starts in the tile.
  static __device__ int top() { return static_cast<int>(threadIdx.x) / kThreadsAcross * kSide; }
  static __device__ int left() { return static_cast<int>(threadIdx.x) % kThreadsAcross * kSide; }

  /// Calls `body(i, j)` for each row and column of a patch.
  template <class Body>
  static __device__ __forceinline__ void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < kSide; ++i)
#pragma unroll
      for (int j = 0; j < kSide; ++j) body(i, j);
  }

  __device__ T* operator[](int row) { return values[row]; }
  __device__ const T* operator[](int row) const { return values[row]; }

  /// Writes `value(i, j)` for the part of the patch that lies within `tile`.
  template <class Value>
  static __device__ __forceinline__ void write(const Matrix<T>& tile, Value value) {
    for_each([&](int i, int j) {
      if (top() + i < tile.rows && left() + j < tile.columns) tile(top() + i, left() + j) = value(i, j);
    });
  }

  T values[kSide][kSide] = {};
};

/// One step of the sum, for a whole side of the tile. The spare vector keeps the steps in different banks.
template <class T>
struct alignas(kVectorBytes) StagedRow {
  __device__ Vector<T> vector(int first) const { return at<Vector<T>>(values + first, 0); }

  T values[kTileSide<T> + kPatchSide<T>];
};

template <class T>
struct Stage {
  StagedRow<T> left[kStageDepth], right[kStageDepth];
};

/// Brings a matrix whose rows are steps of the sum into shared memory, `kStageDepth` rows at a time. The next rows wait
/// in registers, so their loads overlap the arithmetic on the last ones. What the matrix lacks becomes zero.
template <class T>
class Stager {
 public:
  __device__ __forceinline__ explicit Stager(const Matrix<T>& from)
      : down_(from.row_stride < from.column_stride),
        next_(from.from(row(0), column(0)).data),
        step_(down_ ? kColumnStep * from.column_stride : kRowStep * from.row_stride),
        row_stride_(from.row_stride),
        rows_(from.rows),
        columns_(static_cast<int>(std::min<int64_t>(from.columns, kTileSide<T>))) {
    fetch();
  }

  /// Whether this thread's next elements are all finite.
  __device__ __forceinline__ bool is_finite() const {
    bool finite = true;
    for (const T value : waiting_) finite = finite && std::isfinite(value);
    return finite;
  }

  __device__ __forceinline__ void stage(StagedRow<T>* to, T factor = 1) {
#pragma unroll
    for (int k = 0; k < kPatchSide<T>; ++k) to[row(k)].values[column(k)] = waiting_[k] * factor;
    next_ += kStageDepth * row_stride_, rows_ -= kStageDepth;
    fetch();
  }

 private:
  static constexpr int kRowStep = kBlock / kTileSide<T>, kColumnStep = kBlock / kStageDepth;

  // This thread's elements. Neighbouring threads read neighbouring addresses.
  __device__ int row(int k) const {
    return down_ ? threadIdx.x % kStageDepth : threadIdx.x / kTileSide<T> + k * kRowStep;
  }
  __device__ int column(int k) const {
    return down_ ? threadIdx.x / kStageDepth + k * kColumnStep : threadIdx.x % kTileSide<T>;
  }

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int k = 0; k < kPatchSide<T>; ++k) waiting_[k] = row(k) < rows_ && column(k) < columns_ ? next_[k * step_] : 0;
  }

  bool down_;
  const T* next_;
  int64_t step_, row_stride_, rows_;
  int columns_;
  T waiting_[kPatchSide<T>];
};

struct MultiplyAdd {
  template <class T>
  __device__ T operator()(T a, T b, T sum) const {
    return std::fma(a, b, sum);
  }
};

template <class T, class Step = MultiplyAdd>
__device__ __forceinline__ void accumulate(Patch<T>& sums, const StagedRow<T>* left, const StagedRow<T>* right,
                                           Step step = {}) {
#pragma unroll 4
  for (int k = 0; k < kStageDepth; ++k) {
    const Vector<T> a = left[k].vector(Patch<T>::top()), b = right[k].vector(Patch<T>::left());
    Patch<T>::for_each([&](int i, int j) { sums[i][j] = step(a[i], b[j], sums[i][j]); });
  }
}

/// The tile that pairs the first rows of `a` with the first rows of `b`, each times its factor.
template <class T, class Step = MultiplyAdd>
__device__ __forceinline__ Patch<T> pair_rows(Stage<T>& stage, const Matrix<T>& a, const Matrix<T>& b, T a_factor = 1,
                                              T b_factor = 1, Step step = {}) {
  Patch<T> sums;
  Stager<T> left(a.transposed()), right(b.transposed());
#pragma unroll 1
  for (int64_t first = 0; first < a.columns; first += kStageDepth) {
    __syncthreads();
    left.stage(stage.left, a_factor);
    right.stage(stage.right, b_factor);
    __syncthreads();
    accumulate(sums, stage.left, stage.right, step);
  }
  return sums;
}

}  // namespace pullback::kernels::gpu
