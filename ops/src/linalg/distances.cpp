#include "pullback/kernels/internal/distances.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "autocast.h"
#include "linalg/matrices.h"
#include "pullback/core/function_ref.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/ops/contractions.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"
#include "remedies.h"

// Within this file `x` is `[batch, n, d]`, `y` is `[batch, m, d]`, and their distances are `[batch, n, m]`.
namespace pullback {
namespace {

using namespace matrices;

constexpr int64_t kMaxDifferences = 1 << 18;

// Calls `visit(differences, first, count)` for groups of `x`'s rows that are small enough to stay in the cache. The
// differences are `[batch, count, d, m]`, so that runs are long where points have few coordinates.
void for_each_group(const Tensor& x, const Tensor& y, FunctionRef<void(const Tensor&, int64_t, int64_t)> visit) {
  const int64_t rows = x.size(1), group = divide_up(kMaxDifferences, y.numel() + 1);
  const Tensor others = y.mT().contiguous().unsqueeze(1);
  int64_t first = 0;
  do {
    const int64_t count = std::min(group, rows - first);
    visit(x.narrow(1, first, count).unsqueeze(3).sub(others), first, count);
  } while ((first += group) < rows);
}

Tensor measure(const Tensor& x, const Tensor& y, double p) {
  const NoGradGuard no_history;
  Tensor out = allocate({x.size(0), x.size(1), y.size(1)}, x.scalar_type(), x.device());
  if (p == 1 || p == 2 || x.size(2) == 0)
    kernels::distances(raw(out), raw(x.contiguous()), raw(y.mT().contiguous()),
                       p == 1 ? kernels::Distance::Manhattan : kernels::Distance::Euclidean);
  else
    for_each_group(x, y, [&](const Tensor& differences, int64_t first, int64_t count) {
      out.narrow(1, first, count).copy_(differences.norm(p, 2));
    });
  return out;
}

// For each row of `x`, the weighted sum of its differences from the rows of `y`. The weights are `[batch, m, n]`.
Tensor weighted_differences(const Tensor& weights, const Tensor& x, const Tensor& y) {
  Tensor out = allocate({x.size(0), x.size(2), x.size(1)}, x.scalar_type(), x.device());
  kernels::weighted_differences(raw(out), raw(weights.detach().contiguous()), raw(y.detach().contiguous()),
                                raw(x.detach().mT().contiguous()));
  record_joint("CdistBackwardBackward0", {out}, {weights, x, y}, {weights, x, y}, [](const JointBackward& backward) {
    const Tensor &shares = backward.saved(0), grad = backward.grad_or_zeros();
    if (backward.wants(0)) {
      std::vector<Tensor> groups;
      for_each_group(backward.saved(2), backward.saved(1), [&](const Tensor& differences, int64_t, int64_t) {
        groups.push_back(differences.mul(grad.unsqueeze(1)).sum(2));
      });
      backward.set(0, cat(groups, 1).neg());
    }
    if (backward.wants(1)) backward.set(1, grad.mul(shares.sum(1, true)).mT());
    if (backward.wants(2)) backward.set(2, shares.bmm(grad.mT()).neg());
  });
  return out.mT();
}

// The derivative of each distance with respect to each of its differences.
Tensor slopes(const Tensor& differences, const Tensor& distances, double p) {
  if (p == 1) return differences.sign();
  if (std::isinf(p)) return differences.sign().mul(differences.abs().eq(distances));
  const Tensor ratios = differences.abs().div(distances.masked_fill(distances.eq(0), 1));
  return differences.sign().mul(ratios.masked_fill(differences.eq(0), 1).pow(p - 1));
}

void distances_backward(const JointBackward& backward, double p) {
  const Tensor &x = backward.saved(0), &y = backward.saved(1), &distances = backward.saved(2);
  const Tensor grad = backward.grad_or_zeros();
  if (p == 2) {
    const Tensor weights = grad.div(distances.masked_fill(distances.eq(0), INFINITY));
    if (backward.wants(0)) backward.set(0, weighted_differences(weights.mT(), x, y));
    if (backward.wants(1)) backward.set(1, weighted_differences(weights, y, x));
    return;
  }
  std::vector<Tensor> x_grads;
  Tensor y_grad = zeros_like(y);
  if (p != 0)
    for_each_group(x, y, [&](const Tensor& differences, int64_t first, int64_t count) {
      const auto rows_of = [&](const Tensor& whole) { return whole.narrow(1, first, count).unsqueeze(2); };
      const Tensor pulls = slopes(differences, rows_of(distances), p).mul(rows_of(grad));
      if (backward.wants(0)) x_grads.push_back(pulls.sum(3));
      if (backward.wants(1)) y_grad = y_grad.sub(pulls.sum(1).mT());
    });
  if (backward.wants(0)) backward.set(0, p == 0 ? zeros_like(x) : cat(x_grads, 1));
  if (backward.wants(1)) backward.set(1, y_grad);
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, double p, std::optional<int64_t> compute_mode) {
  PULLBACK_OP("cdist", x1, x2);
  PULLBACK_AUTOCAST(Float32, cdist, x1, x2, p, compute_mode);
  const Tensor first = autocast_up(x1), second = autocast_up(x2);
  check_matrices(first);
  check_matrices(second);
  PULLBACK_CHECK(x1.size(-1) == x2.size(-1), ShapeError, "the points {} and {} must have the same last size.", x1, x2);
  PULLBACK_CHECK(first.scalar_type() == second.scalar_type(), TypeError,
                 "the points are {} and {}. Cast one to the other's dtype.", x1, x2);
  PULLBACK_CHECK(p >= 0, ValueError, "p is {}, but must not be negative.", p);
  PULLBACK_CHECK(!compute_mode || (*compute_mode >= 0 && *compute_mode <= 2), ValueError,
                 "compute_mode is {}, but must be 0, 1 or 2.", *compute_mode);

  const Dims batch = broadcast_sizes(batch_of(x1), batch_of(x2));
  const auto in_one_batch = [&](const Tensor& points) {
    return points.to(compute_dtype(points.scalar_type()))
        .expand(joined(batch, {points.size(-2), points.size(-1)}))
        .reshape({checked_numel(batch), points.size(-2), points.size(-1)});
  };
  const Tensor x = in_one_batch(first), y = in_one_batch(second), distances = measure(x, y, p);
  record_joint("CdistBackward0", {distances}, {x, y}, {x, y, distances},
               [p](const JointBackward& backward) { distances_backward(backward, p); });
  return distances.view(joined(batch, {x.size(1), y.size(1)})).to(first.scalar_type());
}

Tensor pdist(const Tensor& self, double p) {
  PULLBACK_OP("pdist", self);
  PULLBACK_AUTOCAST(Float32, pdist, self, p);
  PULLBACK_CHECK(self.dim() == 2, ShapeError, "the input is {}, but must be a matrix with a point in each row.", self);
  // Each band of rows meets only the rows from its own first one on.
  constexpr int64_t kBand = 128;
  const int64_t rows = self.size(0);
  const Tensor later = ones({std::min(rows, kBand), rows}, self.options().dtype(kBool)).triu(1);
  std::vector<Tensor> bands;
  for (int64_t first = 0; first < rows || bands.empty(); first += kBand) {
    const Tensor band = cdist(self.slice(0, first, first + kBand), self.slice(0, first), p);
    bands.push_back(band.masked_select(later.narrow(0, 0, band.size(0)).narrow(1, 0, band.size(1))));
  }
  return cat(bands);
}

PULLBACK_OP_NOTES(("cdist"), .slope = remedies::kRootAtZero);

}  // namespace pullback
