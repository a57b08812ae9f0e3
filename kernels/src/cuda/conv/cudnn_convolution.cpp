// Brings a convolution into the form that cuDNN takes.

#include <algorithm>
#include <climits>
#include <optional>

#include "cuda/common/cudnn_handle.h"
#include "cuda/conv/cudnn_plan.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels::gpu {
namespace {

// Tensor cores load 16 bytes at a time.
constexpr uintptr_t kAlignment = 16;

/// A line becomes an image of height one.
void add_height(Convolution& convolution) {
  for (const auto role : Convolution::kRoles) {
    View& view = convolution[role];
    view = view.restrided({view.size(0), view.size(1), 1, view.size(2)},
                          {view.stride(0), view.stride(1), view.size(2) * view.stride(2), view.stride(2)});
  }
  auto& [stride, padding, dilation, groups] = convolution.steps;
  stride = {1, stride[0]}, padding = {0, padding[0]}, dilation = {1, dilation[0]};
}

int64_t reach_of(const Convolution& convolution, int axis) {
  return (convolution.weight.size(2 + axis) - 1) * convolution.steps.dilation[axis] + 1;
}

/// The input's sizes with all the padding that is read, and without the positions that are not.
Dims sizes_as_read(const Convolution& convolution) {
  Dims sizes = convolution.input.sizes();
  for (int axis = 0; axis < convolution.input.dim() - 2; ++axis)
    sizes[2 + axis] =
        (convolution.output.size(2 + axis) - 1) * convolution.steps.stride[axis] + reach_of(convolution, axis);
  return sizes;
}

bool is_padded_evenly(const Convolution& convolution) {
  for (int axis = 0; axis < convolution.input.dim() - 2; ++axis) {
    const int64_t room =
        convolution.input.size(2 + axis) + 2 * convolution.steps.padding[axis] - reach_of(convolution, axis);
    if (room < 0 || room / convolution.steps.stride[axis] + 1 != convolution.output.size(2 + axis)) return false;
  }
  return true;
}

// cuDNN counts in 32 bits, also within the padding.
bool is_small_enough(const Convolution& convolution) {
  double padded = 1;
  const Dims read = sizes_as_read(convolution);
  for (int dim = 0; dim < convolution.input.dim(); ++dim) {
    const int64_t margins = dim < 2 ? 0 : 2 * convolution.steps.padding[dim - 2];
    padded *= static_cast<double>(std::max(read[dim], convolution.input.size(dim) + margins));
  }
  return padded <= INT_MAX;
}

bool run_packed(Convolution convolution, MemoryFormat format) {
  const View result = convolution[convolution.unknown];
  std::optional<Temporary> packed[3];
  for (const auto role : Convolution::kRoles) {
    View& view = convolution[role];
    if (view.geometry->is_contiguous(format) && reinterpret_cast<uintptr_t>(view.data) % kAlignment == 0) continue;
    packed[role].emplace(Geometry::packed(view.sizes(), view.dtype(), view.device(), format));
    if (role != convolution.unknown) kernels::copy(*packed[role], view);
    view = *packed[role];
  }
  if (!run_cudnn_plan(convolution, format != MemoryFormat::Contiguous)) return false;
  if (packed[convolution.unknown]) kernels::copy(result, *packed[convolution.unknown]);
  return true;
}

/// cuDNN pads both ends alike, so any other padding is written out.
bool run_with_written_padding(Convolution convolution, MemoryFormat format) {
  const View input = convolution.input;
  const Temporary padded(Geometry::packed(sizes_as_read(convolution), input.dtype(), input.device(), format));
  Dims common = input.sizes();
  int64_t offset = 0;
  for (int dim = 2; dim < input.dim(); ++dim) {
    const int64_t before = std::min(std::exchange(convolution.steps.padding[dim - 2], 0), padded.size(dim));
    common[dim] = std::min(common[dim], padded.size(dim) - before);
    offset += before * padded.stride(dim);
  }
  const View part_of_input = input.restrided(common, input.strides());
  const View part_of_padded = padded.restrided(common, padded.strides(), offset);
  convolution.input = padded;

  if (convolution.unknown != Convolution::kInput) {
    kernels::fill(padded, 0);
    kernels::copy(part_of_padded, part_of_input);
    return run_packed(convolution, format);
  }
  if (!run_packed(convolution, format)) return false;
  kernels::fill(input, 0);
  kernels::copy(part_of_input, part_of_padded);
  return true;
}

// cuDNN's channels-last kernels lack float64.
MemoryFormat format_for(const Convolution& convolution) {
  if (convolution.input.dtype() == kDouble) return MemoryFormat::Contiguous;
  const View& image = convolution.input.is_contiguous() ? convolution.output : convolution.input;
  return image.is_contiguous() ? MemoryFormat::Contiguous : image.geometry->suggest_memory_format();
}

}  // namespace

bool convolve_with_cudnn(Convolution convolution) {
  for (const auto role : Convolution::kRoles)
    if (!Cudnn::takes(convolution[role])) return false;
  if (!is_small_enough(convolution)) return false;
  if (convolution.input.dim() == 3) add_height(convolution);
  return (is_padded_evenly(convolution) ? run_packed : run_with_written_padding)(convolution, format_for(convolution));
}

}  // namespace pullback::kernels::gpu
