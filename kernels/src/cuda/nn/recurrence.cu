// Each step is two launches: a product for the state's share of the gates, and a thread for each unit of each sequence.

#include <algorithm>
#include <vector>

#include "cuda/common/layout.h"
#include "cuda/elementwise/device_functors.h"
#include "functors/cell_steps.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/contraction.h"

namespace pullback::kernels::gpu {
namespace functor {
#include "functors/recurrent_cells.inc"
}  // namespace functor

namespace {

/// One unit, at which the rows' pointers already are.
template <class T>
struct Unit {
  __host__ __device__ Single<T, true> load(const T* row, int run = 0) const { return row[run * stride]; }
  __host__ __device__ void store(Single<T, true> value, T* row, int run = 0) const { row[run * stride] = value.raw; }

  int64_t stride;
};

/// Where a thread's unit is in a matrix whose rows are `runs` runs of all units. Null stays null.
struct UnitPlace {
  __device__ UnitPlace(const Divisor& units, int64_t index) : row(index), unit(units.take(row)), run(units.value()) {}

  template <class T>
  __device__ T* in(T* matrix, int64_t runs = 1) const {
    return matrix ? matrix + (row * runs * run + unit) : nullptr;
  }

  int64_t row, unit, run;
};

/// `first` points to the first unit of the step's first row.
template <Cell kCell, class T>
__global__ void __launch_bounds__(kBlock)
    step_cells(CellStep<T> first, T* outputs, const T* bias, Divisor units, int64_t count) {
  using V = Single<T, true>;
  for_each_index(count, [&](int64_t i) {
    const UnitPlace place(units, i);
    const Unit<T> at{first.stride};
    const CellStep<T> step{1,
                           first.stride,
                           place.in(first.projected, gate_count(kCell)),
                           place.in(first.trace, trace_runs(kCell)),
                           place.in(first.out),
                           place.in(first.cell_state)};
    step.trace[functor::kBefore] = outputs[i];
    for (int gate = 0; bias && gate < gate_count(kCell); ++gate)
      step.trace[(1 + gate) * at.stride] += bias[gate * at.stride + place.unit];
    for (int run = 1; run <= functor::kPlainSums<kCell>; ++run) functor::activate_sum<kCell, V>(step, at, run);
    functor::finish_cell<kCell, V>(step, at);
    outputs[i] = *step.out;
  });
}

template <Cell kCell, class T>
__global__ void __launch_bounds__(kBlock) step_cells_back(CellStepBackward<T> first, Divisor units, int64_t count) {
  for_each_index(count, [&](int64_t i) {
    const UnitPlace place(units, i);
    const CellStepBackward<T> step{1,
                                   first.stride,
                                   place.in(first.trace, trace_runs(kCell)),
                                   place.in(first.grad),
                                   place.in(first.output_grad),
                                   place.in(first.cell_grad),
                                   place.in(first.projected_grad, gate_count(kCell)),
                                   place.in(first.hidden_grad, gate_count(kCell))};
    functor::differentiate_cell<kCell, Single<T, true>>(step, Unit<T>{first.stride});
  });
}

/// The packed rows of one step.
struct StepRows {
  template <class T>
  T* start(const View& matrix) const {
    return matrix ? matrix.as<T>() + first * matrix.size(1) : nullptr;
  }
  /// Those rows of a contiguous matrix, from one of its columns.
  View of(const View& matrix, int64_t columns, int64_t column = 0) const {
    return matrix.restrided({count, columns}, {matrix.size(1), 1}, first * matrix.size(1) + column);
  }

  int64_t first, count;
};

/// Calls `body.template operator()<kCell, T>(rows)` for each step, from the last time to the first if `reversed`.
template <class Body>
void for_each_step(const Recurrence& layer, bool reversed, Body body) {
  std::vector<StepRows> steps;
  for (const int64_t count : layer.batch_sizes)
    steps.push_back({steps.empty() ? 0 : steps.back().first + steps.back().count, count});
  if (reversed) std::reverse(steps.begin(), steps.end());
  visit_real(layer.weight.dtype(), [&]<class T> {
    for (const StepRows rows : steps) {
      if (layer.cell == Cell::Tanh) body.template operator()<Cell::Tanh, T>(rows);
      if (layer.cell == Cell::Relu) body.template operator()<Cell::Relu, T>(rows);
      if (layer.cell == Cell::Gru) body.template operator()<Cell::Gru, T>(rows);
      if (layer.cell == Cell::Lstm) body.template operator()<Cell::Lstm, T>(rows);
    }
  });
}

constexpr ContractionAxes kMatrixProduct{.out = 0b101, .a = 0b011, .b = 0b110};

}  // namespace

void recur(const View& out, const View& output_state, const View& cell_state, const View& kept_trace,
           const View& projected, const View& bias, const Recurrence& layer) {
  const Device device = out.device();
  const int64_t gate_units = layer.weight.size(0), units = layer.weight.size(1);
  const View transposed = layer.weight.restrided({units, gate_units}, {1, units});
  // A trace that is not kept has room for one step.
  const Temporary passing({kept_trace ? 0 : output_state.size(0), trace_runs(layer.cell) * units}, out.dtype(), device);
  const View& trace = kept_trace ? kept_trace : passing;
  for_each_step(layer, layer.backwards, [&]<Cell kCell, class T>(StepRows rows) {
    const StepRows running{0, rows.count}, traced = kept_trace ? rows : running;
    kernels::contract(traced.of(trace, gate_units, units), running.of(output_state, units), transposed, kMatrixProduct,
                      {}, 1, 0);
    const CellStep<T> step{
        units, units, rows.start<T>(projected), traced.start<T>(trace), rows.start<T>(out), cell_state.as<T>()};
    launch_grid(device, step_cells<kCell, T>, grid_for(device, rows.count * units), step, output_state.as<T>(),
                bias.as<T>(), Divisor(units), rows.count * units);
  });
}
PULLBACK_CUDA_KERNEL(recur);

void recur_backward(const View& projected_grad, const View& hidden_grad, const View& output_grad, const View& cell_grad,
                    const View& grad, const View& trace, const Recurrence& layer) {
  const Device device = trace.device();
  const int64_t gate_units = layer.weight.size(0), units = layer.weight.size(1);
  for_each_step(layer, !layer.backwards, [&]<Cell kCell, class T>(StepRows rows) {
    const CellStepBackward<T> step{units,
                                   units,
                                   rows.start<T>(trace),
                                   rows.start<T>(grad),
                                   output_grad.as<T>(),
                                   cell_grad.as<T>(),
                                   rows.start<T>(projected_grad),
                                   rows.start<T>(hidden_grad)};
    launch_grid(device, step_cells_back<kCell, T>, grid_for(device, rows.count * units), step, Divisor(units),
                rows.count * units);
    const View earlier = StepRows{0, rows.count}.of(output_grad, units);
    kernels::contract(earlier, rows.of(hidden_grad, gate_units), layer.weight, kMatrixProduct, earlier, 1, 1);
  });
}
PULLBACK_CUDA_KERNEL(recur_backward);

}  // namespace pullback::kernels::gpu
