#include "spatial/images.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::spatial {
namespace {

using kernels::AxisMap;
using LinearAxes = std::shared_ptr<const std::vector<LinearAxis>>;

// A map takes time for each position along its axis, even where the batch is empty.
constexpr int64_t kLongestAxis = int64_t{1} << 32;
constexpr int64_t kBlock = 1 << 14;
// With this many lines along an axis, its whole map is smaller than the data.
constexpr int64_t kManyLines = 32;

AxisMap map_of(const LinearAxis& axis, int64_t begin, int64_t end) {
  AxisMap map(axis.inputs, end - begin);
  for (int64_t output = begin; output < end; ++output) axis.add_taps(map, output), map.end_output();
  return map;
}

// The first input that `map` reads, and the one after its last.
std::pair<int64_t, int64_t> reach_of(const AxisMap& map) {
  int64_t begin = map.inputs(), end = 0;
  for (int64_t output = 0; output < map.outputs(); ++output)
    for (const AxisMap::Run& run : map.runs(output))
      begin = std::min(begin, run.first), end = std::max(end, run.first + run.count);
  return {begin, end};
}

// What `map` does with the inputs from `begin` up to `end`.
AxisMap restricted(const AxisMap& map, int64_t begin, int64_t end) {
  AxisMap part(end - begin, map.outputs());
  for (int64_t output = 0; output < map.outputs(); ++output) {
    for (const AxisMap::Run& run : map.runs(output)) {
      const int64_t first = std::max(run.first, begin);
      part.add(first - begin, run.weight, std::min(run.first + run.count, end) - first);
    }
    part.end_output();
  }
  return part;
}

kernels::AxisMaps transposed(const kernels::AxisMaps& maps) {
  auto result = std::make_shared<std::vector<AxisMap>>();
  result->reserve(maps->size());
  for (const AxisMap& map : *maps) result->push_back(map.transposed());
  return result;
}

Tensor apply_maps(const char* node, const Tensor& self, const kernels::AxisMaps& maps, MemoryFormat format) {
  Dims sizes;
  for (const AxisMap& map : *maps) sizes.push_back(map.outputs());
  const Tensor in = dense(self, kernels::stored_dtype(self.scalar_type(), self.device()), format);
  const Tensor out = allocate(with_spatial_sizes(self, sizes), in.scalar_type(), self.device(), format);
  kernels::resample(raw(out), raw(in), maps, format != MemoryFormat::Contiguous);
  return record(node, out.to(self.scalar_type()), wrt(self, [maps, format](const Tensor& grad) {
                  return apply_maps("ResampleBackwardBackward0", grad, transposed(maps), format);
                }));
}

// The maps or their transposes, with that of the axis `cut` built and applied a block at a time.
Tensor apply_in_blocks(const char* node, const Tensor& self, const LinearAxes& axes, size_t cut, MemoryFormat format,
                       bool transpose) {
  const LinearAxis& axis = (*axes)[cut];
  const auto dim = static_cast<int64_t>(self.dim() - axes->size() + cut);
  Dims sizes;
  std::vector<AxisMap> maps;
  for (const LinearAxis& each : *axes) {
    sizes.push_back(transpose ? each.inputs : each.outputs);
    maps.push_back(map_of(each, 0, &each == &axis ? 0 : each.outputs));
  }
  const ScalarType wide = compute_dtype(self.scalar_type());
  const Tensor in = self.detach();
  const Tensor sum = allocate_zeros(Geometry::packed(with_spatial_sizes(self, sizes), wide, self.device(), format));
  const int64_t step = std::clamp<int64_t>(kBlock * axis.outputs / axis.inputs, 1, kBlock);
  for (int64_t begin = 0; begin < axis.outputs; begin += step) {
    const int64_t end = std::min(begin + step, axis.outputs);
    const AxisMap rows = map_of(axis, begin, end);
    for (auto [first, beyond] = reach_of(rows); first < beyond; first += 2 * kBlock) {
      const int64_t last = std::min(first + 2 * kBlock, beyond);
      maps[cut] = restricted(rows, first, last);
      const auto block = std::make_shared<const std::vector<AxisMap>>(maps);
      if (transpose)
        sum.slice(dim, first, last)
            .add_(apply_maps(node, in.slice(dim, begin, end).to(wide), transposed(block), format));
      else
        sum.slice(dim, begin, end).add_(apply_maps(node, in.slice(dim, first, last).to(wide), block, format));
    }
  }
  return record(node, sum.to(self.scalar_type()), wrt(self, [axes, cut, format, transpose](const Tensor& grad) {
                  return apply_in_blocks("ResampleBackwardBackward0", grad, axes, cut, format, !transpose);
                }));
}

Tensor select_along_axes(const Tensor& self, const std::vector<AxisMap>& maps, MemoryFormat format) {
  Tensor result = self;
  int64_t dim = self.dim() - static_cast<int64_t>(maps.size());
  for (const AxisMap& map : maps) {
    const Tensor sources = allocate({map.outputs()}, kLong, kCPU);
    kernels::write_constants(raw(sources), [&] {
      for (int64_t i = 0; i < map.outputs(); ++i) raw(sources).as<int64_t>()[i] = map.runs(i)[0].first;
    });
    result = result.index_select(dim++, sources.to(self.device()));
  }
  return result.contiguous(format);
}

}  // namespace

