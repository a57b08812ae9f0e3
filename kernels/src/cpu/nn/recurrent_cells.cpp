#include "cpu/nn/recurrent_cells.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/recurrent_cells.cpp"
#include <hwy/foreach_target.h>

#include "cpu/elementwise/loops.h"
#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

#include "pullback/kernels/internal/functors/activation.inc"
// It calls those.
#include "functors/recurrent_cells.inc"

using simd::kWidth, simd::Pack;

/// One vector's worth of units, in any run of any row.
template <class T>
struct Units {
  int64_t first, left, stride;

  HWY_INLINE void advance() { first += kWidth<T>, left -= kWidth<T>; }
  HWY_INLINE Pack<T> load(const T* row, int run = 0) const {
    return simd::load_within(row + run * stride + first, left);
  }
  HWY_INLINE void store(Pack<T> value, T* row, int run = 0) const {
    simd::store_within(value, row + run * stride + first, left);
  }
};

template <Cell kCell, class T>
void forward(const CellStep<T> step) {
  // The gates have short loops of their own, in which the processor overlaps several exponentials.
  for (int run = 1; run <= kPlainSums<kCell>; ++run)
    for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.advance())
      activate_sum<kCell, Pack<T>>(step, at, run);
  for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.advance()) finish_cell<kCell, Pack<T>>(step, at);
}

template <Cell kCell, class T>
void backward(const CellStepBackward<T> step) {
  for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.advance()) differentiate_cell<kCell, Pack<T>>(step, at);
}

template <class T, Cell... kCells>
constexpr CellLoops<T> kLoopsOf[]{{forward<kCells, T>, backward<kCells, T>}...};

template <class T>
CellLoops<T> loops_of(Cell cell) {
  return kLoopsOf<T, Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm>[static_cast<int>(cell)];
}

CellLoops<float> float_cell_loops(Cell cell) { return loops_of<float>(cell); }
CellLoops<double> double_cell_loops(Cell cell) { return loops_of<double>(cell); }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(float_cell_loops);
HWY_EXPORT(double_cell_loops);

CellLoops<float> cell_loops(Cell cell, float) { return PULLBACK_FOR_TARGET(float_cell_loops)(cell); }
CellLoops<double> cell_loops(Cell cell, double) { return PULLBACK_FOR_TARGET(double_cell_loops)(cell); }

}  // namespace pullback::kernels
#endif
