#include "pullback/core/geometry.h"

#include <algorithm>
#include <new>
#include <ostream>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/pool.h"
#include "pullback/core/internal/shape.h"

namespace pullback {
namespace {

size_t bytes_for(size_t dim) { return sizeof(Geometry) + 2 * dim * sizeof(int64_t); }

int64_t rank_of(MemoryFormat format) { return format == MemoryFormat::ChannelsLast ? 4 : 5; }
bool is_channels_last(MemoryFormat format) {
  return format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d;
}

// Orders list dimensions from the one that varies fastest in memory.
Dims order_of(MemoryFormat format, int64_t rank) {
  Dims order;
  if (is_channels_last(format)) order.push_back(1);
  for (int64_t dim = rank - 1; dim >= 0; --dim)
    if (dim != 1 || !is_channels_last(format)) order.push_back(dim);
  return order;
}

// A dimension with stride zero says nothing of order, and keeps its place.
Dims order_of(IntArrayRef sizes, IntArrayRef strides) {
  Dims order = order_of(MemoryFormat::Contiguous, static_cast<int64_t>(sizes.size()));
  const auto key = [&](int64_t dim) { return std::pair(strides[dim], sizes[dim]); };
  for (size_t i = 0; i < order.size(); ++i)
    for (size_t moving = i, other = i; other-- > 0 && strides[order[moving]] != 0;) {
      if (strides[order[other]] == 0) continue;
      if (key(order[other]) <= key(order[moving])) break;
      std::swap(order[other], order[moving]);
      moving = other;
    }
  return order;
}

bool is_packed_in(const Dims& order, IntArrayRef sizes, IntArrayRef strides) {
  int64_t expected = 1;
  for (const int64_t dim : order) {
    if (sizes[dim] != 1 && strides[dim] != expected) return false;
    expected *= sizes[dim];
  }
  return true;
}

void pack(const Dims& order, IntArrayRef sizes, int64_t* strides) {
  int64_t stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
}

}  // namespace

Geometry* Geometry::with_sizes(IntArrayRef sizes, ScalarType dtype, Device device) {
  PULLBACK_CHECK(sizes.size() <= kMaxDims, ShapeError, "a tensor has at most {} dimensions, not {}.", kMaxDims,
                 sizes.size());
  PULLBACK_CHECK(dtype != ScalarType::Undefined, TypeError, "the dtype is undefined.");
  const int64_t numel = checked_numel(sizes);
  auto* geometry = new (pool::allocate(bytes_for(sizes.size()))) Geometry(sizes.size(), dtype, device);
  geometry->numel_ = numel;
  for (size_t dim = 0; dim < sizes.size(); ++dim) reinterpret_cast<int64_t*>(geometry + 1)[dim] = sizes[dim];
  return geometry;
}

void Geometry::destroy(const Geometry* geometry) noexcept {
  pool::deallocate(const_cast<Geometry*>(geometry), bytes_for(geometry->dim_));
}

void Geometry::classify() {
  if (numel_ == 0) return;
  int64_t expected = 1;
  for (int64_t dim = dim_ - 1; dim >= 0; expected *= sizes()[dim--])
    contiguous_ &= sizes()[dim] == 1 || strides()[dim] == expected;
  dense_ =
      contiguous_ || (span_with_gaps() == numel_ && is_packed_in(order_of(sizes(), strides()), sizes(), strides()));
}

Ref<const Geometry> Geometry::strided(IntArrayRef sizes, IntArrayRef strides, ScalarType dtype, Device device) {
  PULLBACK_CHECK(sizes.size() == strides.size(), ShapeError, "sizes {} and strides {} differ in length.", sizes,
                 strides);
  Geometry* geometry = with_sizes(sizes, dtype, device);
  auto owner = Ref<const Geometry>::adopt(geometry);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    PULLBACK_CHECK(strides[dim] >= 0, ValueError, "the stride {} in {} is negative.", strides[dim], strides);
    geometry->mutable_strides()[dim] = strides[dim];
  }
  int64_t last = 0;
  for (size_t dim = 0; dim < sizes.size() && geometry->numel_ > 0; ++dim) {
    int64_t reach = 0;
    PULLBACK_CHECK(!__builtin_mul_overflow(sizes[dim] - 1, strides[dim], &reach) &&
                       !__builtin_add_overflow(last, reach, &last) && last < int64_t{1} << 59,
                   ShapeError, "sizes {} with strides {} reach past the limit of 2^59 elements.", sizes, strides);
  }
  geometry->classify();
  return owner;
}

