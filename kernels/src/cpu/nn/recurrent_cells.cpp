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

using simd::kWidth, simd::Pack;

// The runs of a trace. Gates come in the order of the weights' rows.
constexpr int kBefore = 0, kActivation = 1;
namespace gru {
enum Run { kReset = 1, kUpdate, kFromState, kCandidate };
}
namespace lstm {
enum Run { kEnter = 1, kForget, kCandidate, kEmit, kCellBefore, kSquashedCell };
}

/// One vector's worth of units, in any run of any row.
template <class T>
struct Units {
  int64_t first, left, stride;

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
  constexpr int64_t kPlainSums = kCell == Cell::Gru ? 2 : gate_count(kCell);
  for (int run = 1; run <= kPlainSums; ++run) {
    const bool is_gate = kCell == Cell::Gru || (kCell == Cell::Lstm && run != lstm::kCandidate);
    for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.first += kWidth<T>, at.left -= kWidth<T>) {
      const Pack<T> sum = at.load(step.projected, run - 1) + at.load(step.trace, run);
      at.store(kCell == Cell::Relu ? Relu::of(sum) : is_gate ? Sigmoid::of(sum) : Tanh::of(sum), step.trace, run);
    }
  }
  for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.first += kWidth<T>, at.left -= kWidth<T>) {
    T* const trace = step.trace;
    if constexpr (kCell == Cell::Lstm) {
      using namespace lstm;
      const Pack<T> before = at.load(step.cell_state);
      const Pack<T> cell =
          mul_add(at.load(trace, kEnter), at.load(trace, kCandidate), at.load(trace, kForget) * before);
      const Pack<T> squashed = Tanh::of(cell);
      at.store(before, trace, kCellBefore);
      at.store(squashed, trace, kSquashedCell);
      at.store(cell, step.cell_state);
      at.store(at.load(trace, kEmit) * squashed, step.out);
    } else if constexpr (kCell == Cell::Gru) {
      using namespace gru;
      const Pack<T> candidate =
          Tanh::of(mul_add(at.load(trace, kReset), at.load(trace, kFromState), at.load(step.projected, 2)));
      at.store(candidate, trace, kCandidate);
      at.store(mul_add(at.load(trace, kUpdate), at.load(trace, kBefore) - candidate, candidate), step.out);
    } else {
      at.store(at.load(trace, kActivation), step.out);
    }
  }
}

template <Cell kCell, class T>
void backward(const CellStepBackward<T> step) {
  const T* const trace = step.trace;
  T* const gates = step.projected_grad;
  for (Units<T> at{0, step.units, step.stride}; at.left > 0; at.first += kWidth<T>, at.left -= kWidth<T>) {
    const Pack<T> later = at.load(step.output_grad), grad = step.grad ? later + at.load(step.grad) : later;
    Pack<T> kept = 0;
    if constexpr (kCell == Cell::Lstm) {
      using namespace lstm;
      const Pack<T> enter = at.load(trace, kEnter), forget = at.load(trace, kForget), emit = at.load(trace, kEmit);
      const Pack<T> candidate = at.load(trace, kCandidate), squashed = at.load(trace, kSquashedCell);
      const Pack<T> cell_grad = at.load(step.cell_grad) + TanhBackward::of(grad * emit, squashed);
      at.store(SigmoidBackward::of(cell_grad * candidate, enter), gates, 0);
      at.store(SigmoidBackward::of(cell_grad * at.load(trace, kCellBefore), forget), gates, 1);
      at.store(TanhBackward::of(cell_grad * enter, candidate), gates, 2);
      at.store(SigmoidBackward::of(grad * squashed, emit), gates, 3);
      at.store(cell_grad * forget, step.cell_grad);
    } else if constexpr (kCell == Cell::Gru) {
      using namespace gru;
      const Pack<T> reset = at.load(trace, kReset), update = at.load(trace, kUpdate);
      const Pack<T> candidate = at.load(trace, kCandidate), inner = TanhBackward::of(grad * (1 - update), candidate);
      const Pack<T> of_reset = SigmoidBackward::of(inner * at.load(trace, kFromState), reset);
      const Pack<T> of_update = SigmoidBackward::of(grad * (at.load(trace, kBefore) - candidate), update);
      at.store(of_reset, gates, 0), at.store(of_reset, step.hidden_grad, 0);
      at.store(of_update, gates, 1), at.store(of_update, step.hidden_grad, 1);
      at.store(inner, gates, 2), at.store(inner * reset, step.hidden_grad, 2);
      kept = grad * update;
    } else {
      const Pack<T> output = at.load(trace, kActivation);
      at.store(kCell == Cell::Tanh ? TanhBackward::of(grad, output) : ThresholdBackward::of(grad, output, Pack<T>(0)),
               gates);
    }
    at.store(kept, step.output_grad);
  }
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
