#include "pullback/kernels/internal/scan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "cpu/reduce/lines.h"
#include "cpu/reduce/reduce_loops.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"

namespace pullback::kernels {
namespace {

/// Calls `step(state, offset, position)` for each element of each line in turn, then `finish(state, line)`.
template <class State, class Step, class Finish>
void walk(const Lines& lines, bool reverse, State initial, Step step, Finish finish) {
  lines.for_each_bundle([&](const Bundle& bundle) {
    // Copies, which no store through an output pointer can be thought to change.
    const auto [line, offset, count, length, stride] = bundle;
    const Step advance = step;
    const int64_t start = reverse ? length - 1 : 0, end = reverse ? -1 : length, direction = reverse ? -1 : 1;
    if (stride == 1) {
      for (int64_t j = 0; j < count; ++j) {
        State state = initial;
        for (int64_t i = start; i != end; i += direction) advance(state, offset + j * length + i, i);
        finish(state, line + j);
      }
      return;
    }
    State states[Bundle::kMaxColumns];
    std::fill_n(states, count, initial);
    for (int64_t i = start; i != end; i += direction)
      for (int64_t j = 0; j < count; ++j) advance(states[j], offset + i * stride + j, i);
    for (int64_t j = 0; j < count; ++j) finish(states[j], line + j);
  });
}

template <class State, class Step>
void walk(const Lines& lines, bool reverse, State initial, Step step) {
  walk(lines, reverse, initial, step, [](const State&, int64_t) {});
}

/// A sum of exponentials as `exp(peak) * scaled`.
struct ExpSum {
  double peak = -std::numeric_limits<double>::infinity(), scaled = 0;

  double add(double x) {
    if (x == peak)
      scaled += 1;
    else if (x < peak)
      scaled += std::exp(x - peak);
    else
      scaled = scaled * std::exp(peak - x) + 1, peak = x;
    return peak + std::log(scaled);
  }
};

void scan_on_cpu(Scan scan, const View& out, const View& in, const View& factors, int64_t dim) {
  if (in.numel() == 0) return;
  const Lines lines(in, dim);
  const bool reverse = scan == Scan::ReverseSum;
  visit_among<float, double, int64_t>(in.dtype(), [&]<class T> {
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const T *x = in.as<T>(), *links = factors.as<T>();
    T* y = out.as<T>();
    if (scan == Scan::Product)
      return walk(lines, false, Total{1}, [=](Total& total, int64_t at, int64_t) { y[at] = total *= x[at]; });
    if constexpr (std::is_floating_point_v<T>) {
      if (scan == Scan::LogSumExp)
        return walk(lines, false, ExpSum{}, [=](ExpSum& total, int64_t at, int64_t) { y[at] = total.add(x[at]); });
      if (factors)
        return walk(lines, reverse, 0.0, [=](double& total, int64_t at, int64_t position) {
          if (!reverse && position > 0) total *= links[at];
          y[at] = total += x[at];
          if (reverse) total *= links[at];
        });
    }
    walk(lines, reverse, Total{0}, [=](Total& total, int64_t at, int64_t) { y[at] = total += x[at]; });
  });
}

constexpr int64_t kStretch = 64;

/// Where the stretch of a row starts that holds its first extreme, or first NaN, among its whole stretches.
template <class T>
int64_t best_stretch(const ReduceLoops<T>& loops, const T* row, int64_t length) {
  constexpr int64_t kAtOnce = 64;
  T best = loops.identity, extremes[kAtOnce];
  int64_t found = 0;
  for (int64_t start = 0; start + kStretch <= length; start += kAtOnce * kStretch) {
    const int64_t count = std::min(kAtOnce, (length - start) / kStretch);
    std::fill_n(extremes, count, best);
    loops.across(extremes, {row + start, count, kStretch, kStretch, nullptr});
    for (int64_t i = 0; i < count; ++i) {
      if (std::isnan(extremes[i])) return start + i * kStretch;
      if (loops.identity < 0 ? extremes[i] > best : extremes[i] < best)
        best = extremes[i], found = start + i * kStretch;
    }
  }
  return found;
}

template <class T>
ReduceLoops<T> extreme_loops(ReduceOp fold) {
  if constexpr (std::is_same_v<T, float>)
    return float_extreme_loops(fold);
  else
    return real_loops(fold, kDouble);
}

template <class T, bool kLargest>
void locate(const Lines& lines, T* values, int64_t* positions, const T* x, bool running) {
  struct Best {
    T value;
    int64_t position;
  };
  using Limits = std::numeric_limits<T>;
  constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  constexpr Best kWorst{kLargest ? kLowest : kHighest, 0};
  const auto at_least_as_good = [](T a, T b) { return kLargest ? a >= b : a <= b; };
  if (running)
    return walk(lines, false, kWorst, [=](Best& best, int64_t at, int64_t position) {
      if (!at_least_as_good(best.value, x[at]) || best.value == x[at]) [[unlikely]]
        if (!std::isnan(best.value) || std::isnan(x[at])) best = {x[at], position};
      values[at] = best.value, positions[at] = best.position;
    });
  const auto step = [=](Best& best, int64_t at, int64_t position) {
    if (!at_least_as_good(best.value, x[at]) && !std::isnan(best.value)) [[unlikely]]
      best = {x[at], position};
  };
  const auto finish = [=](const Best& best, int64_t line) {
    values[line] = best.value, positions[line] = best.position;
  };
  if constexpr (std::is_floating_point_v<T>) {
    // Vectors narrow a long row down to one stretch and the remainder.
    if (const int64_t length = lines.length; lines.inner == 1 && length >= 3 * kStretch) {
      const ReduceLoops<T> loops = extreme_loops<T>(kLargest ? ReduceOp::Max : ReduceOp::Min);
      return for_each_piece(lines.outer, length / 4, [&](int64_t first, int64_t last) {
        for (int64_t line = first; line < last; ++line) {
          const int64_t offset = line * length, start = best_stretch(loops, x + offset, length);
          Best best = kWorst;
          for (int64_t i = start; i < start + kStretch; ++i) step(best, offset + i, i);
          for (int64_t i = length - length % kStretch; i < length; ++i) step(best, offset + i, i);
          finish(best, line);
        }
      });
    }
  }
  walk(lines, false, kWorst, step, finish);
}

void locate_on_cpu(ReduceOp fold, const View& values, const View& positions, const View& in, int64_t dim,
                   bool running) {
  if (in.numel() == 0) return;
  visit_among<float, double, int64_t, uint8_t>(in.dtype(), [&]<class T> {
    const auto kernel = fold == ReduceOp::Max ? locate<T, true> : locate<T, false>;
    kernel(Lines(in, dim), values.as<T>(), positions.as<int64_t>(), in.as<T>(), running);
  });
}

}  // namespace

PULLBACK_KERNEL(scan, scan_on_cpu);
PULLBACK_KERNEL(locate_extremes, locate_on_cpu);

}  // namespace pullback::kernels
