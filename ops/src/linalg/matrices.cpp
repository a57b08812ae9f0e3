#include "linalg/matrices.h"

#include <algorithm>
#include <string>
#include <utility>

#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/factories.h"

namespace pullback::matrices {

void check_matrices(const Tensor& a) {
  PULLBACK_CHECK(a.dim() >= 2, ShapeError, "the input is {}, but must be a matrix or a batch of them.", a);
  PULLBACK_CHECK(is_differentiable(a), TypeError, "the input is {}, but must be floating. Cast it with to(kFloat).", a);
}

void check_square(const Tensor& a) {
  check_matrices(a);
  PULLBACK_CHECK(a.size(-2) == a.size(-1), ShapeError, "the input is {}, but its last two sizes must be equal.", a);
}

void check_system(const Tensor& a, const Tensor& b, bool left) {
  check_square(a);
  PULLBACK_CHECK(b.dim() >= 2 && b.size(left ? -2 : -1) == a.size(-1), ShapeError,
                 "the matrix is {}, so the right-hand side {} must be a matrix of {} {}.", a, b, a.size(-1),
                 left ? "rows" : "columns");
  PULLBACK_CHECK(b.scalar_type() == a.scalar_type(), TypeError,
                 "the matrix is {} and the right-hand side {}. Cast one to the other's dtype.", a, b);
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.sizes() == a.sizes().slice(0, a.dim() - 1);
}

Dims joined(IntArrayRef batch, IntArrayRef sizes) {
  Dims all(batch);
  all.append(sizes);
  return all;
}

Tensor allocate_matrices(IntArrayRef batch, int64_t rows, int64_t columns, const Tensor& like) {
  Dims strides(Geometry::packed(joined(batch, {columns, rows}), like.scalar_type(), like.device())->strides());
  std::swap(strides[batch.size()], strides.back());
  return allocate(Geometry::strided(joined(batch, {rows, columns}), strides, like.scalar_type(), like.device()));
}

Tensor identity_like(const Tensor& square) { return eye(square.size(-1), square.options()); }

StridedView over_batch(const Tensor& a, IntArrayRef batch) {
  return raw(a.detach().expand(joined(batch, {a.size(-2), a.size(-1)})));
}

StridedView transposed_view(const Tensor& a) { return a.defined() ? raw(a.detach().mT()) : StridedView(); }

void check_info(const Tensor& info, const char* problem) {
  if (info.numel() == 0) return;
  kernels::verify(raw(info.cpu().contiguous()), [problem](const StridedView& host) {
    const int32_t *codes = host.as<int32_t>(), *end = codes + host.numel();
    const int32_t* failed = std::find_if(codes, end, [](int32_t code) { return code != 0; });
    if (failed == end) return;
    const std::string which = host.dim() == 0 ? "the matrix" : message("matrix {} of the batch", failed - codes);
    fail<LinAlgError>("{} {}", which, message(problem, *failed));
  });
}

}  // namespace pullback::matrices
