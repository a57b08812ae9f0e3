#pragma once

#include <cstdint>

#include "pullback/kernels/internal/recurrence.h"

/// The elementwise part of a recurrent step, on `units` neighbouring units of one row. Each pointer is at the first of
/// them, and the runs of a trace or of gates lie `stride` apart.
namespace pullback::kernels {

template <class T>
struct CellStep {
  int64_t units;
  int64_t stride;
  const T* projected;
  T* trace;  ///< Holds the output of the step before, and then the state's share of each gate.
  T* out;
  T* cell_state;
};

template <class T>
struct CellStepBackward {
  int64_t units;
  int64_t stride;
  const T* trace;
  const T* grad;  ///< May be null.
  /// Holds what later steps gave, and is left with what reaches the step before other than through the weights.
  T* output_grad;
  T* cell_grad;
  T* projected_grad;
  T* hidden_grad;
};

}  // namespace pullback::kernels
