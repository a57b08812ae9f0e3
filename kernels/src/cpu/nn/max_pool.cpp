// A plane is one channel of a contiguous tensor, or one whole sample of a channels-last one.

#include "pullback/kernels/internal/max_pool.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "cpu/nn/window_max.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kGrainElements = 32768;

struct Planes {
  Planes(const View& pooled, const Windows& windows) : whole(windows.interleaved), pooled(windows.interleaved) {
    for (const WindowAxis& axis : windows.axes) whole *= axis.input, this->pooled *= axis.output;
    count = pooled.numel() == 0 ? 0 : pooled.numel() / this->pooled;
  }

  void for_each(FunctionRef<void(int64_t, int64_t)> body) const {
    if (count > 0) parallel_for(0, count, divide_up(kGrainElements, whole + pooled), body);
  }

  // The elements of one plane.
  int64_t whole;
  int64_t pooled;
  int64_t count;
};

// Offsets within a plane whose axes are `height` and `width` positions long.
struct Lattice {
  int64_t height;
  int64_t width;
  int64_t interleaved;

  int64_t at(int64_t z, int64_t y, int64_t x) const { return ((z * height + y) * width + x) * interleaved; }

  Dims window_taps(const Windows& windows) const {
    const auto& [depth_axis, height_axis, width_axis] = windows.axes;
    Dims taps;
    for (int64_t z = 0; z < depth_axis.kernel; ++z)
      for (int64_t y = 0; y < height_axis.kernel; ++y)
        for (int64_t x = 0; x < width_axis.kernel; ++x)
          taps.push_back(at(z * depth_axis.dilation, y * height_axis.dilation, x * width_axis.dilation));
    return taps;
  }
};

Lattice input_lattice(const Windows& windows) {
  return {windows.axes[1].input, windows.axes[2].input, windows.interleaved};
}

// Calls `visit(z, y, x)` for each window in order.
template <class Visit>
void for_each_window(const Windows& windows, Visit visit) {
  for (int64_t z = 0; z < windows.axes[0].output; ++z)
    for (int64_t y = 0; y < windows.axes[1].output; ++y)
      for (int64_t x = 0; x < windows.axes[2].output; ++x) visit(z, y, x);
}

// The number, within window `(z, y, x)`, of the tap at a position in the plane.
uint8_t tap_number(const Windows& windows, int64_t z, int64_t y, int64_t x, int64_t position) {
  const auto& [depth, height, width] = windows.axes;
  const int64_t row = position / width.input;
  return Lattice{height.kernel, width.kernel, 1}.at((row / height.input - depth.origin(z)) / depth.dilation,
                                                    (row % height.input - height.origin(y)) / height.dilation,
                                                    (position % width.input - width.origin(x)) / width.dilation);
}

// Any windows at all, one element at a time.
template <class T>
void pool_plainly(T* pooled, const View& winners, const T* in, const Windows& windows, const Planes& planes) {
  std::vector<WindowAxis::Taps> taps[3];
  for (int axis = 0; axis < 3; ++axis)
    for (int64_t i = 0; i < windows.axes[axis].output; ++i) taps[axis].push_back(windows.axes[axis].taps(i));
  const Lattice positions{windows.axes[1].input, windows.axes[2].input, 1};
  const int64_t channels = windows.interleaved, step = windows.axes[2].dilation;
  const bool numbered = winners && winners.dtype() == kByte;

  planes.for_each([&](int64_t first, int64_t last) {
    int64_t next = first * planes.pooled;
    for (int64_t plane = first; plane < last; ++plane)
      for_each_window(windows, [&](int64_t z, int64_t y, int64_t x) {
        const WindowAxis::Taps deep = taps[0][z], high = taps[1][y], wide = taps[2][x];
        for (int64_t channel = 0; channel < channels; ++channel, ++next) {
          const T* source = in + plane * planes.whole + channel;
          int64_t winner = positions.at(deep.first, high.first, wide.first);
          T best = source[winner * channels];
          for (int64_t i = 0; i < deep.count; ++i)
            for (int64_t j = 0; j < high.count; ++j) {
              int64_t position = positions.at(deep.first + i * windows.axes[0].dilation,
                                              high.first + j * windows.axes[1].dilation, wide.first);
              for (int64_t k = 0; k < wide.count; ++k, position += step) {
                const T value = source[position * channels];
                if (value <= best) [[likely]]
                  continue;
                if (std::isnan(value) || !std::isnan(best)) best = value, winner = position;
              }
            }
          pooled[next] = best;
          if (numbered)
            winners.as<uint8_t>()[next] = tap_number(windows, z, y, x, winner);
          else if (winners)
            winners.as<int64_t>()[next] = winner;
        }
      });
  });
}

