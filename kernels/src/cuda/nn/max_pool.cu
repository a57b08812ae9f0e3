// A thread takes each window. Where windows overlap, the gradient has one for each input element instead, which asks
// the windows that cover it, so it needs no atomics.

#include "cuda/common/floats.h"
#include "cuda/common/teams.h"
#include "pullback/kernels/internal/max_pool.h"

namespace pullback::kernels::gpu {
namespace {

/// `WindowAxis` with quick divisions.
struct PoolAxis {
  /// `count` positions from `first`, which is the window's tap number `skipped`.
  struct Taps {
    int64_t first, count, skipped;
  };
  struct Span {
    int64_t first, last;
  };

  PoolAxis(const WindowAxis& axis)
      : input(axis.input),
        output(axis.output),
        stride(axis.stride),
        dilation(axis.dilation),
        kernel(axis.kernel),
        padding(axis.padding),
        adaptive(axis.adaptive) {}

  __device__ int64_t origin(int64_t window) const { return window * stride.value() - padding; }

  __device__ Taps taps(int64_t window) const {
    if (input.value() == 1 && padding == 0) return {0, 1, 0};
    if (adaptive) {
      const int64_t first = output.quotient(window * input.value());
      return {first, output.quotient((window + 1) * input.value() + output.value() - 1) - first, 0};
    }
    const int64_t start = origin(window), gap = dilation.value();
    if (start >= 0 && start + (kernel - 1) * gap < input.value()) return {start, kernel, 0};
    const int64_t skipped = start < 0 ? dilation.quotient(gap - 1 - start) : 0;
    const int64_t end = std::min(kernel, dilation.quotient(input.value() - start + gap - 1));
    return {start + skipped * gap, end - skipped, skipped};
  }

  /// The windows that reach over a position.
  __device__ Span windows_over(int64_t position) const {
    if (output.value() == 1) return {0, 0};
    if (adaptive)
      return {input.quotient(position * output.value()), input.quotient((position + 1) * output.value() - 1)};
    const int64_t padded = position + padding, reach = (kernel - 1) * dilation.value();
    return {padded > reach ? stride.quotient(padded - reach - 1) + 1 : 0,
            std::min(stride.quotient(padded), output.value() - 1)};
  }

  Divisor input, output, stride, dilation;
  int64_t kernel, padding;
  bool adaptive;
};

/// A plane is one channel of a contiguous tensor, or one whole sample of a channels-last one.
struct Place {
  int64_t plane, z, y, x, channel;
};

struct Pool {
  Pool(const Windows& windows, const View& winners)
      : depth(windows.axes[0]),
        height(windows.axes[1]),
        width(windows.axes[2]),
        channels(windows.interleaved),
        positions(winners && winners.dtype() == kLong ? winners.as<int64_t>() : nullptr),
        numbers(winners && winners.dtype() == kByte ? winners.as<uint8_t>() : nullptr) {}

  /// `kSide` chooses the input or the output.
  template <Divisor PoolAxis::*kSide>
  __device__ Place place_of(int64_t i) const {
    const int64_t channel = channels.value() > 1 ? channels.take(i) : 0;
    const int64_t x = (width.*kSide).take(i), y = (height.*kSide).take(i);
    const int64_t z = (depth.*kSide).value() > 1 ? (depth.*kSide).take(i) : 0;
    return {i, z, y, x, channel};
  }
  template <Divisor PoolAxis::*kSide>
  __device__ int64_t position(int64_t z, int64_t y, int64_t x) const {
    return (z * (height.*kSide).value() + y) * (width.*kSide).value() + x;
  }
  /// The offset of position zero in the place's plane and channel.
  template <Divisor PoolAxis::*kSide>
  __device__ int64_t start(const Place& place) const {
    return position<kSide>(place.plane * (depth.*kSide).value(), 0, 0) * channels.value() + place.channel;
  }

  /// The position of the winner of the window at offset `i`.
  __device__ int64_t winner(int64_t i, int64_t z, int64_t y, int64_t x) const {
    if (positions) return positions[i];
    // Numbers and kernels are below 257, for which these quotients are exact.
    const int number = numbers[i], row = number * row_reciprocal >> 16, slice = row * slice_reciprocal >> 16;
    return position<&PoolAxis::input>(depth.origin(z) + slice * depth.dilation.value(),
                                      height.origin(y) + (row - slice * height.kernel) * height.dilation.value(),
                                      width.origin(x) + (number - row * width.kernel) * width.dilation.value());
  }

