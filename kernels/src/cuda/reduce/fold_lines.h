#pragma once

// Folds each of many lines to one value, in an order that the shape alone decides. A job says what that means:
//
//   using Total = ...;
//   Total identity();
//   Line line(int64_t number);                         what the two below need to know of a line
//   Raw fetch(Line, int64_t position);                 only loads, so that several are under way at once
//   Total absorb(Total, Line, Raw, int64_t position);
//   Total merge(Total, Total);
//   void finish(int64_t number, Total);

#include <cstdint>

#include "cuda/common/teams.h"

namespace pullback::kernels::gpu {

/// Long lines are cut into chunks when there are too few of them to occupy a GPU.
struct Chunks {
  int count;
  int64_t length, line_length;
};

template <class Job>
__global__ void __launch_bounds__(kBlock)
    fold_chunks(const __grid_constant__ Job job, Teams teams, Chunks chunks, typename Job::Total* partials) {
  constexpr int kAtOnce = 4;
  const int64_t number = teams.line(blockIdx.x / chunks.count), chunk = blockIdx.x % chunks.count;
  const int step = teams.size();
  typename Job::Total total = job.identity();
  if (number < teams.lines()) {
    const auto line = job.line(number);
    const int64_t end = std::min((chunk + 1) * chunks.length, chunks.line_length);
#pragma unroll 1
    for (int64_t i = chunk * chunks.length + teams.member(); i < end; i += kAtOnce * step) {
      decltype(job.fetch(line, i)) raws[kAtOnce] = {};
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k)
        if (i + k * step < end) raws[k] = job.fetch(line, i + k * step);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k)
        if (i + k * step < end) total = job.absorb(total, line, raws[k], i + k * step);
    }
  }
  total = teams.combine(total, [&](auto a, auto b) { return job.merge(a, b); });
  if (number >= teams.lines() || teams.member() > 0) return;
  if (partials)
    partials[number * chunks.count + chunk] = total;
  else
    job.finish(number, total);
}

template <class Job>
__global__ void __launch_bounds__(kBlock)
    merge_chunks(const __grid_constant__ Job job, Teams teams, int chunks, const typename Job::Total* partials) {
  const int64_t number = teams.line();
  typename Job::Total total = job.identity();
#pragma unroll 1
  for (int chunk = teams.member(); chunk < chunks && number < teams.lines(); chunk += teams.size())
    total = job.merge(total, partials[number * chunks + chunk]);
  total = teams.combine(total, [&](auto a, auto b) { return job.merge(a, b); });
  if (number < teams.lines() && teams.member() == 0) job.finish(number, total);
}

/// `neighbours` is as for `Teams`.
template <class Job>
void fold_lines(Device device, const Job& job, int64_t lines, int64_t length, int64_t neighbours = 1) {
  using Total = typename Job::Total;
  if (lines == 0) return;
  const Teams teams(lines, length, neighbours);
  constexpr int64_t kShareWorthALaunch = 64, kShortestShare = 16;
  const int64_t share = length / teams.size();
  const int64_t wanted = std::min(share / kShortestShare, divide_up(kEnoughThreads, lines * teams.size()));
  if (share < kShareWorthALaunch || wanted == 1)
    return launch_grid(device, fold_chunks<Job>, teams.grid(), job, teams, Chunks{1, length, length},
                       static_cast<Total*>(nullptr));

  const int64_t chunk_length = divide_up(length, wanted * teams.size()) * teams.size();
  const Chunks chunks{static_cast<int>(divide_up(length, chunk_length)), chunk_length, length};
  const DeviceMemory partials(device, lines * chunks.count * sizeof(Total));
  launch_grid(device, fold_chunks<Job>, teams.grid(chunks.count), job, teams, chunks, partials.as<Total>());
  const Teams mergers(lines, chunks.count, 1);
  launch_grid(device, merge_chunks<Job>, mergers.grid(), job, mergers, chunks.count, partials.as<const Total>());
}

/// The part of a job whose totals are sums.
template <class T>
struct Summing {
  using Total = T;

  __device__ Total identity() const { return {}; }
  __device__ Total merge(Total a, Total b) const { return a + b; }
};

}  // namespace pullback::kernels::gpu
