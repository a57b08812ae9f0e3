#include "pullback/core/internal/shape.h"

#include <algorithm>

#include "pullback/core/internal/check.h"

namespace pullback {

void throw_bad_dim(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  fail<IndexError>("dimension {} is out of range: it must be from {} to {}.", dim, -count, count - 1);
}

Dims wrap_dims(IntArrayRef dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t given : dims) {
    const int64_t dim = wrap_dim(given, rank);
    PULLBACK_CHECK(std::find(wrapped.begin(), wrapped.end(), dim) == wrapped.end(), ValueError,
                   "dimension {} appears twice in {}.", dim, dims);
    wrapped.push_back(dim);
  }
  return wrapped;
}

Dims broadcast_sizes(IntArrayRef a, IntArrayRef b) {
  Dims sizes(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= sizes.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1, y = back <= b.size() ? b[b.size() - back] : 1;
    PULLBACK_CHECK(x == y || x == 1 || y == 1, ShapeError,
                   "shapes {} and {} do not broadcast: {} meets {} in dimension -{}. Counted from the end, sizes must "
                   "be equal or 1; line them up with unsqueeze or reshape.",
                   a, b, x, y, back);
    sizes[sizes.size() - back] = x == 1 ? y : x;
  }
  return sizes;
}

bool broadcasts_to(IntArrayRef from, IntArrayRef to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(), [](int64_t a, int64_t b) { return a == b || a == 1; });
}

int64_t checked_numel(IntArrayRef sizes) {
  // An empty tensor's strides must not overflow either, so zeros are left out of the product. The limit leaves room to
  // count bytes.
  constexpr int64_t kMaxElements = int64_t{1} << 59;
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    PULLBACK_CHECK(size >= 0, ShapeError, "the size {} in {} is negative.", size, sizes);
    empty |= size == 0;
    PULLBACK_CHECK(size == 0 || (!__builtin_mul_overflow(product, size, &product) && product <= kMaxElements),
                   ShapeError, "the shape {} has too many elements: the limit is 2^59.", sizes);
  }
  return empty ? 0 : product;
}

}  // namespace pullback
