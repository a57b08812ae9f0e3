#include "pullback/kernels/internal/distances.h"

#include <algorithm>

#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/distances.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr int64_t kGrainOperations = 1 << 17;
constexpr int64_t kRowsInTask = 128;

// Sums for one point and two vectors of others.
template <Distance kDistance, class T>
struct Sums {
  Pack<T> left, right;

  // An implicit constructor would not be compiled for the target.
  PULLBACK_SIMD Sums() : left(0), right(0) {}

  static PULLBACK_SIMD Pack<T> with(Pack<T> sum, Pack<T> difference) {
    return kDistance == Distance::Euclidean ? mul_add(difference, difference, sum) : sum + abs(difference);
  }
  PULLBACK_SIMD void add(T coordinate, Pack<T> left_others, Pack<T> right_others) {
    const Pack<T> own = hn::Set(typename Pack<T>::Tag(), coordinate);
    left = with(left, own - left_others);
    right = with(right, own - right_others);
  }
  // Adds to the sums of the earlier coordinates, if there are any.
  PULLBACK_SIMD void store(T* to, int64_t room, bool is_first, bool is_last) const {
    store_half(left, to, room, is_first, is_last);
    if (room > kWidth<T>) store_half(right, to + kWidth<T>, room - kWidth<T>, is_first, is_last);
  }
  static PULLBACK_SIMD void store_half(Pack<T> sum, T* to, int64_t room, bool is_first, bool is_last) {
    if (!is_first) sum = sum + load_within(to, room);
    store_within(kDistance == Distance::Euclidean && is_last ? sqrt(sum) : sum, to, room);
  }
};

// Four rows at a time, against a packed panel of the others. A short last group repeats its last row. The coordinates
// come in pieces, which keeps the panel in the cache and the sums short.
template <Distance kDistance, class T>
void rows_to_others(T* out, const T* points, const T* others, int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kPanel = 2 * kWidth<T>, kCoordinatesInPiece = 1024;
  const Scratch<T> scratch(std::min(depth, kCoordinatesInPiece) * kPanel);
  T* const panel = scratch.data();
  for (int64_t start = 0; start == 0 || start < depth; start += kCoordinatesInPiece) {
    const int64_t count = std::min(kCoordinatesInPiece, depth - start);
    const bool is_first = start == 0, is_last = start + count == depth;
    const T* const piece = points + start;
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t room = columns - column;
      for (int64_t k = 0; k < count; ++k)
        for (const int64_t half : {int64_t{0}, kWidth<T>})
          load_within(others + (start + k) * columns + column + half, room - half).store(panel + k * kPanel + half);
      for (int64_t a = 0; a < rows; a += 4) {
        const int64_t b = std::min(a + 1, rows - 1), c = std::min(a + 2, rows - 1), d = std::min(a + 3, rows - 1);
        Sums<kDistance, T> first, second, third, fourth;
        for (int64_t k = 0; k < count; ++k) {
          const Pack<T> left = Pack<T>::load(panel + k * kPanel), right = Pack<T>::load(panel + k * kPanel + kWidth<T>);
          first.add(piece[a * depth + k], left, right);
          second.add(piece[b * depth + k], left, right);
          third.add(piece[c * depth + k], left, right);
          fourth.add(piece[d * depth + k], left, right);
        }
        first.store(out + a * columns + column, room, is_first, is_last);
        if (b > a) second.store(out + b * columns + column, room, is_first, is_last);
        if (c > b) third.store(out + c * columns + column, room, is_first, is_last);
        if (d > c) fourth.store(out + d * columns + column, room, is_first, is_last);
      }
    }
  }
}

template <class T>
void all_distances(const View& out, const View& points, const View& others, Distance distance) {
  const int64_t rows = points.size(1), depth = points.size(2), columns = others.size(2);
  const int64_t tasks_in_batch = divide_up(rows, kRowsInTask);
  const auto run =
      distance == Distance::Euclidean ? rows_to_others<Distance::Euclidean, T> : rows_to_others<Distance::Manhattan, T>;
  parallel_for(0, points.size(0) * tasks_in_batch,
               divide_up(kGrainOperations, std::min(rows, kRowsInTask) * columns * (depth + 1)),
               [&](int64_t first, int64_t last) {
                 for (int64_t task = first; task < last; ++task) {
                   const int64_t batch = task / tasks_in_batch, row = task % tasks_in_batch * kRowsInTask;
                   run(out.as<T>() + (batch * rows + row) * columns, points.as<T>() + (batch * rows + row) * depth,
                       others.as<T>() + batch * depth * columns, std::min(kRowsInTask, rows - row), depth, columns);
                 }
               });
}

void distances_simd(const View& out, const View& points, const View& others, Distance distance) {
  if (out.numel() > 0)
    (out.dtype() == kFloat ? all_distances<float> : all_distances<double>)(out, points, others, distance);
}

