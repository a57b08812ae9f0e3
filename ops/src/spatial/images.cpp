#include "spatial/images.h"

#include <memory>
#include <utility>

#include "pullback/core/internal/visit_dtype.h"

namespace pullback::spatial {
namespace {

// A map takes memory for each position along its axis, even where the batch is empty.
constexpr int64_t kLongestAxis = int64_t{1} << 32;

kernels::AxisMaps transposed(const kernels::AxisMaps& maps) {
  auto result = std::make_shared<std::vector<kernels::AxisMap>>();
  result->reserve(maps->size());
  for (const kernels::AxisMap& map : *maps) result->push_back(map.transposed());
  return result;
}

Tensor apply_maps(const char* node, const Tensor& self, const kernels::AxisMaps& maps, MemoryFormat format) {
  Dims sizes;
  for (const kernels::AxisMap& map : *maps) sizes.push_back(map.outputs());
  const Tensor in = dense(self, compute_dtype(self.scalar_type()), format);
  const Tensor out = allocate(with_spatial_sizes(self, sizes), in.scalar_type(), self.device(), format);
  kernels::resample(raw(out), raw(in), maps, format != MemoryFormat::Contiguous);
  return record(node, out.to(self.scalar_type()), wrt(self, [maps, format](const Tensor& grad) {
                  return apply_maps("ResampleBackwardBackward0", grad, transposed(maps), format);
                }));
}

Tensor select_along_axes(const Tensor& self, const std::vector<kernels::AxisMap>& maps, MemoryFormat format) {
  Tensor result = self;
  int64_t dim = self.dim() - static_cast<int64_t>(maps.size());
  for (const kernels::AxisMap& map : maps) {
    const Tensor sources = allocate({map.outputs()}, kLong, kCPU);
    int64_t* source = sources.data_ptr<int64_t>();
    for (int64_t i = 0; i < map.outputs(); ++i) source[i] = map.runs(i)[0].first;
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

Tensor resample(const char* node, const Tensor& self, std::vector<kernels::AxisMap> maps, MemoryFormat format) {
  if (!self.is_floating_point()) return select_along_axes(self, maps, format);
  return apply_maps(node, self, std::make_shared<const std::vector<kernels::AxisMap>>(std::move(maps)), format);
}

void check_result_fits(const Tensor& self, IntArrayRef spatial) {
  for (const int64_t size : spatial)
    PULLBACK_CHECK(size <= kLongestAxis, ShapeError, "the result's sizes would end in {}, but none may exceed {}.",
                   spatial, kLongestAxis);
  allocate(with_spatial_sizes(self, spatial), self.scalar_type(), self.device());
}

}  // namespace pullback::spatial
