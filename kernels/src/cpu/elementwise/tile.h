#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/kernels/internal/elementwise.h"

namespace pullback::kernels {

/// The rows of one operand.
struct Plane {
  char* data;
  int64_t column_bytes;
  int64_t row_bytes;
  ScalarType dtype;

  Plane from(int64_t row, int64_t column) const {
    return {data + row * row_bytes + column * column_bytes, column_bytes, row_bytes, dtype};
  }
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + index * row_bytes);
  }
  int64_t width() const { return static_cast<int64_t>(elementSize(dtype)); }
  bool has_packed_rows() const { return column_bytes == width(); }
  /// Whether it is quicker to walk down its columns than along its rows.
  bool is_transposed() const { return row_bytes != 0 && row_bytes < column_bytes; }
};

/// Rows of an output and of its inputs. A functor's loop takes only those of one dtype with packed rows, except that an
/// input may repeat one element along each row.
struct Tile {
  int64_t rows;
  int64_t columns;
  Plane out;
  Plane in[kMaxInputs];
};

/// Cuts an output and the views among its inputs into tiles, on several threads that get at least `grain` elements
/// each. The other inputs of each tile are those of `numbers`.
void for_each_tile(const View& out, ArrayRef<Input> inputs, const Tile& numbers, int64_t grain,
                   FunctionRef<void(const Tile&)> body);

/// The size of the blocks in which operands are gathered or converted, so that they stay in the nearest cache.
inline constexpr int64_t kBlockElements = 2048;

/// A block's memory, for any dtype.
struct BlockBuffer {
  alignas(64) char bytes[kBlockElements * 8];

  Plane plane(ScalarType dtype, int64_t columns) {
    const auto width = static_cast<int64_t>(elementSize(dtype));
    return {bytes, width, columns * width, dtype};
  }
};

/// Calls `body(row, column, rows, columns)` for each block of a tile. For a transposed operand, blocks are a cache line
/// high.
template <class Body>
void for_each_block(int64_t rows, int64_t columns, bool transposed, Body body) {
  const int64_t widest = transposed ? kBlockElements / (rows < 16 ? rows : 16) : kBlockElements;
  const int64_t width = columns < widest ? columns : widest, height = kBlockElements / width;
  for (int64_t row = 0; row < rows; row += height)
    for (int64_t column = 0; column < columns; column += width)
      body(row, column, rows - row < height ? rows - row : height, columns - column < width ? columns - column : width);
}

/// Copies between any two layouts and dtypes.
void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns);

/// Converts consecutive elements to another dtype.
void cast_run(void* to, ScalarType to_dtype, const void* from, ScalarType from_dtype, int64_t count);

/// Writes `value` as one element of `dtype`.
void write_number(void* to, ScalarType dtype, const Scalar& value);

/// Copies the whole 4 by 4 squares of 4-byte elements, from packed columns to packed rows.
void transpose_squares(const Plane& to, const Plane& from, int64_t rows, int64_t columns);

}  // namespace pullback::kernels
