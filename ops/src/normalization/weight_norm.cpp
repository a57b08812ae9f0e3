#include "autocast.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/reductions.h"

namespace pullback {

Tensor _weight_norm(const Tensor& v, const Tensor& g, int64_t dim) {
  PULLBACK_OP("_weight_norm", v, g);
  const autocast::Off weights_keep_their_dtype;
  const Tensor norms = norm_except_dim(v, 2, dim);
  PULLBACK_CHECK(g.numel() == norms.numel(), ShapeError,
                 "g is {}, but v, {}, has {} slices along dimension {}. Give one norm for each.", g, v, norms.numel(),
                 dim);
  return v * (g.reshape(norms.sizes()) / norms);
}

}  // namespace pullback
