// A whole sweep as one node. Each weight's gradient is then one product over all steps.
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/products.h"
#include "pullback/ops/shapes.h"
#include "recurrent/sweeps.h"

namespace pullback::recurrence {
namespace {

// The inputs are saved in this order too, and then the trace.
enum Input : size_t { kRows, kInputWeight, kHiddenWeight, kInputBias, kHiddenBias, kOutputState, kCellState, kInputs };
enum Output : size_t { kOutputs, kLastOutput, kLastCell };

Tensor dense_copy(const Tensor& tensor) { return tensor.defined() ? tensor.clone(MemoryFormat::Contiguous) : Tensor(); }

/// Differentiates the sweep of separate ops, for gradients that can be differentiated in turn.
void composite_backward(const JointBackward& backward, const kernels::Recurrence& layer) {
  // One input may descend from another, and aliases keep that path out of these gradients.
  autograd::variable_list in(kInputs), wanted, outputs, seeds;
  for (size_t i = 0; i < kInputs; ++i) {
    if (backward.saved(i).defined()) in[i] = alias(backward.saved(i));
    if (backward.wants(i)) wanted.push_back(in[i]);
  }
  const auto [rows, last] =
      composite_sweep(layer.cell, {in[kInputWeight], in[kHiddenWeight], in[kInputBias], in[kHiddenBias], {}}, in[kRows],
                      layer.batch_sizes, {in[kOutputState], in[kCellState]}, layer.backwards);
  const Tensor results[] = {rows, last.output, last.cell};
  for (size_t i = 0; i < backward.num_outputs(); ++i)
    if (const auto seed = backward.grad(i)) outputs.push_back(results[i]), seeds.push_back(*seed);
  const autograd::variable_list grads = autograd::grad(outputs, wanted, seeds, true, /*create_graph=*/true);
  for (size_t i = 0, next = 0; i < kInputs; ++i)
    if (backward.wants(i)) backward.set(i, grads[next++]);
}

void fused_backward(const JointBackward& backward, kernels::Recurrence layer) {
  const Tensor &trace = backward.saved(kInputs), weight = backward.saved(kHiddenWeight).contiguous();
  const Tensor from_input = trace.new_empty({trace.size(0), weight.size(0)});
  const Tensor from_state = layer.cell == Kind::Gru ? trace.new_empty(from_input.sizes()) : from_input;
  const Tensor output_grad = dense_copy(backward.grad_or_zeros(kLastOutput));
  const Tensor cell_grad = layer.cell == Kind::Lstm ? dense_copy(backward.grad_or_zeros(kLastCell)) : Tensor();
  const Tensor grad = backward.grad(kOutputs) ? backward.grad(kOutputs)->contiguous() : Tensor();
  layer.weight = raw(weight);
  kernels::recur_backward(raw(from_input), raw(from_state), raw(output_grad), raw(cell_grad), raw(grad),
                          raw(trace.contiguous()), layer);

  const auto set = [&](Input input, FunctionRef<Tensor()> gradient) {
    if (backward.wants(input)) backward.set(input, gradient());
  };
  Tensor input_sums;
  set(kRows, [&] { return from_input.mm(backward.saved(kInputWeight)); });
  set(kInputWeight, [&] { return from_input.t().mm(backward.saved(kRows)); });
  set(kHiddenWeight, [&] { return from_state.t().mm(trace.narrow(1, 0, weight.size(1))); });
  set(kInputBias, [&] { return input_sums = from_input.sum(0); });
  set(kHiddenBias, [&] { return input_sums.defined() && layer.cell != Kind::Gru ? input_sums : from_state.sum(0); });
  set(kOutputState, [&] { return Tensor(output_grad); });
  set(kCellState, [&] { return Tensor(cell_grad); });
}

}  // namespace

bool fuses(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes, const State& initial) {
  // Fewer steps do not repay packing the weights.
  constexpr size_t kMinSteps = 4;
  const ScalarType dtype = rows.scalar_type();
  if (batch_sizes.size() < kMinSteps || batch_sizes.back() == 0 || weights.projection.defined() ||
      (dtype != kFloat && dtype != kDouble) || AutocastGuard::is_enabled())
    return false;
  // The separate ops say what is wrong with a parameter that was given another shape, dtype or device.
  const int64_t units = initial.output.size(1), gate_units = gate_count(kind) * units;
  const auto is = [&](const Tensor& tensor, IntArrayRef sizes) {
    return !tensor.defined() ||
           (tensor.sizes() == sizes && tensor.scalar_type() == dtype && tensor.device() == rows.device());
  };
  return is(weights.input, {gate_units, rows.size(1)}) && is(weights.hidden, {gate_units, units}) &&
         is(weights.input_bias, gate_units) && is(weights.hidden_bias, gate_units) &&
         weights.input_bias.defined() == weights.hidden_bias.defined() && is(initial.output, {batch_sizes[0], units}) &&
         is(initial.cell, {batch_sizes[0], units});
}

std::pair<Tensor, State> fused_sweep(Kind kind, const Weights& weights, const Tensor& rows, IntArrayRef batch_sizes,
                                     const State& initial, bool backwards) {
  std::vector<Tensor> inputs{rows,           weights.input, weights.hidden, weights.input_bias, weights.hidden_bias,
                             initial.output, initial.cell};
  const bool is_recorded = records(inputs);
  const int64_t units = initial.output.size(1);
  kernels::Recurrence layer{kind, backwards, batch_sizes.vec(), {}};
  Tensor out, trace;
  State last;
  {
    const NoGradGuard no_grad;
    const Tensor projected = project_input(kind, weights, rows).contiguous(), weight = weights.hidden.contiguous();
    const Tensor bias = kind == Kind::Gru ? dense_copy(weights.hidden_bias) : Tensor();
    out = rows.new_empty({rows.size(0), units}), last = initial.map(dense_copy);
    if (is_recorded) trace = rows.new_empty({rows.size(0), trace_runs(kind) * units});
    layer.weight = raw(weight);
    kernels::recur(raw(out), raw(last.output), raw(last.cell), raw(trace), raw(projected), raw(bias), layer);
    layer.weight = {};
  }
  if (!is_recorded) return {out, last};

  const Tensor outputs[] = {out, last.output, last.cell};
  inputs.push_back(trace);
  const char* const node = kind == Kind::Lstm ? "LstmBackward0" : kind == Kind::Gru ? "GruBackward0" : "RnnBackward0";
  record_joint(node, {outputs, last.cell.defined() ? 3U : 2U}, {inputs.data(), kInputs}, inputs,
               [layer = std::move(layer)](const JointBackward& backward) {
                 const AutocastGuard full_precision(kBFloat16, false);
                 GradMode::is_enabled() ? composite_backward(backward, layer) : fused_backward(backward, layer);
               });
  return {out, last};
}

}  // namespace pullback::recurrence
