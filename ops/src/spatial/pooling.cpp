#include "pullback/ops/pooling.h"

#include <algorithm>
#include <utility>

#include "autocast.h"
#include "dtypes.h"
#include "pullback/kernels/internal/max_pool.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;
using kernels::AxisMap;
using kernels::WindowAxis;
using Pair = std::tuple<Tensor, Tensor>;

// The windows over a tensor's last `rank` dimensions, and the layout in which it is pooled.
struct Pool {
  Pool(const Tensor& self, int rank) : rank(rank), format(format_of(self, rank)) {
    check_images(self, rank);
    if (format != MemoryFormat::Contiguous) windows.interleaved = self.size(1);
    for (int i = 0; i < rank; ++i) axis(i).input = self.size(i - rank);
  }

  WindowAxis& axis(int i) { return windows.axes[3 - rank + i]; }
  const WindowAxis& axis(int i) const { return windows.axes[3 - rank + i]; }
  Dims sizes(int64_t WindowAxis::*side) const {
    Dims sizes;
    for (int i = 0; i < rank; ++i) sizes.push_back(axis(i).*side);
    return sizes;
  }
  Tensor allocate_for(const Tensor& like, int64_t WindowAxis::*side, ScalarType dtype) const {
    return allocate(with_spatial_sizes(like, sizes(side)), dtype, like.device(), format);
  }

  int rank;
  MemoryFormat format;
  kernels::Windows windows;
};

int64_t count_windows(const WindowAxis& axis, bool ceil_mode) {
  const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
  const int64_t slack = axis.input + 2 * axis.padding - reach + (ceil_mode ? axis.stride - 1 : 0);
  if (slack < 0) return 0;
  const int64_t count = slack / axis.stride + 1;
  // Rounding up must not add a window that starts beyond the input.
  return ceil_mode && axis.origin(count - 1) >= axis.input ? count - 1 : count;
}

// Only taps that are further apart than the input is long can all miss it.
bool every_window_is_occupied(const WindowAxis& axis) {
  if (axis.dilation <= axis.input) return true;
  for (int64_t window = 0; window < axis.output; ++window)
    if (axis.taps(window).count <= 0) return false;
  return true;
}

Pool sliding_pool(const Tensor& self, int rank, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
                  IntArrayRef dilation, bool ceil_mode) {
  Pool pool(self, rank);
  const auto kernels = per_axis("kernel_size", kernel_size, rank, 1);
  const auto strides = stride.empty() ? kernels : per_axis("stride", stride, rank, 1);
  const auto paddings = per_axis("padding", padding, rank, 0), dilations = per_axis("dilation", dilation, rank, 1);
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = pool.axis(i);
    axis = {axis.input, 0, kernels[i], strides[i], paddings[i], dilations[i]};
    PULLBACK_CHECK(axis.padding <= axis.kernel / 2, ValueError,
                   "padding is {}, but may be at most half of kernel_size, {}.", padding, kernel_size);
    axis.output = count_windows(axis, ceil_mode);
    PULLBACK_CHECK(axis.output > 0 && every_window_is_occupied(axis), ShapeError,
                   "windows of {} with dilation {} do not fit the input {} with padding {}. Use a smaller window or a "
                   "larger input.",
                   kernel_size, dilation, self, padding);
  }
  return pool;
}

Pool adaptive_pool(const Tensor& self, int rank, IntArrayRef output_size) {
  Pool pool(self, rank);
  const auto outputs = per_axis("output_size", output_size, rank, 0);
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = pool.axis(i);
    axis.output = outputs[i];
    axis.adaptive = axis.output == 0 || axis.input % axis.output != 0;
    if (!axis.adaptive) axis.kernel = axis.stride = axis.input / axis.output;
  }
  return pool;
}

// Sending gradients to the winners and collecting from them are each other's derivatives.
Tensor through_winners(const Tensor& values, const Tensor& winners, const Pool& pool, bool scatter) {
  const Tensor in = dense(values, kernels::stored_dtype(values.scalar_type(), values.device()), pool.format);
  const Tensor out = pool.allocate_for(in, scatter ? &WindowAxis::input : &WindowAxis::output, in.scalar_type());
  (scatter ? kernels::scatter_to_winners : kernels::gather_winners)(raw(out), raw(in), raw(winners), pool.windows);
  return record("MaxPoolBackwardBackward0", out.to(values.scalar_type()),
                wrt(values, saving(winners), [pool, scatter](const Tensor& grad, const Tensor& winners) {
                  return through_winners(grad, winners, pool, !scatter);
                }));
}

