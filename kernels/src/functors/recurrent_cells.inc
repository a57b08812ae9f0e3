// A recurrent cell's arithmetic, for a back end to include in its own namespace after the activation functors. `at`
// loads and stores the values `V` of some units, in any run of a row.

// The runs of a trace. Gates come in the order of the weights' rows.
constexpr int kBefore = 0, kActivation = 1;
namespace gru {
enum Run { kReset = 1, kUpdate, kFromState, kCandidate };
}
namespace lstm {
enum Run { kEnter = 1, kForget, kCandidate, kEmit, kCellBefore, kSquashedCell };
}

/// The runs from 1 to this are activations of a plain sum of the input's and the state's shares.
template <Cell kCell>
constexpr int kPlainSums = kCell == Cell::Gru ? 2 : gate_count(kCell);

template <Cell kCell, class V, class T, class At>
PULLBACK_SIMD void activate_sum(const CellStep<T>& step, const At& at, int run) {
  const bool is_gate = kCell == Cell::Gru || (kCell == Cell::Lstm && run != lstm::kCandidate);
  const V sum = at.load(step.projected, run - 1) + at.load(step.trace, run);
  at.store(kCell == Cell::Relu ? Relu::of(sum) : is_gate ? Sigmoid::of(sum) : Tanh::of(sum), step.trace, run);
}

/// Follows `activate_sum` of every plain sum.
template <Cell kCell, class V, class T, class At>
PULLBACK_SIMD void finish_cell(const CellStep<T>& step, const At& at) {
  T* const trace = step.trace;
  if constexpr (kCell == Cell::Lstm) {
    using namespace lstm;
    const V before = at.load(step.cell_state);
    const V cell = mul_add(at.load(trace, kEnter), at.load(trace, kCandidate), at.load(trace, kForget) * before);
    const V squashed = Tanh::of(cell);
    at.store(before, trace, kCellBefore);
    at.store(squashed, trace, kSquashedCell);
    at.store(cell, step.cell_state);
    at.store(at.load(trace, kEmit) * squashed, step.out);
  } else if constexpr (kCell == Cell::Gru) {
    using namespace gru;
    const V candidate =
        Tanh::of(mul_add(at.load(trace, kReset), at.load(trace, kFromState), at.load(step.projected, 2)));
    at.store(candidate, trace, kCandidate);
    at.store(mul_add(at.load(trace, kUpdate), at.load(trace, kBefore) - candidate, candidate), step.out);
  } else {
    at.store(at.load(trace, kActivation), step.out);
  }
}

template <Cell kCell, class V, class T, class At>
PULLBACK_SIMD void differentiate_cell(const CellStepBackward<T>& step, const At& at) {
  const T* const trace = step.trace;
  T* const gates = step.projected_grad;
  const V later = at.load(step.output_grad), grad = step.grad ? later + at.load(step.grad) : later;
  V kept = 0;
  if constexpr (kCell == Cell::Lstm) {
    using namespace lstm;
    const V enter = at.load(trace, kEnter), forget = at.load(trace, kForget), emit = at.load(trace, kEmit);
    const V candidate = at.load(trace, kCandidate), squashed = at.load(trace, kSquashedCell);
    const V cell_grad = at.load(step.cell_grad) + TanhBackward::of(grad * emit, squashed);
    at.store(SigmoidBackward::of(cell_grad * candidate, enter), gates, 0);
    at.store(SigmoidBackward::of(cell_grad * at.load(trace, kCellBefore), forget), gates, 1);
    at.store(TanhBackward::of(cell_grad * enter, candidate), gates, 2);
    at.store(SigmoidBackward::of(grad * squashed, emit), gates, 3);
    at.store(cell_grad * forget, step.cell_grad);
  } else if constexpr (kCell == Cell::Gru) {
    using namespace gru;
    const V reset = at.load(trace, kReset), update = at.load(trace, kUpdate);
    const V candidate = at.load(trace, kCandidate), inner = TanhBackward::of(grad * (1 - update), candidate);
    const V of_reset = SigmoidBackward::of(inner * at.load(trace, kFromState), reset);
    const V of_update = SigmoidBackward::of(grad * (at.load(trace, kBefore) - candidate), update);
    at.store(of_reset, gates, 0), at.store(of_reset, step.hidden_grad, 0);
    at.store(of_update, gates, 1), at.store(of_update, step.hidden_grad, 1);
    at.store(inner, gates, 2), at.store(inner * reset, step.hidden_grad, 2);
    kept = grad * update;
  } else {
    const V output = at.load(trace, kActivation);
    at.store(kCell == Cell::Tanh ? TanhBackward::of(grad, output) : ThresholdBackward::of(grad, output, V(0)), gates);
  }
  at.store(kept, step.output_grad);
}
