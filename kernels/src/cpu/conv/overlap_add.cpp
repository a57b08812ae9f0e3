// A transposed convolution as one product, which gives each output's whole patch, and then the sum of the patches. With
// long strides, the forward direct convolutions that it would otherwise become are many and thin.
#include <algorithm>
#include <array>

#include "cpu/conv/direct.h"
#include "cpu/gemm/contraction.h"
#include "cpu/gemm/tiles.h"
#include "cpu/reduce/lines.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels::conv {
namespace {

constexpr int64_t kCachedElements = 1 << 19, kMinPositions = 128, kMaxElements = 1 << 24;

/// The patches of a box of outputs. Within a group's patch, elements are in the order of the weight's.
struct Patches {
  explicit Patches(const Shape& shape) : size(shape.in.count * shape.taps()) {
    // The channels stand in the place of the batch, which has no taps.
    const auto weight_step = [&](int i) { return i == 0 ? shape.in.weight_step : shape.axes[i].tap_step; };
    std::array<int, kAxes> order{3, 2, 1, 0};
    std::stable_sort(order.begin(), order.end(), [&](int i, int j) { return weight_step(i) < weight_step(j); });
    int64_t step = 1;
    for (const int i : order) tap_steps[i] = step, step *= i == 0 ? shape.in.count : shape.axes[i].taps;

    elements = size * shape.groups;
    int64_t room = std::max(std::clamp<int64_t>(kMaxElements / elements, 1, kMinPositions), kCachedElements / elements);
    for (int i = kAxes - 1; i >= 0; --i) {
      most[i] = tiles::even_piece(shape.axes[i].out, room);
      steps[i] = elements, elements *= most[i];
      room = most[i] < shape.axes[i].out ? 1 : room / most[i];
    }
  }

  int64_t size, elements;
  PerAxis tap_steps, most, steps;
  PerAxis first{}, count{};
};

template <class T>
void multiply(const Shape& shape, const Patches& box, T* patches, const T* output, const T* weight) {
  const Channels &in = shape.in, &out = shape.out;
  std::array<gemm::Loop, 2 * kAxes + 2> loops{
      {{shape.groups, out.count * out.image_step, shape.group_weight_step, box.size, 0},
       {out.count, out.image_step, out.weight_step, 0, 0}}};
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = shape.axes[i];
    output += box.first[i] * axis.out_step;
    loops[2 + i] = {box.count[i], axis.out_step, 0, box.steps[i], 0};
    loops[2 + kAxes + i] = {i == 0 ? in.count : axis.taps, 0, i == 0 ? in.weight_step : axis.tap_step, box.tap_steps[i],
                            0};
  }
  gemm::run_nest<T>({output, weight, patches, nullptr, 1, 0}, loops);
}

/// Adds the patches of one image and channel, from `kAxis` inwards.
template <int kAxis, class T>
void add_patches(const Shape& shape, const Patches& box, T* __restrict input, const T* __restrict patches) {
  const Axis& axis = shape.axes[kAxis];
  const int64_t to_step = axis.dilation * axis.in_step, from_step = box.tap_steps[kAxis];
  for (int64_t o = 0; o < box.count[kAxis]; ++o, patches += box.steps[kAxis]) {
    const int64_t start = (box.first[kAxis] + o) * axis.stride - axis.padding, room = axis.in - start;
    const int64_t first = start < 0 ? divide_up(-start, axis.dilation) : 0;
    const int64_t last = room > (axis.taps - 1) * axis.dilation ? axis.taps
                         : room > 0                             ? divide_up(room, axis.dilation)
                                                                : 0;
    for (int64_t t = first, at = start * axis.in_step + first * to_step; t < last; ++t, at += to_step) {
      if constexpr (kAxis + 1 == kAxes)
        input[at] += patches[t * from_step];
      else
        add_patches<kAxis + 1>(shape, box, input + at, patches + t * from_step);
    }
  }
}

}  // namespace

template <class T>
void overlap_add(const Shape& shape, T* input, const T* output, const T* weight) {
  Patches box(shape);
  const Scratch<T> patches(box.elements);
  const int64_t channels = shape.groups * shape.in.count;
  while (box.first[0] < shape.axes[0].out) {
    for (int i = 0; i < kAxes; ++i) box.count[i] = std::min(box.most[i], shape.axes[i].out - box.first[i]);
    multiply(shape, box, patches.data(), output, weight);
    // One thread adds all that reaches a plane, so the order is fixed.
    for_each_piece(box.count[0] * channels, box.steps[0] / channels, [&](int64_t first, int64_t last) {
      for (int64_t plane = first; plane < last; ++plane) {
        const int64_t image = plane / channels, channel = plane % channels;
        add_patches<1>(shape, box,
                       input + (box.first[0] + image) * shape.axes[0].in_step + channel * shape.in.image_step,
                       &patches[image * box.steps[0] + channel / shape.in.count * box.size +
                                channel % shape.in.count * box.tap_steps[0]]);
      }
    });
    for (int i = kAxes - 1; (box.first[i] += box.most[i]) >= shape.axes[i].out && i > 0; --i) box.first[i] = 0;
  }
}

template void overlap_add(const Shape&, float*, const float*, const float*);
template void overlap_add(const Shape&, double*, const double*, const double*);

}  // namespace pullback::kernels::conv
