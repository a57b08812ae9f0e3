#include <algorithm>

#include "autocast.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/ops/reductions.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

void check_weights(const char* name, const Tensor& weights, int64_t observations) {
  PULLBACK_CHECK(weights.dim() <= 1 && weights.numel() == observations, ShapeError,
                 "the {} must be a vector with one for each of the {} observations, not {}.", name, observations,
                 weights);
  const Tensor all = func::across_examples(weights);
  PULLBACK_CHECK(all.ge(0).all().item<bool>(), ValueError, "the {} must be 0 or more, but one is {}.", name,
                 all.min().item());
}

}  // namespace

Tensor cov(const Tensor& self, int64_t correction, const std::optional<Tensor>& frequencies,
           const std::optional<Tensor>& importances) {
  PULLBACK_OP("cov", self, frequencies, importances);
  const autocast::Off full_precision;
  PULLBACK_CHECK(self.dim() <= 2, ShapeError, "the input must have a row for each variable, and not be {}.", self);
  PULLBACK_CHECK(self.scalar_type() != kBool, TypeError, "the input cannot be {}. Convert with .to(kFloat).", self);
  const ScalarType dtype = self.is_floating_point() ? self.scalar_type() : get_default_dtype_as_scalartype();
  const Tensor rows = (self.dim() == 2 ? self : self.reshape({1, self.numel()})).to(compute_dtype(dtype));
  const int64_t observations = rows.size(1);
  const Tensor &counts = or_undefined(frequencies), &shares = or_undefined(importances);

  if (!counts.defined() && !shares.defined()) {
    const Tensor deviations = centred(rows, 1);
    const double divisor = std::max(static_cast<double>(observations) - static_cast<double>(correction), 0.0);
    return deviations.mm(deviations.t()).div(divisor).to(dtype).squeeze();
  }

  Tensor weights = rows.new_ones(observations);
  if (counts.defined()) {
    PULLBACK_CHECK(isIntegralType(counts.scalar_type(), false), TypeError,
                   "the frequencies must be integers, not {}. Pass other weights as importances.", counts);
    check_weights("frequencies", counts, observations);
    weights = weights.mul(counts);
  }
  if (shares.defined()) {
    PULLBACK_CHECK(shares.is_floating_point(), TypeError, "the importances must be floating, not {}.", shares);
    check_weights("importances", shares, observations);
    weights = weights.mul(shares).to(rows.scalar_type());
  }
  const Tensor total = weights.sum();
  PULLBACK_CHECK(func::across_examples(total).gt(0).all().item<bool>(), ValueError,
                 "the weights add up to 0. Give some observation a weight.");
  const auto about_mean = [&](const Tensor& x) { return x.sub(x.mul(weights).sum(1, true).div(total)); };
  // The second pass takes off what rounding left of the mean.
  const Tensor deviations = about_mean(about_mean(rows));
  const Tensor divisor =
      shares.defined() ? total.sub(weights.mul(shares).sum().div(total), correction) : total.sub(correction);
  return deviations.mm(deviations.mul(weights).t()).div(divisor.clamp_min(0)).to(dtype).squeeze();
}

Tensor corrcoef(const Tensor& self) {
  PULLBACK_OP("corrcoef", self);
  const bool narrow = isReducedFloatingType(self.scalar_type());
  const Tensor covariances = cov(narrow ? self.to(kFloat) : self);
  const Tensor deviations = (covariances.dim() == 0 ? covariances : covariances.diagonal()).sqrt();
  // Rounding may take a correlation past one.
  const Tensor correlations =
      covariances.div(deviations).div(covariances.dim() == 0 ? deviations : deviations.unsqueeze(1)).clamp(-1, 1);
  return narrow ? correlations.to(self.scalar_type()) : correlations;
}

Tensor Tensor::cov(int64_t correction, const std::optional<Tensor>& frequencies,
                   const std::optional<Tensor>& importances) const {
  PULLBACK_FORWARD(pullback::cov(*this, correction, frequencies, importances));
}
Tensor Tensor::corrcoef() const { PULLBACK_FORWARD(pullback::corrcoef(*this)); }

}  // namespace pullback
