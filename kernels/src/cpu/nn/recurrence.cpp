// The weights are packed once for the whole sequence. Threads take rows of the batch and never meet, or, where the
// weights outweigh the batch, take blocks of units and meet after each step. No sum depends on either cut.
#include "pullback/kernels/internal/recurrence.h"

#include <algorithm>
#include <optional>

#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/gemm_plan.h"
#include "cpu/gemm/tiles.h"
#include "cpu/nn/recurrent_cells.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

struct Range {
  int64_t first = 0, last = 0;

  int64_t size() const { return last - first; }
  Range below(int64_t limit) const { return {first, std::clamp(limit, first, last)}; }
};

/// The steps in the order that forward takes them, and how their work is divided.
class Schedule {
 public:
  struct Step {
    int64_t first_row = 0, rows = 0;
  };

  explicit Schedule(const Recurrence& layer)
      : units(layer.weight.size(1)), gate_units(layer.weight.size(0)), batch(layer.batch_sizes[0]) {
    for (const int64_t rows : layer.batch_sizes)
      steps_.push_back({steps_.empty() ? 0 : steps_.back().first_row + steps_.back().rows, rows});
    if (layer.backwards) std::reverse(steps_.begin(), steps_.end());

    // Reading a weight costs about as much as using it for a few rows.
    const int64_t threads = get_num_threads(), weights = units * gate_units, step_work = (batch + 3) * weights;
    by_units_ =
        weights > kCachedWeights && step_work >= 4 * tiles::kWorkPerTask && batch < kRowsThatRepayWeights * threads;
    blocks = divide_up(units, kBlockUnits);
    if (by_units_) blocks = std::clamp<int64_t>(units / kMinUnits, 1, round_up(blocks, threads));
    const int64_t tasks = count() / divide_up(tiles::kWorkPerTask, step_work);
    row_pieces_ = std::clamp<int64_t>(std::min(batch / kMinRows, tasks), 1, threads);
  }

  int64_t count() const { return std::ssize(steps_); }
  /// Has no rows before the first step or after the last.
  Step operator[](int64_t index) const { return index >= 0 && index < count() ? steps_[index] : Step(); }
  Range units_of(Range some) const {
    return {tiles::cut(units, kMinUnits, blocks, some.first), tiles::cut(units, kMinUnits, blocks, some.last)};
  }

  /// Calls `body` for each phase up to `count()`, and for each part once the phase before is complete for its rows.
  void run(FunctionRef<void(int64_t phase, Range rows, Range blocks)> body) const {
    if (by_units_) {
      for (int64_t phase = 0; phase <= count(); ++phase)
        parallel_for(0, blocks, 1, [&](int64_t first, int64_t last) { body(phase, {0, batch}, {first, last}); });
      return;
    }
    parallel_for(0, row_pieces_, 1, [&](int64_t first, int64_t last) {
      const Range rows{tiles::cut(batch, kMinRows, row_pieces_, first), tiles::cut(batch, kMinRows, row_pieces_, last)};
      for (int64_t phase = 0; phase <= count(); ++phase) body(phase, rows, {0, blocks});
    });
  }

  const int64_t units, gate_units, batch;
  int64_t blocks;

 private:
  static constexpr int64_t kBlockUnits = 64, kMinUnits = 16, kMinRows = 4;
  static constexpr int64_t kCachedWeights = 1 << 16, kRowsThatRepayWeights = 24;

  std::vector<Step> steps_;
  bool by_units_;
  int64_t row_pieces_;
};