std::array<int64_t, 3> per_axis(const char* name, IntArrayRef list, int rank, int64_t least) {
  PULLBACK_CHECK(list.size() == 1 || std::cmp_equal(list.size(), rank), ValueError,
                 "{} is {}, but must have one entry, or one for each of {} dimensions.", name, list, rank);
  std::array<int64_t, 3> values{};
  for (int axis = 0; axis < rank; ++axis) {
    values[axis] = list[list.size() == 1 ? 0 : axis];
    PULLBACK_CHECK(values[axis] >= least && values[axis] <= kLargestSetting, ValueError,
                   "{} is {}, but its entries must be from {} to {}.", name, list, least, kLargestSetting);
  }
  return values;
}

void check_images(const Tensor& self, int rank) {
  PULLBACK_CHECK(self.dim() == rank + 1 || self.dim() == rank + 2, ShapeError,
                 "the input is {}, but must have {} or {} dimensions: an optional batch, the channels, and {} more.",
                 self, rank + 1, rank + 2, rank);
  for (const int64_t size : spatial_sizes(self, rank))
    PULLBACK_CHECK(size > 0, ShapeError, "the input is {}, but its last {} dimensions must not be empty.", self, rank);
}

Dims with_spatial_sizes(const Tensor& self, IntArrayRef spatial) {
  Dims sizes(self.sizes().slice(0, self.dim() - spatial.size()));
  sizes.append(spatial);
  return sizes;
}

MemoryFormat format_of(const Tensor& self, int rank) {
  return self.dim() == rank + 2 ? self.suggest_memory_format() : MemoryFormat::Contiguous;
}

Tensor dense(const Tensor& self, ScalarType dtype, MemoryFormat format) {
  if (self.scalar_type() == dtype && self.is_contiguous(format)) return self;
  const NoGradGuard no_history;
  return allocate(self.sizes(), dtype, self.device(), format).copy_(self);
}

Tensor resample(const char* node, const Tensor& self, std::vector<LinearAxis> axes, MemoryFormat format) {
  const auto length = [](const LinearAxis& axis) { return std::max(axis.inputs, axis.outputs); };
  const auto longest = std::ranges::max_element(axes, {}, length);
  if (self.is_floating_point() && length(*longest) > 2 * kBlock && self.numel() / longest->inputs < kManyLines) {
    const size_t cut = longest - axes.begin();
    return apply_in_blocks(node, self, std::make_shared<const std::vector<LinearAxis>>(std::move(axes)), cut, format,
                           false);
  }
  std::vector<AxisMap> maps;
  maps.reserve(axes.size());
  for (const LinearAxis& axis : axes) maps.push_back(map_of(axis, 0, axis.outputs));
  if (!self.is_floating_point()) return select_along_axes(self, maps, format);
  return apply_maps(node, self, std::make_shared<const std::vector<AxisMap>>(std::move(maps)), format);
}

void check_result_fits(const Tensor& self, IntArrayRef spatial) {
  for (const int64_t size : spatial)
    PULLBACK_CHECK(size <= kLongestAxis, ShapeError, "the result's sizes would end in {}, but none may exceed {}.",
                   spatial, kLongestAxis);
  allocate(with_spatial_sizes(self, spatial), self.scalar_type(), self.device());
}

}  // namespace pullback::spatial
