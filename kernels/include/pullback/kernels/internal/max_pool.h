#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// The windows along one axis. By default, those of an axis that is not there.
struct WindowAxis {
  /// The positions `first`, `first + dilation` and so on.
  struct Taps {
    int64_t first;
    int64_t count;
  };

  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  /// The windows cover the input as evenly as they can, and only `input` and `output` count.
  bool adaptive = false;

  /// Where a window that is not adaptive starts, which may be in the padding.
  int64_t origin(int64_t window) const { return window * stride - padding; }

  /// The part of a window that lies within the input.
  Taps taps(int64_t window) const {
    if (adaptive) {
      const auto first = static_cast<int64_t>(__int128_t{window} * input / output);
      return {first, static_cast<int64_t>((__int128_t{window + 1} * input + output - 1) / output) - first};
    }
    const int64_t start = origin(window), skipped = start < 0 ? (dilation - 1 - start) / dilation : 0;
    return {start + skipped * dilation, std::min(kernel, (input - start + dilation - 1) / dilation) - skipped};
  }

  bool operator==(const WindowAxis&) const = default;
};

/// A pool's windows. Every one holds an element of the input.
struct Windows {
  /// Depth, height and width.
  std::array<WindowAxis, 3> axes;
  /// 1 for contiguous tensors, and the number of channels for channels-last ones.
  int64_t interleaved = 1;

  /// Whether a byte can say which element of a window won.
  bool fits_byte() const {
    int64_t taps = 1;
    for (const WindowAxis& axis : axes) {
      if (axis.adaptive || axis.kernel > 256 || axis.padding > axis.input) return false;
      taps *= axis.kernel;
    }
    return taps <= 256;
  }

  bool operator==(const Windows&) const = default;
};

// All the views of a call have the layout that `interleaved` says. `winners` has the pooled shape, and holds either
// int64 positions within a channel or, for floats where `fits_byte`, uint8 positions within a window.

/// For a `stored_dtype`, and for int64. `winners` may be absent.
extern Kernel<void(Out pooled, Out winners, In in, const Windows& windows)> max_pool;
/// Writes all of `whole`: each winner gets the sum of its windows' elements of `pooled`, and the rest zero.
extern Kernel<void(Out whole, In pooled, In winners, const Windows& windows)> scatter_to_winners;
/// The transpose of that.
extern Kernel<void(Out pooled, In whole, In winners, const Windows& windows)> gather_winners;

}  // namespace pullback::kernels
#pragma GCC visibility pop