Pair max_pool(const char* node, const Tensor& self, const Pool& pool, bool with_indices) {
  if (pool.rank == 3) PULLBACK_AUTOCAST(Float32, max_pool, node, self, pool, with_indices);
  const ScalarType dtype = self.is_floating_point() ? kernels::stored_dtype(self.scalar_type(), self.device()) : kLong;
  const Tensor in = dense(self, dtype, pool.format);
  const Tensor out = pool.allocate_for(in, &WindowAxis::output, in.scalar_type());
  Tensor winners;
  if (with_indices || records(self))
    winners = pool.allocate_for(in, &WindowAxis::output, !with_indices && pool.windows.fits_byte() ? kByte : kLong);
  kernels::max_pool(raw(out), raw(winners), raw(in), pool.windows);
  // The caller may write into the indices where no version counts it, and backward trusts its own.
  const Tensor kept = with_indices && records(self) ? winners.clone() : winners;
  return {record(node, out.to(self.scalar_type()),
                 wrt(self, saving(kept),
                     [pool](const Tensor& grad, const Tensor& winners) {
                       return through_winners(grad, winners, pool, /*scatter=*/true);
                     })),
          winners};
}

// Of the pools over volumes, libtorch keeps channels last in max_pool3d and in a global average alone.
Pair adaptive_max_pool(const char* node, const Tensor& self, int rank, IntArrayRef output_size) {
  const Tensor input = rank == 3 ? self.contiguous() : self;
  return max_pool(node, input, adaptive_pool(input, rank, output_size), /*with_indices=*/true);
}

// A window's divisor is the product of one for each axis.
Tensor average_pool(const char* node, const Tensor& self, const Pool& pool, bool count_include_pad,
                    std::optional<int64_t> divisor_override) {
  check_floating(self);
  PULLBACK_CHECK(divisor_override != 0, ValueError,
                 "divisor_override is 0. Leave it out to divide by the window's size.");
  check_result_fits(self, pool.sizes(&WindowAxis::output));
  std::vector<LinearAxis> maps;
  maps.reserve(pool.rank);
  for (int i = 0; i < pool.rank; ++i) {
    const auto add_window = [=, axis = pool.axis(i)](AxisMap& map, int64_t window) {
      const WindowAxis::Taps taps = axis.taps(window);
      int64_t divisor = taps.count;
      if (count_include_pad) divisor = std::min(axis.kernel, axis.input + axis.padding - axis.origin(window));
      if (divisor_override) divisor = i == 0 ? *divisor_override : 1;
      map.add(taps.first, 1 / static_cast<double>(divisor), taps.count);
    };
    maps.push_back({pool.axis(i).input, pool.axis(i).output, add_window});
  }
  return resample(node, self, std::move(maps), pool.rank == 3 ? MemoryFormat::Contiguous : pool.format);
}

Tensor adaptive_average_pool(const char* node, const Tensor& self, int rank, IntArrayRef output_size) {
  if (rank == 3) PULLBACK_AUTOCAST(Float32, adaptive_average_pool, node, self, rank, output_size);
  const Pool pool = adaptive_pool(self, rank, output_size);
  if (!self.is_floating_point() || pool.sizes(&WindowAxis::output) != Dims(rank, 1))
    return average_pool(node, self, pool, /*count_include_pad=*/false, std::nullopt);
  const int64_t dims[] = {-1, -2, -3};
  const Tensor means = self.mean(IntArrayRef(dims, static_cast<size_t>(rank)), /*keepdim=*/true);
  if (pool.format == MemoryFormat::Contiguous) return means.contiguous();
  const auto channels_last = Geometry::packed(means.sizes(), means.scalar_type(), means.device(), pool.format);
  return means.contiguous().as_strided(means.sizes(), channels_last->strides());
}

