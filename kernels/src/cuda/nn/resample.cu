// All axes in one pass. A thread takes each output, or a team does where the windows are wide.

#include <cmath>
#include <vector>

#include "cuda/common/floats.h"
#include "cuda/common/teams.h"
#include "pullback/kernels/internal/resample.h"

namespace pullback::kernels::gpu {
namespace {

using Run = AxisMap::Run;

constexpr size_t kAxes = 3;

/// The maps share one table. An axis has an entry for each output, which names that output's runs further on.
struct Resampling {
  struct Axis {
    int64_t inputs, first_entry;
    Divisor outputs;
  };

  const Run* table;
  Axis depth, height, width;
  Divisor channels;
};

Resampling::Axis append(std::vector<Run>& table, const AxisMap& map) {
  const auto first = static_cast<int64_t>(table.size());
  table.resize(first + map.outputs());
  for (int64_t output = 0; output < map.outputs(); ++output) {
    const ArrayRef<Run> runs = map.runs(output);
    table[first + output] = {static_cast<int64_t>(table.size()), static_cast<int64_t>(runs.size()), 0};
    table.insert(table.end(), runs.begin(), runs.end());
  }
  return {map.inputs(), first, map.outputs()};
}

/// The weighted sum of `term(input)` over every `step`th input of each of an entry's runs, from the `first`.
template <class T, class Term>
__device__ __forceinline__ T weighted_sum(const Run* table, const Run& entry, int first, int step, Term term) {
  T total = 0;
#pragma unroll 1
  for (const Run *run = table + entry.first, *const end = run + entry.count; run < end; ++run) {
    T sum = 0;
#pragma unroll 1
    for (int64_t i = first; i < run->count; i += step) sum += term(run->first + i);
    total = std::fma(sum, static_cast<T>(run->weight), total);
  }
  return total;
}

template <class S>
__global__ void __launch_bounds__(kBlock, kRoomyBlocks)
    resample_outputs(Floats<S> out, Floats<S> in, const __grid_constant__ Resampling maps, Teams teams) {
  using T = Real<S>;
  const bool has_output = teams.line() < teams.lines();
  T total = 0;
  if (has_output) {
    int64_t plane = teams.line();
    const int64_t channel = maps.channels.take(plane);
    const auto entry_of = [&](const Resampling::Axis& axis) {
      return maps.table[axis.first_entry + axis.outputs.take(plane)];
    };
    const Run wide = entry_of(maps.width), high = entry_of(maps.height), deep = entry_of(maps.depth);
    total = weighted_sum<T>(maps.table, deep, 0, 1, [&](int64_t z) {
      return weighted_sum<T>(maps.table, high, 0, 1, [&](int64_t y) {
        const int64_t row = ((plane * maps.depth.inputs + z) * maps.height.inputs + y) * maps.width.inputs;
        return weighted_sum<T>(maps.table, wide, teams.member(), teams.size(),
                               [&](int64_t x) { return in[(row + x) * maps.channels.value() + channel]; });
      });
    });
  }
  total = teams.sum(total);
  if (has_output && teams.member() == 0) out.set(teams.line(), total);
}

}  // namespace

void resample(const View& out, const View& in, const AxisMaps& maps, bool channels_last) {
  if (out.numel() == 0) return;
  const Device device = out.device();
  if (in.numel() == 0) return set_bytes(device, out.data, 0, out.numel() * width_of(out));

  AxisMap absent(1, 1);
  absent.add(0, 1), absent.end_output();
  const auto map_of = [&](size_t axis) -> const AxisMap& {
    return axis + maps->size() < kAxes ? absent : maps->at(axis + maps->size() - kAxes);
  };
  std::vector<Run> table;
  Resampling resampling{nullptr, append(table, map_of(0)), append(table, map_of(1)), append(table, map_of(2)),
                        channels_last ? in.size(1) : 1};
  const ConstantTable memory(device, table.data(), table.size() * sizeof(Run));
  resampling.table = memory.as<Run>();

  constexpr int64_t kWideWindow = 16;
  const int64_t window = map_of(2).taps() / map_of(2).outputs();
  const Teams teams(out.numel(), window >= kWideWindow ? window : 1, resampling.channels.value());
  visit_stored(out.dtype(),
               [&]<class S> { launch_grid(device, resample_outputs<S>, teams.grid(), out, in, resampling, teams); });
}
PULLBACK_CUDA_KERNEL(resample);

}  // namespace pullback::kernels::gpu