/// The right operand of every step's product: `depth` rows, and runs of a column for each unit.
template <class T>
class Weights {
 public:
  Weights(const Schedule& schedule, MatrixRef<const T> matrix, int64_t depth, int64_t runs)
      : schedule_(schedule), matrix_(matrix), depth_(depth), runs_(runs) {
    const int64_t lanes = tiles::for_this_processor<T>().panels.lanes, columns = runs * schedule.units;
    // A tile needs a vector of units, and is wasted on one row.
    if (schedule.units < lanes || (schedule.batch == 1 && depth >= 8 * lanes)) {
      plan_ = {gemm::Plan::kDots, true, depth};
      if (matrix.row_stride == 1) return;
      T* const copy = memory_.emplace(depth * columns).data();
      copy_block(copy, matrix.data, {{depth, 1, matrix.row_stride}, {columns, depth, matrix.column_stride}});
      matrix_ = {copy, 1, depth};
      return;
    }
    plan_ = {gemm::Plan::kTiles, false, tiles::even_piece(depth, 256)};
    memory_.emplace(depth * columns);
    parallel_for(0, schedule.blocks, divide_up(1 << 9, depth * runs), [&](int64_t first, int64_t last) {
      for_each_piece({first, last}, [&](int64_t column, int64_t width) {
        gemm::Product<T> piece{0, width, depth, {}, matrix.from(0, column), {}, {}, 1, 0};
        gemm::pack_ahead(plan_, piece, memory_->data() + column * depth);
      });
    });
  }

  /// `c = a * weights + addend`, in the columns of `blocks`. The addend may be null.
  void multiply(int64_t rows, MatrixRef<const T> a, MatrixRef<T> c, MatrixRef<const T> addend, Range blocks) const {
    const gemm::Product<T> whole{rows, runs_ * schedule_.units, depth_, a, matrix_, c, addend, 1, 1};
    for_each_piece(blocks, [&](int64_t column, int64_t width) {
      gemm::Product<T> piece = whole.part(0, rows, column, width);
      if (plan_.method == gemm::Plan::kDots) {
        for (int64_t row = 0; row < rows; row += kMaxDotRows)
          gemm::run(plan_, piece.part(row, std::min(kMaxDotRows, rows - row), 0, width).transposed());
      } else {
        piece.packed_b = memory_->data() + column * depth_;
        gemm::run(plan_, piece);
      }
    });
  }

 private:
  static constexpr int64_t kMaxDotRows = tiles::Dots<T>::kMaxColumns;

  void for_each_piece(Range blocks, FunctionRef<void(int64_t column, int64_t width)> body) const {
    for (int64_t block = blocks.first; block < blocks.last; ++block) {
      const Range units = schedule_.units_of({block, block + 1});
      for (int64_t run = 0; run < runs_; ++run) body(run * schedule_.units + units.first, units.size());
    }
  }

  const Schedule& schedule_;
  MatrixRef<const T> matrix_;
  const int64_t depth_, runs_;
  gemm::Plan plan_{};
  std::optional<Scratch<T>> memory_;
};

/// Null throughout if the view is absent.
template <class T>
MatrixRef<T> rows_of(const View& view) {
  return view ? MatrixRef<T>{view.as<T>(), view.size(1), 1} : MatrixRef<T>{nullptr, 0, 0};
}

