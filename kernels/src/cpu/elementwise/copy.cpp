// Copies, fills and sums of gradients, in any layout.

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/elementwise/tile.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kCopyGrain = 1 << 15;

template <class Word>
void fill_run(char* to, const char* element, int64_t count) {
  Word word;
  std::memcpy(&word, element, sizeof word);
  const int64_t bytes = count * static_cast<int64_t>(sizeof word);
  if (word == 0 && bytes >= 256) return static_cast<void>(std::memset(to, 0, bytes));
  const uint64_t repeated = word * (std::numeric_limits<uint64_t>::max() / std::numeric_limits<Word>::max());
  const uint64_t pattern[] = {repeated, repeated, repeated, repeated};
  int64_t done = 0;
  for (; done + 32 <= bytes; done += 32) std::memcpy(to + done, pattern, 32);
  for (; done < bytes; done += sizeof word) std::memcpy(to + done, &word, sizeof word);
}

// The planes come by value, since a store through `char*` could otherwise change them.
template <class Word>
void move_each(Plane to, Plane from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    char* const target = to.row<char>(row);
    const char* const source = from.row<char>(row);
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column)
      std::memcpy(target + column * to.column_bytes, source + column * from.column_bytes, sizeof(Word));
  }
}

void move_rows(Plane to, Plane from, int64_t rows, int64_t bytes) {
  constexpr int64_t kPiece = 32;
  for (int64_t row = 0; row < rows; ++row) {
    char* const target = to.row<char>(row);
    const char* const source = from.row<char>(row);
    if (bytes < kPiece || bytes > 8 * kPiece) {
      std::memcpy(target, source, bytes);
      continue;
    }
    // A call would cost as much as so short a copy.
    for (int64_t done = 0; done < bytes - kPiece; done += kPiece) std::memcpy(target + done, source + done, kPiece);
    std::memcpy(target + bytes - kPiece, source + bytes - kPiece, kPiece);
  }
}

template <class Word>
void move_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  if (to.has_packed_rows() && from.has_packed_rows() && columns >= 8) {
    move_rows(to, from, rows, columns * static_cast<int64_t>(sizeof(Word)));
  } else if (to.has_packed_rows() && from.column_bytes == 0) {
    for (int64_t row = 0; row < rows; ++row) fill_run<Word>(to.row<char>(row), from.row<char>(row), columns);
  } else if (from.is_transposed() && rows > 1) {
    const bool in_squares = sizeof(Word) == 4 && to.has_packed_rows() && from.row_bytes == 4;
    for_each_block(rows, columns, true, [&](int64_t row, int64_t column, int64_t height, int64_t width) {
      const Plane target = to.from(row, column), source = from.from(row, column);
      if (!in_squares) return move_each<Word>(target, source, height, width);
      const int64_t low = height & ~3, right = width & ~3;
      transpose_squares(target, source, low, right);
      if (right < width) move_each<Word>(target.from(0, right), source.from(0, right), low, width - right);
      if (low < height) move_each<Word>(target.from(low, 0), source.from(low, 0), height - low, width);
    });
  } else {
    move_each<Word>(to, from, rows, columns);
  }
}

bool is_one_run(const Plane& plane, int64_t rows, int64_t columns) {
  return plane.has_packed_rows() && (rows == 1 || plane.row_bytes == columns * plane.column_bytes);
}

[[gnu::noinline]] void cast_in_blocks(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  BlockBuffer gathered, converted;
  for_each_block(rows, columns, from.is_transposed(), [&](int64_t row, int64_t column, int64_t height, int64_t width) {
    const Plane target = to.from(row, column), given = from.from(row, column);
    const Plane source = is_one_run(given, height, width) ? given : gathered.plane(from.dtype, width);
    const Plane result = is_one_run(target, height, width) ? target : converted.plane(to.dtype, width);
    if (source.data != given.data) copy_plane(source, given, height, width);
    cast_run(result.data, to.dtype, source.data, from.dtype, height * width);
    if (result.data != target.data) copy_plane(target, result, height, width);
  });
}

bool same_layout(const View& a, const View& b) {
  return a.geometry == b.geometry || (a.dtype() == b.dtype() && a.geometry->same_strides(*b.geometry));
}

void copy_tile(const Tile& tile) { copy_plane(tile.out, tile.in[0], tile.rows, tile.columns); }

void copy_on_host(const View& to, const View& from) {
  if (to.numel() == 0) return;
  if (same_layout(to, from)) {
    if (to.data == from.data) return;
    if (to.geometry->is_dense() && to.numel() < 2 * kCopyGrain)
      return static_cast<void>(std::memcpy(to.data, from.data, to.numel() * elementSize(to.dtype())));
  }
  for_each_tile(to, Input{&from, {}}, {}, kCopyGrain, [](const Tile& tile) { copy_tile(tile); });
}

void fill_on_host(const View& to, const Scalar& value) {
  alignas(8) char element[8];
  write_number(element, to.dtype(), value);
  if (to.geometry->is_dense() && to.numel() < 2 * kCopyGrain)
    return visit_width(to.dtype(), [&]<class Word> { fill_run<Word>(to.as<char>(), element, to.numel()); });
  Tile number{};
  number.in[0] = {element, 0, 0, to.dtype()};
  // Two threads must not write one address.
  const int64_t grain = to.geometry->repeats_elements() ? to.numel() : kCopyGrain;
  for_each_tile(to, Input{}, number, grain, [](const Tile& tile) { copy_tile(tile); });
}

void add_serially_on_host(const View& to, const View& from) {
  const StridedIterator iterator({&to, &from}, StridedIterator::Order::Logical);
  visit_among<float, double, Half, BFloat16>(to.dtype(), [&]<class T> {
    iterator.for_each([](const StridedIterator::Run& run) {
      for (int64_t i = 0; i < run.count; ++i) run.at<T>(0, i) = run.at<T>(0, i) + run.at<T>(1, i);
    });
  });
}

}  // namespace

void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns) {
  if (to.dtype == from.dtype)
    return visit_width(to.dtype, [&]<class Word> { move_plane<Word>(to, from, rows, columns); });
  if (is_one_run(to, rows, columns) && is_one_run(from, rows, columns))
    return cast_run(to.data, to.dtype, from.data, from.dtype, rows * columns);
  cast_in_blocks(to, from, rows, columns);
}

PULLBACK_KERNEL(copy, copy_on_host);
PULLBACK_KERNEL(fill, fill_on_host);
PULLBACK_KERNEL(add_serially, add_serially_on_host);

}  // namespace pullback::kernels
