#pragma once

#include <array>
#include <cstdint>

#include "cpu/conv/direct.h"
#include "cpu/gemm/block_copy.h"
#include "pullback/core/function_ref.h"

namespace pullback::kernels::conv {

/// The layout of a buffer that holds, channels last and with its padding written out, all that a box of outputs reads
/// of an image. In it, each tap of each output is at the sum of an offset for the output and one for the tap.
class Window {
 public:
  Window() = default;
  /// `box` counts outputs, and `pixel` is the room for one position's channels.
  Window(const std::array<Axis, kAxes>& axes, const PerAxis& box, int64_t channel_step, int64_t pixel);

  int64_t size() const { return sides_[0].extent() * sides_[0].step; }
  int64_t pixel() const { return sides_.back().step; }
  /// How far apart neighbouring outputs, and neighbouring taps, lie in the buffer.
  PerAxis output_steps() const;
  PerAxis tap_steps() const;

  /// `origin` is the box's first output. Room beyond `channels` is left alone.
  template <class T>
  void load(T* buffer, const T* image, const PerAxis& origin, int64_t channels) const;
  /// As `load`, but with the channels in any layout, and the padding left alone.
  template <class T>
  void load_inside(T* buffer, const T* image, const PerAxis& origin, CopyAxis channels) const;
  bool has_padding(const PerAxis& origin) const;
  template <class T>
  void store(T* image, const T* buffer, const PerAxis& origin, int64_t channels) const;

 private:
  /// Along one axis the buffer holds either a single run of neighbouring inputs or, where a large stride or dilation
  /// makes it shorter, a run for each tap.
  struct Side {
    Axis axis;
    bool per_tap;
    int64_t runs;
    int64_t length;
    int64_t step;

    int64_t extent() const { return runs * length; }
    int64_t spacing() const { return per_tap ? axis.stride : 1; }
  };
  /// Entries `[first, last)` of a run lie within the image, from position `start` on.
  struct Inside {
    int64_t first;
    int64_t last;
    int64_t start;
  };
  using Pieces = FunctionRef<void(int64_t buffer_offset, int64_t image_offset)>;

  static Inside inside(const Side& side, int64_t origin, int64_t run);
  void for_each_piece(const PerAxis& origin, int axis, int64_t buffer_offset, int64_t image_offset, CopyAxis* axes,
                      Pieces visit) const;

  std::array<Side, kAxes> sides_{};
  int64_t channel_step_ = 0;
};

}  // namespace pullback::kernels::conv
