#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/normalization.h"

namespace pullback {
namespace {

/// Clamps the value and leaves the gradient as it was, for bounds that only guard against rounding or a zero divisor.
Tensor bounded(const Tensor& x, const Scalar& low, const std::optional<Scalar>& high) {
  return record("ClampBackward1", x.detach().clamp(low, high), wrt(x, [](const Tensor& grad) { return grad; }));
}

}  // namespace

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  PULLBACK_OP("cosine_similarity", x1, x2);
  const Tensor a = autocast_up(x1), b = autocast_up(x2);
  const ScalarType dtype = result_type(a, b);
  PULLBACK_CHECK(isFloatingType(dtype), TypeError, "neither {} nor {} is floating. Convert them with .to(kFloat).", x1,
                 x2);
  PULLBACK_CHECK(eps >= 0, ValueError, "eps is {}. Pass zero or a small positive number.", eps);
  const Dims sizes = broadcast_sizes(a.sizes(), b.sizes());
  const auto unit = [&](const Tensor& x) {
    const Tensor vectors = in_dtype(x, compute_dtype(dtype)).expand(sizes);
    return vectors.div(bounded(vectors.norm(2, dim, true), eps, std::nullopt));
  };
  return in_dtype(bounded(unit(a).mul(unit(b)).sum(dim), -1, 1), dtype);
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
  PULLBACK_OP("pairwise_distance", x1, x2);
  return autocast_up(x1).sub(autocast_up(x2)).add(eps).norm(p, -1, keepdim);
}

}  // namespace pullback
