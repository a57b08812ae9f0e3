// Connectionist temporal classification, by the forward-backward algorithm on float64 logarithms.

#include <algorithm>
#include <cmath>
#include <limits>

#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double log_sum(double a, double b, double c) {
  const double peak = std::max({a, b, c});
  if (peak == kImpossible) return a + b + c;
  return peak + std::log(std::exp(a - peak) + std::exp(b - peak) + std::exp(c - peak));
}

/// One sequence. Its states are its labels, with a blank before, between and after them.
template <class T>
double ctc_sequence(T* slopes, const T* log_probs, int64_t step_stride, int64_t steps, const int64_t* labels,
                    int64_t count, int64_t blank) {
  const int64_t states = 2 * count + 1;
  const auto symbol = [&](int64_t state) { return state % 2 ? labels[state / 2] : blank; };
  const auto may_skip_to = [&](int64_t state) {
    return state >= 2 && state < states && symbol(state) != symbol(state - 2);
  };

  // Row `t` holds the log-probability of each state after `t` steps.
  const Scratch<double> reached((steps + 1) * states);
  std::fill_n(reached.data(), states, kImpossible);
  reached[0] = 0;
  for (int64_t t = 0; t < steps; ++t) {
    const double* before = &reached[t * states];
    for (int64_t s = 0; s < states; ++s)
      reached[(t + 1) * states + s] =
          log_probs[t * step_stride + symbol(s)] +
          log_sum(before[s], s > 0 ? before[s - 1] : kImpossible, may_skip_to(s) ? before[s - 2] : kImpossible);
  }
  const double* end = &reached[steps * states];
  const double likelihood = log_sum(end[states - 1], count > 0 ? end[states - 2] : kImpossible, kImpossible);
  if (!slopes || likelihood == kImpossible) return -likelihood;

  // The log-probability of finishing from each state.
  const Scratch<double> remaining(states + 2);
  for (int64_t s = 0; s < states + 2; ++s) remaining[s] = s == states - 1 || s == states - 2 ? 0 : kImpossible;
  for (int64_t t = steps - 1; t >= 0; --t) {
    for (int64_t s = 0; s < states; ++s) {
      const int64_t at = t * step_stride + symbol(s);
      slopes[at] -= std::exp(reached[(t + 1) * states + s] + remaining[s] - likelihood);
      remaining[s] += log_probs[at];
    }
    for (int64_t s = 0; s < states; ++s)
      remaining[s] = log_sum(remaining[s], remaining[s + 1], may_skip_to(s + 2) ? remaining[s + 2] : kImpossible);
  }
  return -likelihood;
}

void ctc_on_cpu(const View& losses, const View& slopes, const View& log_probs, const View& labels, const View& lengths,
                int64_t blank) {
  const int64_t batch = log_probs.size(1), classes = log_probs.size(2);
  const int64_t* length = lengths.as<int64_t>();
  visit_real(log_probs.dtype(), [&]<class T> {
    if (slopes) std::fill_n(slopes.as<T>(), slopes.numel(), 0);
    parallel_for(0, batch, 1, [&](int64_t first, int64_t last) {
      for (int64_t n = first; n < last; ++n)
        losses.as<T>()[n] = ctc_sequence(slopes ? slopes.as<T>() + n * classes : nullptr,
                                         log_probs.as<T>() + n * classes, batch * classes, length[n],
                                         labels.as<int64_t>() + n * labels.size(1), length[batch + n], blank);
    });
  });
}

}  // namespace

PULLBACK_KERNEL(ctc, ctc_on_cpu);

}  // namespace pullback::kernels