// Small windows of one shape, a vector at a time. Where they reach outside the input, each plane is first copied into a
// frame of -infinity.
class FramedPool {
 public:
  explicit FramedPool(const Windows& windows) : windows_(windows) {
    for (int i = 0; i < 3; ++i) {
      const WindowAxis& axis = windows.axes[i];
      extents_[i] =
          std::max(axis.padding + axis.input, (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1);
      framed_ |= extents_[i] != axis.input;
    }
    frame_ = {extents_[1], extents_[2], windows.interleaved};
    taps_ = frame_.window_taps(windows);

    // A line is a row of windows, or one window's channels.
    const auto& [depth, height, width] = windows.axes;
    const int64_t lines_in_row = windows.interleaved > 1 ? width.output : 1;
    for (int64_t z = 0; z < depth.output; ++z)
      for (int64_t y = 0; y < height.output; ++y)
        for (int64_t x = 0; x < lines_in_row; ++x)
          origins_.push_back(frame_.at(z * depth.stride, y * height.stride, x * width.stride));
    if (depth.padding + height.padding + width.padding > 0) find_padded_starts();
  }

  template <class T>
  void run(T* pooled, uint8_t* winners, const T* in, const Planes& planes) const {
    const WindowAxis& width = windows_.axes[2];
    const WindowLines lines = windows_.interleaved > 1 ? WindowLines{origins_, taps_, windows_.interleaved, 1}
                                                       : WindowLines{origins_, taps_, width.output, width.stride};
    const int64_t frame_size = framed_ ? frame_.at(extents_[0], 0, 0) : 0;
    planes.for_each([&](int64_t first, int64_t last) {
      const Scratch<T> frame(frame_size);
      std::fill_n(frame.data(), frame_size, -std::numeric_limits<T>::infinity());
      for (int64_t plane = first; plane < last; ++plane) {
        const T* source = in + plane * planes.whole;
        if (framed_) copy_into(frame.data(), source);
        uint8_t* const own_winners = winners ? winners + plane * planes.pooled : nullptr;
        window_max(kDtypeOf<T>, pooled + plane * planes.pooled, own_winners, (last - plane) * planes.pooled,
                   framed_ ? frame.data() : source, framed_ ? frame_size : (planes.count - plane) * planes.whole,
                   lines);
        if (winners) keep_inside(own_winners);
      }
    });
  }

 private:
  struct PaddedStart {
    int64_t window;
    uint8_t first_real_tap;
  };

  void find_padded_starts() {
    std::vector<int64_t> skipped[3];
    for (int i = 0; i < 3; ++i)
      for (int64_t window = 0; window < windows_.axes[i].output; ++window) {
        const WindowAxis& axis = windows_.axes[i];
        skipped[i].push_back((axis.taps(window).first - axis.origin(window)) / axis.dilation);
      }
    const Lattice numbers{windows_.axes[1].kernel, windows_.axes[2].kernel, 1};
    int64_t window = 0;
    for_each_window(windows_, [&](int64_t z, int64_t y, int64_t x) {
      const int64_t tap = numbers.at(skipped[0][z], skipped[1][y], skipped[2][x]);
      if (tap != 0) padded_starts_.push_back({window, static_cast<uint8_t>(tap)});
      ++window;
    });
  }

  // In a window of nothing but -infinity the first tap wins, even if it lies in the frame.
  void keep_inside(uint8_t* winners) const {
    const int64_t channels = windows_.interleaved;
    for (const PaddedStart start : padded_starts_)
      for (int64_t i = start.window * channels; i < (start.window + 1) * channels; ++i)
        winners[i] = std::max(winners[i], start.first_real_tap);
  }

  template <class T>
  void copy_into(T* frame, const T* plane) const {
    const auto& [depth, height, width] = windows_.axes;
    const int64_t row = width.input * windows_.interleaved;
    for (int64_t z = 0; z < depth.input; ++z)
      for (int64_t y = 0; y < height.input; ++y, plane += row)
        std::memcpy(frame + frame_.at(z + depth.padding, y + height.padding, width.padding), plane, row * sizeof(T));
  }

  const Windows& windows_;
  int64_t extents_[3];
  bool framed_ = false;
  Lattice frame_;
  Dims taps_;
  Dims origins_;
  std::vector<PaddedStart> padded_starts_;
};

// Calls `visit(pooled offset, whole offset)` for each element of one pooled plane, from either kind of winners.
class WinnerWalk {
 public:
  WinnerWalk(const View& winners, const Windows& windows, const Planes& planes)
      : winners_(winners), windows_(windows), planes_(planes) {
    if (winners.dtype() == kByte) std::ranges::copy(input_lattice(windows).window_taps(windows), taps_.begin());
  }

