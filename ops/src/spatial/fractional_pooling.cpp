// Max pools whose windows start at uneven steps.

#include <algorithm>

#include "autocast.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/pooling.h"

namespace pullback {
namespace {

// Where each of `count` windows starts, for every channel's `offsets` in [0, 1). The last one starts at `last`.
Tensor window_starts(const Tensor& offsets, int64_t count, int64_t last) {
  const double step = count > 1 ? static_cast<double>(last) / static_cast<double>(count - 1) : 0;
  const Tensor shift = offsets.unsqueeze(-1);
  Tensor starts = (((arange(count, shift.options()) + shift) * step).floor() - (shift * step).floor()).to(kLong);
  starts.select(-1, count - 1).fill_(last);
  return starts;
}

// Pools at every position, and then picks each channel's windows, one dimension after another.
Tensor::Pair fractional_pool(int64_t dims, const Tensor& input, IntArrayRef kernel, IntArrayRef output_size,
                             const Tensor& given_samples) {
  const int64_t leading = input.dim() - dims;
  PULLBACK_CHECK(leading == 1 || leading == 2, ShapeError, "the input must have {} or {} dimensions, but is {}.",
                 dims + 1, dims + 2, input);
  PULLBACK_CHECK(std::ssize(output_size) == dims, ValueError, "output_size must have {} entries, but is {}.", dims,
                 output_size);
  const Dims sample_sizes{leading == 2 ? input.size(0) : 1, input.size(leading - 1), dims};
  PULLBACK_CHECK(given_samples.sizes() == IntArrayRef(sample_sizes), ShapeError,
                 "_random_samples must be {} for the input {}, but is {}.", sample_sizes, input, given_samples);
  auto [values, indices] =
      dims == 2 ? max_pool2d_with_indices(input, kernel, 1) : max_pool3d_with_indices(input, kernel, 1);
  for (int64_t i = 0; i < dims; ++i)
    PULLBACK_CHECK(output_size[i] >= 1 && output_size[i] <= values.size(leading + i), ShapeError,
                   "windows of {} cannot give an output of {} from the input {}.", kernel, output_size, input);
  const Tensor samples = given_samples.detach().to(input.device());
  for (int64_t i = 0; i < dims; ++i) {
    const int64_t dim = leading + i;
    Dims sizes = values.sizes(), line(input.dim(), 1);
    sizes[dim] = line[dim] = output_size[i];
    std::copy_n(sizes.begin(), leading, line.begin());
    // As in libtorch, an image's samples are (width, height), and a volume's (depth, height, width).
    const Tensor offsets = samples.select(2, dims == 2 ? 1 - i : i);
    const Tensor starts = window_starts(offsets, sizes[dim], values.size(dim) - 1).view(line).expand(sizes);
    values = values.gather(dim, starts);
    indices = indices.gather(dim, starts);
  }
  return {values, indices};
}

}  // namespace

Tensor::Pair fractional_max_pool2d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size,
                                   const Tensor& random_samples) {
  PULLBACK_OP("fractional_max_pool2d", self, on_any_device(random_samples));
  PULLBACK_AUTOCAST(Float32, fractional_max_pool2d, self, kernel_size, output_size, random_samples);
  return fractional_pool(2, self, kernel_size, output_size, random_samples);
}

Tensor::Pair fractional_max_pool3d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size,
                                   const Tensor& random_samples) {
  PULLBACK_OP("fractional_max_pool3d", self, on_any_device(random_samples));
  PULLBACK_AUTOCAST(Float32, fractional_max_pool3d, self, kernel_size, output_size, random_samples);
  return fractional_pool(3, self, kernel_size, output_size, random_samples);
}

}  // namespace pullback
