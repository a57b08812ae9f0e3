// Connectionist temporal classification. A block takes each sequence, and its threads share the states: the labels,
// with a blank before, between and after them.

#include <cmath>

#include "cuda/common/elements.h"
#include "cuda/common/teams.h"
#include "pullback/kernels/internal/losses.h"

namespace pullback::kernels::gpu {
namespace {

constexpr double kImpossible = kLowest<double>;

__device__ double log_sum(double a, double b, double c) {
  const double peak = std::max(std::max(a, b), c);
  if (peak == kImpossible) return a + b + c;
  return peak + std::log(std::exp(a - peak) + std::exp(b - peak) + std::exp(c - peak));
}

struct Sequences {
  Elements losses, slopes, log_probs;
  const int64_t *labels, *lengths;
  int64_t batch, classes, most_labels, blank;
  double* memory;
  int64_t memory_each;
};

__global__ void __launch_bounds__(kBlock, kRoomyBlocks) align_sequences(Sequences all) {
  const int64_t n = blockIdx.x, steps = all.lengths[n], states = 2 * all.lengths[all.batch + n] + 1;
  const auto symbol = [&](int64_t s) { return s % 2 ? all.labels[n * all.most_labels + s / 2] : all.blank; };
  const auto may_skip_to = [&](int64_t s) { return s >= 2 && s < states && symbol(s) != symbol(s - 2); };
  const auto place = [&](int64_t t, int64_t s) { return (t * all.batch + n) * all.classes + symbol(s); };
  const auto for_each_state = [&](auto body) {
#pragma unroll 1
    for (int64_t s = threadIdx.x; s < states; s += blockDim.x) body(s);
    __syncthreads();
  };

  // Row `t` holds the log-probability of each state after `t` steps.
  double* const reached = all.memory + n * all.memory_each;
  for_each_state([&](int64_t s) { reached[s] = s == 0 ? 0 : kImpossible; });
  for (int64_t t = 0; t < steps; ++t) {
    const double* before = reached + t * states;
    for_each_state([&](int64_t s) {
      reached[(t + 1) * states + s] =
          all.log_probs.get<double>(place(t, s)) +
          log_sum(before[s], s > 0 ? before[s - 1] : kImpossible, may_skip_to(s) ? before[s - 2] : kImpossible);
    });
  }
  double* const end = reached + (steps + 1) * states;
  const double likelihood = log_sum(end[-1], states > 1 ? end[-2] : kImpossible, kImpossible);
  if (threadIdx.x == 0) all.losses.set(n, -likelihood);
  if (!all.slopes.data || likelihood == kImpossible) return;

  // Two rows take turns to hold the log-probability of finishing from each state. Meanwhile `reached` turns into the
  // probability of passing through each state.
  const auto remaining = [&](int64_t t) { return end + t % 2 * states; };
  for_each_state([&](int64_t s) { remaining(steps)[s] = s >= states - 2 ? 0 : kImpossible; });
  for (int64_t t = steps - 1; t >= 0; --t) {
    const double* after = remaining(t + 1);
    const auto through = [&](int64_t s) { return after[s] + all.log_probs.get<double>(place(t, s)); };
    for_each_state([&](int64_t s) {
      double& own = reached[(t + 1) * states + s];
      own = std::exp(own + after[s] - likelihood);
      remaining(t)[s] = log_sum(through(s), s + 1 < states ? through(s + 1) : kImpossible,
                                may_skip_to(s + 2) ? through(s + 2) : kImpossible);
    });
  }
  // States share symbols, so one thread adds up each step's.
  for (int64_t t = threadIdx.x; t < steps; t += blockDim.x)
#pragma unroll 1
    for (int64_t s = 0; s < states; ++s)
      all.slopes.set(place(t, s), all.slopes.get<double>(place(t, s)) - reached[(t + 1) * states + s]);
}

}  // namespace

void ctc(const View& losses, const View& slopes, const View& log_probs, const View& labels, const View& lengths,
         int64_t blank) {
  const Device device = losses.device();
  const int64_t batch = log_probs.size(1), most_states = 2 * labels.size(1) + 1;
  if (slopes && slopes.numel() > 0) set_bytes(device, slopes.data, 0, slopes.numel() * width_of(slopes));
  const int64_t each = (log_probs.size(0) + 3) * most_states;
  const DeviceMemory memory(device, batch * each * sizeof(double));
  const auto threads = static_cast<int>(std::min<int64_t>(divide_up(most_states, kWarp) * kWarp, kBlock));
  launch_grid(device, align_sequences, exact_grid(batch, threads),
              Sequences{losses, slopes, log_probs, labels.as<int64_t>(), lengths.as<int64_t>(), batch,
                        log_probs.size(2), labels.size(1), blank, memory.as<double>(), each});
}
PULLBACK_CUDA_KERNEL(ctc);

}  // namespace pullback::kernels::gpu
