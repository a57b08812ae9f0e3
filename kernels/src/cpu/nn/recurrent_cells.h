#pragma once

#include "functors/cell_steps.h"

namespace pullback::kernels {

template <class T>
struct CellLoops {
  void (*forward)(CellStep<T>);
  void (*backward)(CellStepBackward<T>);
};

CellLoops<float> cell_loops(Cell cell, float);
CellLoops<double> cell_loops(Cell cell, double);

}  // namespace pullback::kernels