template <class T>
void recur_as(const View& out, const View& output_state, const View& cell_state, const View& kept_trace,
              const View& projected, const View& bias, const Recurrence& layer) {
  const Schedule steps(layer);
  const int64_t units = steps.units, width = trace_runs(layer.cell) * units;
  const Weights<T> weights(steps, rows_of<const T>(layer.weight).transposed(), units, gate_count(layer.cell));
  // A trace that is not kept has room for two steps, which take turns.
  const Scratch<T> passing(kept_trace ? 0 : 2 * steps.batch * width);
  const auto trace_of = [&](int64_t index) {
    return MatrixRef<T>{kept_trace ? kept_trace.as<T>() + steps[index].first_row * width
                                   : passing.data() + index % 2 * steps.batch * width,
                        width, 1};
  };
  const MatrixRef<T> outs = rows_of<T>(out), outputs = rows_of<T>(output_state), cells = rows_of<T>(cell_state);
  const MatrixRef<const T> inputs = rows_of<const T>(projected);
  const auto forward = cell_loops(layer.cell, T()).forward;

  // A phase takes one step, and hands its outputs on to the next.
  steps.run([&](int64_t phase, Range rows, Range blocks) {
    const Schedule::Step step = steps[phase - 1], next = steps[phase];
    const Range running = rows.below(step.rows), own = steps.units_of(blocks);
    if (running.size() > 0) {
      const MatrixRef<T> trace = trace_of(phase - 1);
      weights.multiply(running.size(), {&trace(rows.first, 0), width, 1}, trace.from(rows.first, units),
                       {bias.as<T>(), 0, 1}, blocks);
      for (int64_t row = running.first; row < running.last; ++row)
        forward({own.size(), units, &inputs(step.first_row + row, own.first), &trace(row, own.first),
                 &outs(step.first_row + row, own.first), cells.from(row, own.first).data});
    }
    for (int64_t row = rows.first; row < rows.below(std::max(step.rows, next.rows)).last; ++row)
      std::copy_n(row < step.rows ? &outs(step.first_row + row, own.first) : &outputs(row, own.first), own.size(),
                  row < next.rows ? &trace_of(phase)(row, own.first) : &outputs(row, own.first));
  });
}

template <class T>
void recur_backward_as(const View& projected_grad, const View& hidden_grad, const View& output_grad,
                       const View& cell_grad, const View& grad, const View& trace, const Recurrence& layer) {
  const Schedule steps(layer);
  const Weights<T> weights(steps, rows_of<const T>(layer.weight), steps.gate_units, 1);
  const MatrixRef<const T> traces = rows_of<const T>(trace), grads = rows_of<const T>(grad);
  const MatrixRef<T> outputs = rows_of<T>(output_grad), cells = rows_of<T>(cell_grad);
  const MatrixRef<T> inputs = rows_of<T>(projected_grad), hidden = rows_of<T>(hidden_grad);
  const auto backward = cell_loops(layer.cell, T()).backward;

  // A phase takes the later step's gradient through the weights, and then goes through this step's cell.
  steps.run([&](int64_t phase, Range rows, Range blocks) {
    const Schedule::Step later = steps[steps.count() - phase], step = steps[steps.count() - 1 - phase];
    if (const int64_t count = rows.below(later.rows).size(); count > 0)
      weights.multiply(count, rows_of<const T>(hidden_grad).from(later.first_row + rows.first, 0),
                       outputs.from(rows.first, 0), rows_of<const T>(output_grad).from(rows.first, 0), blocks);
    const Range own = steps.units_of(blocks);
    for (int64_t row = rows.first; row < rows.below(step.rows).last; ++row) {
      const int64_t packed = step.first_row + row;
      backward({own.size(), steps.units, &traces(packed, own.first), grads.from(packed, own.first).data,
                &outputs(row, own.first), cells.from(row, own.first).data, &inputs(packed, own.first),
                &hidden(packed, own.first)});
    }
  });
}

void cpu_recur(const View& out, const View& output_state, const View& cell_state, const View& trace,
               const View& projected, const View& bias, const Recurrence& layer) {
  visit_real(out.dtype(), [&]<class T> { recur_as<T>(out, output_state, cell_state, trace, projected, bias, layer); });
}

void cpu_recur_backward(const View& projected_grad, const View& hidden_grad, const View& output_grad,
                        const View& cell_grad, const View& grad, const View& trace, const Recurrence& layer) {
  visit_real(trace.dtype(), [&]<class T> {
    recur_backward_as<T>(projected_grad, hidden_grad, output_grad, cell_grad, grad, trace, layer);
  });
}

}  // namespace

PULLBACK_KERNEL(recur, cpu_recur);
PULLBACK_KERNEL(recur_backward, cpu_recur_backward);

}  // namespace pullback::kernels
