#include "pullback/kernels/internal/convolution.h"

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "cpu/conv/direct.h"
#include "cpu/gemm/contraction.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/parallel.h"

// Reduces every convolution to matrix products or to forward direct convolutions.
namespace pullback::kernels {
namespace conv {
namespace {

Shape shape_of(const View& input, const View& weight, const View& output, const View& bias,
               const ConvolutionSteps& steps) {
  const int64_t outputs = weight.size(0) / steps.groups, spatial = input.dim() - 2;
  Shape shape{.axes = {},
              .in = {weight.size(1), input.stride(1), weight.stride(1)},
              .out = {outputs, output.stride(1), weight.stride(0)},
              .groups = steps.groups,
              .group_weight_step = outputs * weight.stride(0),
              .bias_step = bias ? bias.stride(0) : 0};
  shape.axes[0] = {
      .in = input.size(0), .out = output.size(0), .in_step = input.stride(0), .out_step = output.stride(0)};
  for (int64_t i = 0; i < spatial; ++i) {
    Axis& axis = shape.axes[kAxes - spatial + i];
    axis = {input.size(2 + i), output.size(2 + i),  weight.size(2 + i),   steps.stride[i],     steps.dilation[i],
            steps.padding[i],  input.stride(2 + i), output.stride(2 + i), weight.stride(2 + i)};
    if (axis.taps == 1) axis.dilation = 1;
    // A lone output may have any stride. With this one, its transpose multiplies no padding.
    if (axis.out == 1) axis.stride = (axis.taps - 1) * axis.dilation + 1;
  }
  return shape;
}

/// Whether it is a plain product of matrices that are wide enough to use where they lie.
bool is_pointwise(const Shape& shape) {
  constexpr int64_t kMinPlane = 32;  // Each image is one product, and fewer columns would leave its tiles half empty.
  int64_t plane = 1;
  for (int i = 1; i < kAxes; ++i) {
    const Axis& axis = shape.axes[i];
    if (axis.taps != 1 || axis.stride != 1 || axis.padding != 0 || axis.in != axis.out) return false;
    plane *= axis.out;
  }
  return plane == 1 || plane >= kMinPlane || (shape.in.image_step == 1 && shape.out.image_step == 1);
}

/// The loops of a pointwise `output = weight * input + bias`.
std::array<gemm::Loop, kAxes + 3> pointwise_loops(const Shape& shape) {
  const Channels &in = shape.in, &out = shape.out;
  std::array<gemm::Loop, kAxes + 3> loops{{{shape.groups, shape.group_weight_step, in.count * in.image_step,
                                            out.count * out.image_step, out.count * shape.bias_step},
                                           {out.count, out.weight_step, 0, out.image_step, shape.bias_step},
                                           {in.count, in.weight_step, in.image_step, 0, 0}}};
  for (int i = 0; i < kAxes; ++i)
    loops[3 + i] = {shape.axes[i].out, 0, shape.axes[i].in_step, shape.axes[i].out_step, 0};
  return loops;
}

/// Adds one pair of channels' terms to `output`, from `axis` inwards.
void add_terms(const Axis* axis, const Axis* end, uint64_t* output, const uint64_t* input, const uint64_t* weight) {
  for (int64_t o = 0; o < axis->out; ++o) {
    for (int64_t t = 0; t < axis->taps; ++t) {
      const int64_t i = o * axis->stride + t * axis->dilation - axis->padding;
      if (i < 0 || i >= axis->in) continue;
      if (axis + 1 == end)
        output[o * axis->out_step] += input[i * axis->in_step] * weight[t * axis->tap_step];
      else
        add_terms(axis + 1, end, output + o * axis->out_step, input + i * axis->in_step, weight + t * axis->tap_step);
    }
  }
}

/// Integers wrap, and are added to an output that already holds the bias.
void add_integers(const Shape& shape, uint64_t* output, const uint64_t* input, const uint64_t* weight) {
  parallel_for(0, shape.groups * shape.out.count, 1, [&](int64_t first, int64_t last) {
    for (int64_t channel = first; channel < last; ++channel) {
      const int64_t group = channel / shape.out.count;
      const uint64_t* filter =
          weight + group * shape.group_weight_step + channel % shape.out.count * shape.out.weight_step;
      for (int64_t i = 0; i < shape.in.count; ++i)
        add_terms(shape.axes.data(), shape.axes.data() + kAxes, output + channel * shape.out.image_step,
                  input + (group * shape.in.count + i) * shape.in.image_step, filter + i * shape.in.weight_step);
    }
  });
}

template <class T>
void forward(const Shape& shape, bool pointwise, T* output, const T* input, const T* weight, const T* bias) {
  if constexpr (std::is_integral_v<T>) {
    add_integers(shape, output, input, weight);
  } else if (pointwise) {
    auto loops = pointwise_loops(shape);
    gemm::run_nest<T>({weight, input, output, bias, 1, 1}, loops);
  } else {
    direct(shape, output, input, weight, bias);
  }
}

/// Taps whose positions agree modulo the stride reach the same inputs. Each such set is a phase.
int64_t phases_of(const Axis& axis) { return std::min(axis.taps, axis.stride / std::gcd(axis.stride, axis.dilation)); }

/// The transpose of one phase is a direct convolution of stride one with its taps reversed, and it fills every
/// `stride`th input. `transposed` has the phases that are chosen so far, and this chooses those from `axis` on.
template <class T>
void run_phases(const Shape& shape, Shape& transposed, int axis, T* input, const T* output, const T* weight,
                const T* bias) {
  if (axis == kAxes) return forward(transposed, is_pointwise(shape), input, output, weight, bias);
  const Axis& whole = shape.axes[axis];
  const int64_t common = std::gcd(whole.stride, whole.dilation), period = whole.stride / common;
  for (int64_t tap = 0; tap < phases_of(whole); ++tap) {
    const int64_t reach = tap * whole.dilation - whole.padding;
    const int64_t first = (reach % whole.stride + whole.stride) % whole.stride;
    if (first >= whole.in) continue;
    const int64_t taps = divide_up(whole.taps - tap, period), dilation = whole.dilation / common;
    const int64_t count = (whole.in - first - 1) / whole.stride + 1;
    transposed.axes[axis] = {.in = whole.out,
                             .out = count,
                             .taps = taps,
                             .dilation = dilation,
                             .padding = (taps - 1) * dilation - (first - reach) / whole.stride,
                             .in_step = whole.out_step,
                             .out_step = count > 1 ? whole.in_step * whole.stride : 0,
                             .tap_step = taps > 1 ? -period * whole.tap_step : 0};
    run_phases(shape, transposed, axis + 1, input + first * whole.in_step, output,
               weight + (tap + (taps - 1) * period) * whole.tap_step, bias);
  }
}

template <class Visitor>
void visit_number(ScalarType dtype, Visitor visit) {
  if (dtype == kLong) return visit.template operator()<uint64_t>();
  visit_real(dtype, visit);
}

/// Each element of a patch is a sum over the output channels, which must be long enough to repay adding it.
/// Under a filter that is nearly as large as the image, though, the transpose would multiply little but padding.
bool suits_overlap_add(const Shape& shape) {
  constexpr double kMaxWaste = 64;
  constexpr int64_t kMaxCheapPhases = 4;  // The transpose is a convolution for each phase: four for a stride of 2 by 2.
  constexpr int64_t kFewInputs = 8;       // They leave the transpose's lanes empty, so a shorter sum already wins.
  constexpr int64_t kMinSumForFew = 96, kMinSum = 256;
  int64_t phases = 1;
  double waste = 1;
  for (const Axis& axis : shape.axes) {
    phases *= phases_of(axis);
    waste *= static_cast<double>(axis.in) / static_cast<double>(axis.out) / static_cast<double>(axis.stride);
  }
  if (waste > kMaxWaste) return true;
  return phases > kMaxCheapPhases && shape.out.count >= (shape.in.count <= kFewInputs ? kMinSumForFew : kMinSum);
}

void fill_with_bias(const View& image, const View& bias) {
  if (!bias) return fill.cpu(image, 0);
  Dims strides(image.dim(), 0);
  strides[1] = bias.stride(0);
  copy.cpu(image, bias.restrided(image.sizes(), strides));
}

void for_output(const View& output, const View& input, const View& weight, const View& bias,
                const ConvolutionSteps& steps) {
  if (output.numel() == 0) return;
  if (input.numel() == 0 || output.dtype() == kLong) fill_with_bias(output, bias);
  if (input.numel() == 0) return;
  const Shape shape = shape_of(input, weight, output, bias, steps);
  visit_number(output.dtype(), [&]<class T> {
    forward<T>(shape, is_pointwise(shape), output.as<T>(), input.as<T>(), weight.as<T>(), bias.as<T>());
  });
}

void for_input(const View& input, const View& output, const View& weight, const View& bias,
               const ConvolutionSteps& steps) {
  if (input.numel() == 0) return;
  if (output.numel() == 0) return fill_with_bias(input, bias);
  const Shape shape = shape_of(input, weight, output, bias, steps);
  if (input.dtype() != kLong && suits_overlap_add(shape)) {
    fill_with_bias(input, bias);
    return visit_real(input.dtype(),
                      [&]<class T> { overlap_add<T>(shape, input.as<T>(), output.as<T>(), weight.as<T>()); });
  }
  const bool has_gaps = std::ranges::any_of(shape.axes, [](const Axis& axis) { return phases_of(axis) < axis.stride; });
  if (has_gaps || input.dtype() == kLong) fill_with_bias(input, bias);
  Shape transposed = shape;
  std::swap(transposed.in, transposed.out);
  visit_number(input.dtype(), [&]<class T> {
    run_phases<T>(shape, transposed, 0, input.as<T>(), output.as<T>(), weight.as<T>(), bias.as<T>());
  });
}

void for_weight(const View& weight, const View& input, const View& output, const ConvolutionSteps& steps) {
  if (weight.numel() == 0) return;
  if (input.numel() == 0 || output.numel() == 0) return fill.cpu(weight, 0);
  const Shape shape = shape_of(input, weight, output, {}, steps);
  visit_real(weight.dtype(), [&]<class T> {
    if (!is_pointwise(shape)) return direct_for_weight<T>(shape, weight.as<T>(), input.as<T>(), output.as<T>());
    auto loops = pointwise_loops(shape);
    for (gemm::Loop& loop : loops) std::swap(loop.a, loop.c);
    gemm::run_nest<T>({output.as<T>(), input.as<T>(), weight.as<T>(), nullptr, 1, 0}, loops);
  });
}

}  // namespace
}  // namespace conv

PULLBACK_KERNEL(convolve, conv::for_output);
PULLBACK_KERNEL(convolve_for_input, conv::for_input);
PULLBACK_KERNEL(convolve_for_weight, conv::for_weight);

}  // namespace pullback::kernels