  PoolAxis depth, height, width;
  Divisor channels;
  int64_t* positions;
  uint8_t* numbers;
  int row_reciprocal = static_cast<int>(65536 / width.kernel + 1);
  int slice_reciprocal = static_cast<int>(65536 / height.kernel + 1);
};

template <class T>
__global__ void __launch_bounds__(kBlock)
    find_maxima(Floats<T> pooled, Floats<T> in, int64_t count, const __grid_constant__ Pool pool) {
  for_each_index(count, [&](int64_t i) {
    const Place place = pool.place_of<&PoolAxis::output>(i);
    const PoolAxis::Taps deep = pool.depth.taps(place.z), high = pool.height.taps(place.y),
                         wide = pool.width.taps(place.x);
    const int64_t start = pool.start<&PoolAxis::input>(place);
    Real<T> best = 0;
    int64_t winner = -1;
    unsigned winning_number = 0;
#pragma unroll 1
    for (int64_t z = 0; z < deep.count; ++z)
#pragma unroll 1
      for (int64_t y = 0; y < high.count; ++y) {
        int64_t position = pool.position<&PoolAxis::input>(deep.first + z * pool.depth.dilation.value(),
                                                           high.first + y * pool.height.dilation.value(), wide.first);
        auto number = static_cast<unsigned>(
            ((deep.skipped + z) * pool.height.kernel + high.skipped + y) * pool.width.kernel + wide.skipped);
#pragma unroll 2
        for (int64_t x = 0; x < wide.count; ++x, ++number, position += pool.width.dilation.value()) {
          const Real<T> value = in[start + position * pool.channels.value()];
          if (winner < 0 || value > best || is_nan(value)) best = value, winner = position, winning_number = number;
        }
      }
    pooled.set(i, best);
    if (pool.positions) pool.positions[i] = winner;
    if (pool.numbers) pool.numbers[i] = static_cast<uint8_t>(winning_number);
  });
}

template <class T>
__global__ void __launch_bounds__(kBlock)
    sum_wins(Floats<T> whole, Floats<T> pooled, int64_t count, const __grid_constant__ Pool pool) {
  for_each_index(count, [&](int64_t i) {
    const Place place = pool.place_of<&PoolAxis::input>(i);
    const PoolAxis::Span deep = pool.depth.windows_over(place.z), high = pool.height.windows_over(place.y),
                         wide = pool.width.windows_over(place.x);
    const int64_t own = pool.position<&PoolAxis::input>(place.z, place.y, place.x),
                  start = pool.start<&PoolAxis::output>(place);
    Real<T> total = 0;
#pragma unroll 1
    for (int64_t z = deep.first; z <= deep.last; ++z)
#pragma unroll 1
      for (int64_t y = high.first; y <= high.last; ++y)
#pragma unroll 1
        for (int64_t x = wide.first; x <= wide.last; ++x) {
          const int64_t window = start + pool.position<&PoolAxis::output>(z, y, x) * pool.channels.value();
          if (pool.winner(window, z, y, x) == own) total += pooled[window];
        }
    whole.set(i, total);
  });
}

/// Copies from each window's winner, or to it if `kToWinners`.
template <class T, bool kToWinners>
__global__ void __launch_bounds__(kBlock)
    follow_winners(Floats<T> out, Floats<T> in, int64_t count, const __grid_constant__ Pool pool) {
  for_each_index(count, [&](int64_t i) {
    const Place place = pool.place_of<&PoolAxis::output>(i);
    const int64_t winner =
        pool.start<&PoolAxis::input>(place) + pool.winner(i, place.z, place.y, place.x) * pool.channels.value();
    out.data[kToWinners ? winner : i] = in.data[kToWinners ? i : winner];
  });
}

bool windows_overlap(const Windows& windows) {
  return std::any_of(windows.axes.begin(), windows.axes.end(), [](const WindowAxis& axis) {
    return axis.adaptive || (axis.kernel - 1) * axis.dilation >= axis.stride;
  });
}

template <class T>
void run(void (*kernel)(Floats<T>, Floats<T>, int64_t, Pool), int64_t count, const View& out, const View& in,
         const Pool& pool) {
  launch_grid(out.device(), kernel, grid_for(out.device(), count), out, in, count, pool);
}

}  // namespace

void max_pool(const View& pooled, const View& winners, const View& in, const Windows& windows) {
  if (pooled.numel() == 0) return;
  const Pool pool(windows, winners);
  if (in.dtype() == kLong) return run(find_maxima<int64_t>, pooled.numel(), pooled, in, pool);
  visit_stored(in.dtype(), [&]<class T> { run(find_maxima<T>, pooled.numel(), pooled, in, pool); });
}
PULLBACK_CUDA_KERNEL(max_pool);

void scatter_to_winners(const View& whole, const View& pooled, const View& winners, const Windows& windows) {
  if (whole.numel() == 0) return;
  const Pool pool(windows, winners);
  visit_stored(whole.dtype(), [&]<class T> {
    if (pooled.numel() > 0 && windows_overlap(windows)) return run(sum_wins<T>, whole.numel(), whole, pooled, pool);
    set_bytes(whole.device(), whole.data, 0, whole.numel() * sizeof(T));
    run(follow_winners<T, true>, pooled.numel(), whole, pooled, pool);
  });
}
PULLBACK_CUDA_KERNEL(scatter_to_winners);

void gather_winners(const View& pooled, const View& whole, const View& winners, const Windows& windows) {
  if (pooled.numel() == 0) return;
  const Pool pool(windows, winners);
  visit_stored(whole.dtype(), [&]<class T> { run(follow_winners<T, false>, pooled.numel(), pooled, whole, pool); });
}
PULLBACK_CUDA_KERNEL(gather_winners);

}  // namespace pullback::kernels::gpu
