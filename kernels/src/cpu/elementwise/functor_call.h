#pragma once

#include <cstdint>

#include "cpu/elementwise/tile.h"

/// How a functor's loop is given a tile of any dtypes and strides.
namespace pullback::kernels {

/// A number, as an operand that repeats it.
class NumberPlane {
 public:
  Plane hold(const Scalar& number, ScalarType dtype) {
    if (dtype == kFloat)
      narrow_ = number.unchecked<float>();
    else if (dtype == kDouble)
      wide_ = number.toDouble();
    else if (dtype == kInt)
      word_ = number.unchecked<int32_t>();
    else if (dtype == kByte)
      byte_ = number.unchecked<uint8_t>();
    else
      whole_ = number.unchecked<int64_t>();
    return {reinterpret_cast<char*>(this), 0, 0, dtype};
  }

 private:
  union {
    float narrow_;
    double wide_;
    int64_t whole_;
    int32_t word_;
    uint8_t byte_;
  };
};

/// The dtype of the loop that computes a map "as if in `dtype`".
ScalarType loop_dtype(const Functor& functor, ScalarType dtype, const View& out, ArrayRef<Input> inputs);

/// Loops over bytes take bools as they are.
inline bool is_stored_as(ScalarType given, ScalarType dtype) {
  return given == dtype || (given == kBool && dtype == kByte);
}

inline bool loop_writes(const Plane& plane, ScalarType dtype) {
  return is_stored_as(plane.dtype, dtype) && plane.has_packed_rows();
}
inline bool loop_reads(const Plane& plane, ScalarType dtype) {
  return is_stored_as(plane.dtype, dtype) && (plane.has_packed_rows() || plane.column_bytes == 0);
}

/// Passes the operands that the loop cannot take through buffers.
void run_in_blocks(void (*loop)(const Tile&), ScalarType dtype, const Tile& tile, size_t inputs);

}  // namespace pullback::kernels
