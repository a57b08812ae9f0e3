// Brings a convolution into the form that cuDNN takes.

#include <algorithm>
#include <array>
#include <climits>
#include <optional>

#include "cuda/common/cudnn_handle.h"
#include "cuda/common/cudnn_plan.h"
#include "cuda/common/trial.h"
#include "cuda/conv/convolution.h"
#include "cuda/conv/cudnn_legacy.h"
#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels::gpu {
namespace {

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

/// cuDNN counts elements in 32 bits, also within the padding. Zero if even one sample has too many.
int64_t max_samples(const Convolution& convolution) {
  double padded = 1;
  const Dims read = sizes_as_read(convolution);
  for (int dim = 1; dim < convolution.input.dim(); ++dim) {
    const int64_t margins = dim < 2 ? 0 : 2 * convolution.steps.padding[dim - 2];
    padded *= static_cast<double>(std::max(read[dim], convolution.input.size(dim) + margins));
  }
  if (padded > INT_MAX || convolution.weight.numel() > INT_MAX) return 0;
  return INT_MAX / std::max(static_cast<int64_t>(padded), convolution.output.numel() / convolution.output.size(0));
}

/// The tensors are aligned and packed in the one layout, and both ends of the input are padded alike.
bool run_plan(const Convolution& convolution, bool channels_last) {
  const auto& [unknown, input, weight, output, steps] = convolution;
  const auto [operation, views] =
      unknown == Convolution::kOutput  ? std::pair(Graph::kConvolution, std::array{input, weight, output})
      : unknown == Convolution::kInput ? std::pair(Graph::kConvolutionForInput, std::array{output, weight, input})
                                       : std::pair(Graph::kConvolutionForWeight, std::array{output, input, weight});
  Graph graph = graph_of(operation);
  for (const View& view : views) graph.operands.push_back(packed_operand(view.sizes(), view.dtype(), channels_last));
  for (int axis = 0; axis < input.dim() - 2; ++axis) {
    graph.stride[axis] = steps.stride[axis];
    graph.padding[axis] = steps.padding[axis];
    graph.dilation[axis] = steps.dilation[axis];
  }
  graph.channels_last = channels_last;
  graph.tf32 = globalContext().allowTF32CuDNN();

  if (is_on_trial(Trial::kConvolution) && run_cudnn(graph_engines, graph, views, "cuDNN's legacy convolution"))
    return true;
  return run_cudnn(legacy_engines, graph, views,
                   isReducedFloatingType(input.dtype()) ? "float32" : "a much slower kernel");
}

bool run_packed(Convolution convolution, MemoryFormat format) {
  const View result = convolution[convolution.unknown];
  std::optional<Temporary> packed[3];
  for (const auto role : Convolution::kRoles) {
    View& view = convolution[role];
    if (view.geometry->is_contiguous(format) && is_aligned_for_cudnn(view)) continue;
    packed[role].emplace(Geometry::packed(view.sizes(), view.dtype(), view.device(), format));
    if (role != convolution.unknown) kernels::copy(*packed[role], view);
    view = *packed[role];
  }
  if (!run_plan(convolution, format != MemoryFormat::Contiguous)) return false;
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

bool run_whole(const Convolution& convolution) {
  return (is_padded_evenly(convolution) ? run_packed : run_with_written_padding)(convolution, format_for(convolution));
}

View samples_of(const View& images, int64_t first, int64_t count) {
  Dims sizes = images.sizes();
  sizes[0] = std::min(count, sizes[0] - first);
  return images.restrided(sizes, images.strides(), first * images.stride(0));
}

bool run_in_parts(Convolution part, int64_t samples) {
  const auto [unknown, input, weight, output, steps] = part;
  // The weight's gradient is the sum of the parts'.
  std::optional<Temporary> term, sum;
  if (unknown == Convolution::kWeight) {
    part.weight = term.emplace(weight.geometry->densified(weight.dtype(), weight.device()));
    kernels::fill(sum.emplace(weight.geometry->densified(compute_dtype(weight.dtype()), weight.device())), 0);
  }
  for (int64_t first = 0; first < input.size(0); first += samples) {
    part.input = samples_of(input, first, samples), part.output = samples_of(output, first, samples);
    if (!run_whole(part)) return false;
    if (!sum) continue;
    const Input terms[] = {{&*sum, {}}, {&*term, {}}};
    kernels::map(functors::kAdd, sum->dtype(), *sum, terms);
  }
  if (sum) kernels::copy(weight, *sum);
  return true;
}

}  // namespace

bool convolve_with_cudnn(Convolution convolution) {
  if (!Cudnn::takes(convolution.input)) return false;
  if (convolution.input.dim() == 3) add_height(convolution);
  const int64_t samples = max_samples(convolution);
  if (samples >= convolution.input.size(0)) return run_whole(convolution);
  if (samples > 0) return run_in_parts(convolution, samples);
  logging::warn_once(
      "cuDNN takes at most 2^31 elements in a weight, or in a sample with its padding, so the convolution of {} falls "
      "back to a much slower kernel.",
      *convolution.input.geometry);
  return false;
}

}  // namespace pullback::kernels::gpu
