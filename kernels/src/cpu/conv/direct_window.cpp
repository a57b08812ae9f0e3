#include "cpu/conv/direct_window.h"

#include <algorithm>

namespace pullback::kernels::conv {

Window::Window(const std::array<Axis, kAxes>& axes, const PerAxis& box, int64_t channel_step, int64_t pixel)
    : channel_step_(channel_step) {
  int64_t step = pixel;
  for (int i = kAxes; i-- > 0;) {
    const Axis& axis = axes[i];
    const int64_t reach = (box[i] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
    const bool per_tap = axis.taps * box[i] < reach;
    sides_[i] = {axis, per_tap, per_tap ? axis.taps : 1, per_tap ? box[i] : reach, step};
    step *= sides_[i].extent();
  }
}

PerAxis Window::output_steps() const {
  PerAxis steps;
  for (int i = 0; i < kAxes; ++i) {
    const Side& side = sides_[i];
    steps[i] = side.step * (side.per_tap ? 1 : std::min(side.axis.stride, side.length));
  }
  return steps;
}

PerAxis Window::tap_steps() const {
  PerAxis steps;
  for (int i = 0; i < kAxes; ++i) {
    const Side& side = sides_[i];
    steps[i] = side.step * (side.per_tap ? side.length : std::min(side.axis.dilation, side.length));
  }
  return steps;
}

Window::Inside Window::inside(const Side& side, int64_t origin, int64_t run) {
  const int64_t start = origin * side.axis.stride + run * side.axis.dilation - side.axis.padding;
  const auto entries_before = [&](int64_t position) {
    return position <= start ? 0 : std::min(side.length, (position - start - 1) / side.spacing() + 1);
  };
  const int64_t first = entries_before(0);
  return {first, entries_before(side.axis.in), start + first * side.spacing()};
}

bool Window::has_padding(const PerAxis& origin) const {
  for (int axis = 0; axis < kAxes; ++axis) {
    const Side& side = sides_[axis];
    for (const int64_t run : {int64_t{0}, side.runs - 1})
      if (const Inside part = inside(side, origin[axis], run); part.last - part.first < side.length) return true;
  }
  return false;
}

void Window::for_each_piece(const PerAxis& origin, int axis, int64_t buffer_offset, int64_t image_offset,
                            CopyAxis* axes, Pieces visit) const {
  if (axis == kAxes) return visit(buffer_offset, image_offset);
  const Side& side = sides_[axis];
  for (int64_t run = 0; run < side.runs; ++run) {
    const Inside part = inside(side, origin[axis], run);
    const int64_t count = part.last - part.first;
    if (count == 0) continue;
    axes[axis] = {count, side.step, count > 1 ? side.spacing() * side.axis.in_step : 0};
    for_each_piece(origin, axis + 1, buffer_offset + (run * side.length + part.first) * side.step,
                   image_offset + part.start * side.axis.in_step, axes, visit);
  }
}

template <class T>
void Window::load(T* buffer, const T* image, const PerAxis& origin, int64_t channels) const {
  for (int axis = 0; axis < kAxes; ++axis) {
    const Side& side = sides_[axis];
    for (int64_t run = 0; run < side.runs; ++run) {
      const Inside part = inside(side, origin[axis], run);
      if (part.last - part.first == side.length) continue;
      for (int64_t at = run * side.length * side.step; at < size(); at += side.extent() * side.step) {
        std::fill_n(buffer + at, part.first * side.step, T(0));
        std::fill_n(buffer + at + part.last * side.step, (side.length - part.last) * side.step, T(0));
      }
    }
  }
  load_inside(buffer, image, origin, {channels, 1, channel_step_});
}

template <class T>
void Window::load_inside(T* buffer, const T* image, const PerAxis& origin, CopyAxis channels) const {
  CopyAxis axes[kAxes + 1];
  axes[kAxes] = channels;
  for_each_piece(origin, 0, 0, 0, axes, [&](int64_t buffer_offset, int64_t image_offset) {
    copy_block(buffer + buffer_offset, image + image_offset, axes);
  });
}

template <class T>
void Window::store(T* image, const T* buffer, const PerAxis& origin, int64_t channels) const {
  CopyAxis axes[kAxes + 1];
  axes[kAxes] = {channels, 1, channel_step_};
  for_each_piece(origin, 0, 0, 0, axes, [&](int64_t buffer_offset, int64_t image_offset) {
    CopyAxis reversed[kAxes + 1];
    for (int i = 0; i <= kAxes; ++i) reversed[i] = {axes[i].size, axes[i].from, axes[i].to};
    copy_block(image + image_offset, buffer + buffer_offset, reversed);
  });
}

template void Window::load(float*, const float*, const PerAxis&, int64_t) const;
template void Window::load(double*, const double*, const PerAxis&, int64_t) const;
template void Window::load_inside(float*, const float*, const PerAxis&, CopyAxis) const;
template void Window::load_inside(double*, const double*, const PerAxis&, CopyAxis) const;
template void Window::store(float*, const float*, const PerAxis&, int64_t) const;
template void Window::store(double*, const double*, const PerAxis&, int64_t) const;

}  // namespace pullback::kernels::conv
