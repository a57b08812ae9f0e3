// Times each row of the op table at its `sweep` shapes in float32, forward and backward. It uses libtorch's API alone,
// so tools/libtorch builds the same program against libtorch, and compare_sweeps.py compares the two.

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <exception>

#include "ops/table/row.h"

namespace {

using table::Row;
using table::Tensors;

Tensors inputs_of(const Row& row, bool requires_grad) {
  torch::manual_seed(1);
  Tensors inputs;
  for (const auto& shape : row.sweep_shapes)
    inputs.push_back(torch::empty(shape, torch::kFloat).uniform_(row.low, row.high).requires_grad_(requires_grad));
  return inputs;
}

void forward(benchmark::State& state, const Row& row) {
  const Tensors inputs = inputs_of(row, false);
  row.function(inputs);
  while (state.KeepRunning()) row.function(inputs);
}

void backward(benchmark::State& state, const Row& row) {
  const Tensors inputs = inputs_of(row, true), outputs{row.function(inputs)}, seeds{torch::rand_like(outputs[0])};
  const auto run = [&] {
    torch::autograd::grad(outputs, inputs, seeds, /*retain_graph=*/true, /*create_graph=*/false, /*allow_unused=*/true);
  };
  run();
  while (state.KeepRunning()) run();
}

void add(const Row& row, const char* direction, void (*time)(benchmark::State&, const Row&)) {
  const auto guarded = [&row, time](benchmark::State& state) {
    try {
      time(state, row);
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark((row.name + direction).c_str(), guarded)->Unit(benchmark::kMicrosecond)->UseRealTime();
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (const Row& row : table::all_rows()) {
    if (row.sweep_shapes.empty()) continue;
    add(row, ":forward", forward);
    if (row.differentiable) add(row, ":backward", backward);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
