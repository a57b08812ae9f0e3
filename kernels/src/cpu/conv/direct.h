#pragma once

#include <array>
#include <cstdint>

namespace pullback::kernels::conv {

/// The batch, which is just an axis with one tap, then depth, height and width.
inline constexpr int kAxes = 4;
using PerAxis = std::array<int64_t, kAxes>;

/// Tap t of output o reads input `o * stride + t * dilation - padding`.
struct Axis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  ///< May be negative.
  // In memory:
  int64_t in_step = 0;
  int64_t out_step = 0;
  int64_t tap_step = 0;  ///< May be negative.
};

struct Channels {
  int64_t count;  ///< In each group.
  int64_t image_step;
  int64_t weight_step;
};

/// The shape of a forward convolution in which nothing is empty. A transposed one is several of these.
struct Shape {
  std::array<Axis, kAxes> axes;
  Channels in;
  Channels out;
  int64_t groups;
  int64_t group_weight_step;
  int64_t bias_step;

  int64_t taps() const { return axes[1].taps * axes[2].taps * axes[3].taps; }
};

/// For float and double, on several threads. `bias` may be null.
template <class T>
void direct(const Shape& shape, T* output, const T* input, const T* weight, const T* bias);
/// A way of `direct`'s, for a shape that `is_narrow` says has too few output channels for the usual ones.
template <class T>
void direct_narrow(const Shape& shape, T* output, const T* input, const T* weight, const T* bias);
bool is_narrow(const Shape& shape, int64_t lanes);

/// Adds the transpose of the direct convolution to `input`.
template <class T>
void overlap_add(const Shape& shape, T* input, const T* output, const T* weight);

template <class T>
void direct_for_weight(const Shape& shape, T* weight, const T* input, const T* output);

}  // namespace pullback::kernels::conv
