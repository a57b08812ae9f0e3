#include "shapes/sizes.h"

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/shape.h"

namespace pullback::shapes {

Dims fitted(IntArrayRef sizes, IntArrayRef from) {
  Dims result(sizes);
  int64_t* open = nullptr;
  for (int64_t& size : result) {
    PULLBACK_CHECK(size >= -1, ShapeError, "the size {} in {} is negative.", size, sizes);
    if (size != -1) continue;
    PULLBACK_CHECK(!open, ShapeError, "only one size in {} may be -1.", sizes);
    open = &size, size = 1;
  }
  int64_t numel = 1;
  for (const int64_t size : from) numel *= size;
  const int64_t known = checked_numel(result);
  PULLBACK_CHECK(!open || known != 0, ShapeError,
                 "the -1 in {} stands beside a 0, so no one size fits it. Spell it out.", sizes);
  if (open) *open = numel / known;
  PULLBACK_CHECK((open ? *open * known : known) == numel, ShapeError,
                 "the shape {} does not fit the {} elements of {}. Its sizes must multiply to {}.", sizes, numel, from,
                 numel);
  return result;
}

std::optional<Dims> strides_for_view(const Geometry& geometry, IntArrayRef sizes) {
  if (geometry.is_contiguous()) return packed_strides(sizes);
  // The old dimensions fall into runs of evenly spaced elements, and no new one may straddle two runs.
  const IntArrayRef old_sizes = geometry.sizes(), old_strides = geometry.strides();
  Dims strides(sizes.size());
  int64_t old = geometry.dim() - 1, left_in_run = 1, stride = old_strides[old];
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (left_in_run == 1 && sizes[dim] != 1) {
      while (old_sizes[old] == 1) --old;
      stride = old_strides[old];
      while (old >= 0 && (old_sizes[old] == 1 || old_strides[old] == stride * left_in_run))
        left_in_run *= old_sizes[old--];
    }
    if (left_in_run % sizes[dim] != 0) return std::nullopt;
    strides[dim] = stride;
    stride *= sizes[dim];
    left_in_run /= sizes[dim];
  }
  return strides;
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  PULLBACK_CHECK(!__builtin_add_overflow(a, b, &sum), ShapeError, "the size {} + {} overflows.", a, b);
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  PULLBACK_CHECK(!__builtin_mul_overflow(a, b, &product), ShapeError, "the size {} * {} overflows.", a, b);
  return product;
}

}  // namespace pullback::shapes