Ref<const Geometry> Geometry::packed(IntArrayRef sizes, ScalarType dtype, Device device, MemoryFormat format) {
  Geometry* geometry = with_sizes(sizes, dtype, device);
  auto owner = Ref<const Geometry>::adopt(geometry);
  const int64_t rank = geometry->dim();
  PULLBACK_CHECK(!is_channels_last(format) || rank == rank_of(format), ShapeError,
                 "this channels-last format needs {} dimensions, but the shape is {}.", rank_of(format), sizes);
  pack(order_of(format, rank), sizes, geometry->mutable_strides());
  if (is_channels_last(format)) geometry->classify();
  return owner;
}

Ref<const Geometry> Geometry::densified(ScalarType dtype, Device device) const {
  if (dense_) return dtype == dtype_ && device == device_ ? Ref(this) : strided(sizes(), strides(), dtype, device);
  Dims packed_strides(dim_);
  pack(order_of(sizes(), strides()), sizes(), packed_strides.data());
  return strided(sizes(), packed_strides, dtype, device);
}

int64_t Geometry::span_with_gaps() const {
  int64_t span = 1;
  for (int64_t dim = 0; dim < dim_; ++dim) span += (sizes()[dim] - 1) * strides()[dim];
  return span;
}

bool Geometry::is_contiguous(MemoryFormat format) const {
  if (!is_channels_last(format)) return contiguous_;
  return dim_ == rank_of(format) && is_packed_in(order_of(format, dim_), sizes(), strides());
}

bool Geometry::repeats_elements() const {
  if (dense_) return false;
  // Among the dimensions of smallest stride, more elements than addresses means that two share one.
  int64_t elements = 1, addresses = 1;
  for (const int64_t dim : order_of(sizes(), strides())) {
    if (sizes()[dim] > 1 && strides()[dim] == 0) return true;
    elements *= sizes()[dim];
    addresses += (sizes()[dim] - 1) * strides()[dim];
    if (elements > addresses) return true;
  }
  return false;
}

MemoryFormat Geometry::suggest_memory_format() const {
  if ((dim_ != 4 && dim_ != 5) || numel_ == 0 || strides()[1] == 0) return MemoryFormat::Contiguous;
  const MemoryFormat format = dim_ == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  int64_t least = strides()[1];
  for (const int64_t dim : order_of(format, dim_)) {
    // With one element to a sample, the strides fit either format.
    if (strides()[dim] < least || (dim == 0 && least == strides()[1])) return MemoryFormat::Contiguous;
    least = strides()[dim] * sizes()[dim];
  }
  return format;
}

bool Geometry::same_strides(const Geometry& other) const {
  if (this == &other) return true;
  if (dim_ != other.dim_) return false;
  for (int64_t dim = 0; dim < dim_; ++dim)
    if (sizes()[dim] != other.sizes()[dim] || (sizes()[dim] > 1 && strides()[dim] != other.strides()[dim]))
      return false;
  return true;
}

std::string describe(const Geometry& geometry) {
  const std::string text = message("{} {}", geometry.dtype(), geometry.sizes());
  return geometry.device().is_cpu() ? text : message("{} on {}", text, geometry.device());
}

std::ostream& operator<<(std::ostream& stream, MemoryFormat format) {
  constexpr const char* kNames[] = {"Contiguous", "Preserve", "ChannelsLast", "ChannelsLast3d"};
  return stream << kNames[static_cast<int>(format)];
}

}  // namespace pullback