// Weighted differences in one coordinate, for two vectors of others.
template <class T>
struct Differences {
  Pack<T> left_others, right_others, left, right;

  PULLBACK_SIMD Differences(const T* others, int64_t room)
      : left_others(load_within(others, room)),
        right_others(load_within(others + kWidth<T>, room - kWidth<T>)),
        left(0),
        right(0) {}

  PULLBACK_SIMD void add(T coordinate, Pack<T> left_weights, Pack<T> right_weights) {
    const Pack<T> point = hn::Set(typename Pack<T>::Tag(), coordinate);
    left = mul_add(left_weights, left_others - point, left);
    right = mul_add(right_weights, right_others - point, right);
  }
  PULLBACK_SIMD void add_to(T* to, int64_t room, bool is_first) const {
    store_within(is_first ? left : left + load_within(to, room), to, room);
    if ((room -= kWidth<T>) > 0)
      store_within(is_first ? right : right + load_within(to + kWidth<T>, room), to + kWidth<T>, room);
  }
};

struct Pairing {
  int64_t rows, depth, columns;
};

// Some coordinates of one panel of others, of which `room` are left. The rows come in pieces, which keeps their weights
// in the cache and the sums short. A short last group of coordinates repeats its last one.
template <class T>
void weigh_panel(T* out, const T* weights, const T* points, const T* others, Pairing shape, int64_t coordinates,
                 int64_t room) {
  constexpr int64_t kPanel = 2 * kWidth<T>, kRowsInPiece = 256;
  const auto [rows, depth, columns] = shape;
  const Scratch<T> scratch(kRowsInPiece * kPanel);
  T* const panel = scratch.data();
  for (int64_t row = 0; row < rows; row += kRowsInPiece) {
    const int64_t count = std::min(kRowsInPiece, rows - row);
    for (int64_t i = 0; i < count; ++i)
      for (const int64_t half : {int64_t{0}, kWidth<T>})
        load_within(weights + (row + i) * columns + half, room - half).store(panel + i * kPanel + half);
    for (int64_t a = 0, last = coordinates - 1; a <= last; a += 3) {
      const int64_t b = std::min(a + 1, last), c = std::min(a + 2, last);
      Differences<T> first(others + a * columns, room), second(others + b * columns, room),
          third(others + c * columns, room);
      for (int64_t i = 0; i < count; ++i) {
        const Pack<T> left = Pack<T>::load(panel + i * kPanel), right = Pack<T>::load(panel + i * kPanel + kWidth<T>);
        const T* const point = points + (row + i) * depth;
        first.add(point[a], left, right);
        second.add(point[b], left, right);
        third.add(point[c], left, right);
      }
      first.add_to(out + a * columns, room, row == 0);
      if (b > a) second.add_to(out + b * columns, room, row == 0);
      if (c > b) third.add_to(out + c * columns, room, row == 0);
    }
  }
}

template <class T>
void weigh_all(const View& out, const View& weights, const View& points, const View& others) {
  constexpr int64_t kPanel = 2 * kWidth<T>, kCoordinatesInTask = 96;
  const int64_t rows = points.size(1), depth = points.size(2), columns = others.size(2);
  const int64_t panels = divide_up(columns, kPanel), parts = divide_up(depth, kCoordinatesInTask);
  const int64_t grain = divide_up(kGrainOperations, rows * kPanel * std::min(depth, kCoordinatesInTask));
  parallel_for(0, points.size(0) * parts * panels, grain, [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t batch = task / panels / parts, k = task / panels % parts * kCoordinatesInTask;
      const int64_t column = task % panels * kPanel, at = (batch * depth + k) * columns + column;
      weigh_panel(out.as<T>() + at, weights.as<T>() + batch * rows * columns + column,
                  points.as<T>() + batch * rows * depth + k, others.as<T>() + at, {rows, depth, columns},
                  std::min(kCoordinatesInTask, depth - k), columns - column);
    }
  });
}

void weighted_differences_simd(const View& out, const View& weights, const View& points, const View& others) {
  if (out.numel() > 0) (out.dtype() == kFloat ? weigh_all<float> : weigh_all<double>)(out, weights, points, others);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(distances_simd);
HWY_EXPORT(weighted_differences_simd);

static void cpu_distances(const View& out, const View& points, const View& others, Distance distance) {
  PULLBACK_FOR_TARGET(distances_simd)(out, points, others, distance);
}
PULLBACK_KERNEL(distances, cpu_distances);

static void cpu_weighted_differences(const View& out, const View& weights, const View& points, const View& others) {
  if (weights.numel() == 0) return fill.cpu(out, 0);
  PULLBACK_FOR_TARGET(weighted_differences_simd)(out, weights, points, others);
}
PULLBACK_KERNEL(weighted_differences, cpu_weighted_differences);

}  // namespace pullback::kernels
#endif