  template <class Visit>
  void over(int64_t plane, Visit visit_inside) const {
    const int64_t channels = windows_.interleaved, first = plane * planes_.pooled, base = plane * planes_.whole;
    // A stream goes on after a kernel has failed, so the winners may never have been written.
    const auto visit = [&, size = static_cast<uint64_t>(planes_.whole)](int64_t pooled, int64_t whole) {
      if (static_cast<uint64_t>(whole - base) < size) [[likely]]
        visit_inside(pooled, whole);
    };
    if (winners_.dtype() == kLong) {
      const int64_t* positions = winners_.as<int64_t>();
      for (int64_t i = first; i < first + planes_.pooled;)
        for (int64_t channel = 0; channel < channels; ++channel, ++i)
          visit(i, base + std::clamp<int64_t>(positions[i], -1, planes_.whole) * channels + channel);
      return;
    }
    const auto& [depth, height, width] = windows_.axes;
    const Lattice lattice = input_lattice(windows_);
    const uint8_t* numbers = winners_.as<uint8_t>();
    const int64_t *taps = taps_.data(), row = width.output, step = width.stride * channels;
    int64_t i = first;
    for (int64_t z = 0; z < depth.output; ++z)
      for (int64_t y = 0; y < height.output; ++y) {
        int64_t origin = base + lattice.at(depth.origin(z), height.origin(y), width.origin(0));
        if (channels == 1)
          for (const int64_t end = i + row; i < end; ++i, origin += step) visit(i, origin + taps[numbers[i]]);
        else
          for (int64_t x = 0; x < row; ++x, origin += step)
            for (int64_t channel = 0; channel < channels; ++channel, ++i) visit(i, origin + channel + taps[numbers[i]]);
      }
  }

 private:
  const View& winners_;
  const Windows& windows_;
  const Planes& planes_;
  std::array<int64_t, 256> taps_{};  // For any byte.
};

void expand_winners(const View& positions, const View& numbers, const Windows& windows, const Planes& planes) {
  const WinnerWalk walk(numbers, windows, planes);
  int64_t* out = positions.as<int64_t>();
  const int64_t channels = windows.interleaved;
  planes.for_each([&](int64_t first, int64_t last) {
    for (int64_t plane = first; plane < last; ++plane)
      walk.over(plane, [out, channels, base = plane * planes.whole](int64_t pooled, int64_t whole) {
        out[pooled] = channels > 1 ? (whole - base) / channels : whole - base;
      });
  });
}

void max_pool_on_cpu(const View& pooled, const View& winners, const View& in, const Windows& windows) {
  const Planes planes(pooled, windows);
  if (planes.count == 0) return;
  // A row of a few wide windows would leave most of a vector's lanes idle.
  const bool few_and_wide = windows.interleaved == 1 && windows.axes[2].output <= 4 && windows.axes[2].kernel >= 16;
  if (in.dtype() == kLong || !windows.fits_byte() || few_and_wide)
    return visit_among<float, double, int64_t>(
        in.dtype(), [&]<class T> { pool_plainly(pooled.as<T>(), winners, in.as<T>(), windows, planes); });

  const bool expands = winners && winners.dtype() == kLong;
  const Scratch<uint8_t> compact(expands ? pooled.numel() : 0);
  const View numbers = expands ? View{compact.data(), Geometry::packed(pooled.numel(), kByte, kCPU)} : winners;
  const FramedPool pool(windows);
  visit_real(in.dtype(), [&]<class T> { pool.run(pooled.as<T>(), numbers.as<uint8_t>(), in.as<T>(), planes); });
  if (expands) expand_winners(winners, numbers, windows, planes);
}

void scatter_on_cpu(const View& whole, const View& pooled, const View& winners, const Windows& windows) {
  const Planes planes(pooled, windows);
  if (planes.count == 0 && whole.numel() > 0) std::memset(whole.data, 0, whole.numel() * elementSize(whole.dtype()));
  const WinnerWalk walk(winners, windows, planes);
  visit_real(whole.dtype(), [&]<class T> {
    T* out = whole.as<T>();
    const T* in = pooled.as<T>();
    planes.for_each([&](int64_t first, int64_t last) {
      // A plane is still in the cache when its winners arrive, so the zeros cost no pass over memory of their own.
      for (int64_t plane = first; plane < last; ++plane) {
        std::memset(out + plane * planes.whole, 0, planes.whole * sizeof(T));
        walk.over(plane, [out, in](int64_t from, int64_t to) { out[to] += in[from]; });
      }
    });
  });
}

void gather_on_cpu(const View& pooled, const View& whole, const View& winners, const Windows& windows) {
  const Planes planes(pooled, windows);
  const WinnerWalk walk(winners, windows, planes);
  visit_real(whole.dtype(), [&]<class T> {
    T* out = pooled.as<T>();
    const T* in = whole.as<T>();
    planes.for_each([&](int64_t first, int64_t last) {
      for (int64_t plane = first; plane < last; ++plane)
        walk.over(plane, [out, in](int64_t to, int64_t from) { out[to] = in[from]; });
    });
  });
}

}  // namespace

PULLBACK_KERNEL(max_pool, max_pool_on_cpu);
PULLBACK_KERNEL(scatter_to_winners, scatter_on_cpu);
PULLBACK_KERNEL(gather_winners, gather_on_cpu);

}  // namespace pullback::kernels