Tensor max_unpool(const Tensor& self, const Tensor& indices, int rank, IntArrayRef output_size) {
  PULLBACK_AUTOCAST(Float32, max_unpool, self, indices, rank, output_size);
  check_images(self, rank);
  PULLBACK_CHECK(indices.scalar_type() == kLong, TypeError, "the indices are {}, but must be int64.", indices);
  PULLBACK_CHECK(indices.sizes() == self.sizes(), ShapeError, "the indices are {}, but must have the shape of {}.",
                 indices, self);
  PULLBACK_CHECK(std::cmp_equal(output_size.size(), rank), ValueError, "output_size is {}, but must have {} entries.",
                 output_size, rank);
  const Tensor zeros = allocate_zeros(with_spatial_sizes(self, output_size), self.scalar_type(), self.device());
  return zeros.flatten(-rank)
      .scatter(-1, indices.flatten(-rank), self.flatten(-rank))
      .view(zeros.sizes())
      .contiguous(format_of(self, rank));
}

}  // namespace

// A pool over one dimension has the node of a pool over two, as in libtorch.
#define PULLBACK_POOLS(rank, node_rank)                                                                          \
  Tensor max_pool##rank##d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, \
                           IntArrayRef dilation, bool ceil_mode) {                                               \
    PULLBACK_OP("max_pool" #rank "d", self);                                                                     \
    const Pool pool = sliding_pool(self, rank, kernel_size, stride, padding, dilation, ceil_mode);               \
    return std::get<0>(max_pool("MaxPool" #node_rank "DWithIndicesBackward0", self, pool, false));               \
  }                                                                                                              \
  Pair max_pool##rank##d_with_indices(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride,           \
                                      IntArrayRef padding, IntArrayRef dilation, bool ceil_mode) {               \
    PULLBACK_OP("max_pool" #rank "d_with_indices", self);                                                        \
    const Pool pool = sliding_pool(self, rank, kernel_size, stride, padding, dilation, ceil_mode);               \
    return max_pool("MaxPool" #node_rank "DWithIndicesBackward0", self, pool, true);                             \
  }                                                                                                              \
  Pair adaptive_max_pool##rank##d(const Tensor& self, IntArrayRef output_size) {                                 \
    PULLBACK_OP("adaptive_max_pool" #rank "d", self);                                                            \
    return adaptive_max_pool("AdaptiveMaxPool" #node_rank "DBackward0", self, rank, output_size);                \
  }                                                                                                              \
  Tensor adaptive_avg_pool##rank##d(const Tensor& self, IntArrayRef output_size) {                               \
    PULLBACK_OP("adaptive_avg_pool" #rank "d", self);                                                            \
    return adaptive_average_pool("AdaptiveAvgPool" #node_rank "DBackward0", self, rank, output_size);            \
  }

PULLBACK_POOLS(1, 2)
PULLBACK_POOLS(2, 2)
PULLBACK_POOLS(3, 3)

Tensor avg_pool1d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
                  bool count_include_pad) {
  PULLBACK_OP("avg_pool1d", self);
  const Pool pool = sliding_pool(self, 1, kernel_size, stride, padding, 1, ceil_mode);
  return average_pool("AvgPool2DBackward0", self, pool, count_include_pad, std::nullopt);
}

Tensor avg_pool2d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  PULLBACK_OP("avg_pool2d", self);
  const Pool pool = sliding_pool(self, 2, kernel_size, stride, padding, 1, ceil_mode);
  return average_pool("AvgPool2DBackward0", self, pool, count_include_pad, divisor_override);
}

Tensor avg_pool3d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
                  bool count_include_pad, std::optional<int64_t> divisor_override) {
  PULLBACK_OP("avg_pool3d", self);
  PULLBACK_AUTOCAST(Float32, avg_pool3d, self, kernel_size, stride, padding, ceil_mode, count_include_pad,
                    divisor_override);
  const Pool pool = sliding_pool(self, 3, kernel_size, stride, padding, 1, ceil_mode);
  return average_pool("AvgPool3DBackward0", self, pool, count_include_pad, divisor_override);
}

Tensor max_unpool2d(const Tensor& self, const Tensor& indices, IntArrayRef output_size) {
  PULLBACK_OP("max_unpool2d", self, indices);
  return max_unpool(self, indices, 2, output_size);
}

Tensor max_unpool3d(const Tensor& self, const Tensor& indices, IntArrayRef output_size, IntArrayRef stride,
                    IntArrayRef padding) {
  PULLBACK_OP("max_unpool3d", self, indices);
  per_axis("stride", stride, 3, 1);
  per_axis("padding", padding, 3, 0);
  return max_unpool(self, indices, 3, output_size);
}

}  // namespace pullback
