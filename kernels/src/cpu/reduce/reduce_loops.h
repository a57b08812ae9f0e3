#pragma once

#include <cstdint>

#include "pullback/kernels/internal/reduce.h"

/// The inner loops of reductions.
namespace pullback::kernels {

/// Elements whose columns are adjacent in memory.
struct ReduceBlock {
  const void* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  /// One for each accumulator, subtracted from its elements by `SquareSum` and by `centred_sum_loops`.
  const double* centres;
};

template <class Accumulator>
struct ReduceLoops {
  using Loop = void (*)(Accumulator* accumulators, const ReduceBlock& block);

  Loop across;  ///< Folds each row into its accumulator.
  Loop down;    ///< Folds each column into its accumulator.
  void (*merge)(Accumulator* accumulators, const Accumulator* others, int64_t count);
  Accumulator identity;
};

/// For elements that are float32 or float64, but not for the extremes of float32.
ReduceLoops<double> real_loops(ReduceOp fold, ScalarType elements);
ReduceLoops<double> centred_sum_loops();
ReduceLoops<float> float_extreme_loops(ReduceOp fold);
/// For elements that are int64 or uint8.
ReduceLoops<int64_t> integer_loops(ReduceOp fold, ScalarType elements);

}  // namespace pullback::kernels
