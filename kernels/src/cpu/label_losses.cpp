#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/lines.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/launch.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

int64_t count_on_cpu(const View& labels, int64_t classes, std::optional<int64_t> ignored) {
  int64_t count = 0;
  for (const int64_t label : IntArrayRef(labels.as<int64_t>(), static_cast<size_t>(labels.numel()))) {
    if (label == ignored) continue;
    PULLBACK_CHECK(label >= 0 && label < classes, IndexError,
                   "the target {} is not one of the input's {} classes. Number the classes from 0{}.", label, classes,
                   ignored ? ", or pass that value as ignore_index" : "");
    ++count;
  }
  return count;
}

/// Calls `body(index, offset)` with where each label is, and where its score is; that is -1 for an ignored label.
/// `prepare(first, last)` comes first for each range of samples.
template <class Prepare, class Body>
void for_each_label(const View& scores, const View& labels, int64_t ignored, int64_t work, Prepare prepare, Body body) {
  const bool has_places = scores.dim() > 2;
  const int64_t places = has_places ? scores.size(2) : 1, place_stride = has_places ? scores.stride(2) : 0;
  const int64_t sample_stride = scores.stride(0), class_stride = scores.stride(1);
  for_each_piece(scores.size(0), places * work, [&](int64_t first, int64_t last) {
    prepare(first, last);
    for (int64_t sample = first, index = first * places; sample < last; ++sample)
      for (int64_t place = 0; place < places; ++place, ++index) {
        const int64_t label = labels.as<int64_t>()[index];
        body(index, label == ignored ? -1 : sample * sample_stride + label * class_stride + place * place_stride);
      }
  });
}

void pick_on_cpu(const View& out, const View& scores, const View& labels, int64_t ignored) {
  visit_among<float, double, Half, BFloat16>(scores.dtype(), [&]<class T> {
    for_each_label(
        scores, labels, ignored, 1, [](int64_t, int64_t) {},
        [&](int64_t index, int64_t offset) { out.as<T>()[index] = offset < 0 ? 0 : -scores.as<T>()[offset]; });
  });
}

void place_on_cpu(const View& scores, const View& grad, const View& labels, int64_t ignored, double divisor) {
  if (scores.numel() == 0) return;
  const int64_t step = grad.numel() > 1, sample_size = scores.numel() / scores.size(0);
  visit_among<float, double, Half, BFloat16>(scores.dtype(), [&]<class T> {
    T* out = scores.as<T>();
    for_each_label(
        scores, labels, ignored, scores.size(1),
        [&](int64_t first, int64_t last) {
          std::memset(out + first * sample_size, 0, (last - first) * sample_size * sizeof(T));
        },
        [&](int64_t index, int64_t offset) {
          if (offset >= 0) out[offset] = -grad.as<T>()[index * step] / divisor;
        });
  });
}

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

int64_t count_labels(const View& labels, int64_t classes, std::optional<int64_t> ignored) {
  PULLBACK_RETURN_ON_CUDA(labels, count_labels, labels, classes, ignored);
  return launch_and_wait(labels.device(), count_on_cpu, labels, classes, ignored);
}

void pick_labels(const View& out, const View& scores, const View& labels, int64_t ignored) {
  PULLBACK_RETURN_ON_CUDA(out, pick_labels, out, scores, labels, ignored);
  launch(out.device(), pick_on_cpu, out, scores, labels, ignored);
}

void place_at_labels(const View& scores, const View& grad, const View& labels, int64_t ignored, double divisor) {
  PULLBACK_RETURN_ON_CUDA(scores, place_at_labels, scores, grad, labels, ignored, divisor);
  launch(scores.device(), place_on_cpu, scores, grad, labels, ignored, divisor);
}

void ctc(const View& losses, const View& slopes, const View& log_probs, const View& labels, const View& lengths,
         int64_t blank) {
  PULLBACK_RETURN_ON_CUDA(losses, ctc, losses, slopes, log_probs, labels, lengths, blank);
  launch(losses.device(), ctc_on_cpu, losses, slopes, log_probs, labels, lengths, blank);
}

}  // namespace pullback::kernels
