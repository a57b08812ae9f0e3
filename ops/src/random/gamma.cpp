// Gamma draws, and the beta and Dirichlet draws that are made of them. They are carried as logarithms, since a small
// shape gives numbers that underflow. A draw's gradient is that of its quantile.

#include <limits>

#include "elementwise/higher_functions.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/random.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/softmax.h"
#include "random/draws.h"
#include "value_checks.h"

namespace pullback {
namespace {

// In float64.
Tensor checked_shapes(const Tensor& given) {
  draws::check_floating(given.scalar_type());
  Tensor shapes = given.to(kDouble).contiguous();
  check_within(shapes, std::numeric_limits<double>::denorm_min(), std::numeric_limits<double>::max(),
               [](double bad) { fail<ValueError>("a concentration must be positive and finite, not {}.", bad); });
  return shapes;
}

Tensor log_gamma_draws(const Tensor& shapes, const std::optional<Generator>& generator) {
  Tensor logs = allocate(shapes.sizes(), kDouble, shapes.device());
  kernels::draw_log_gamma(raw(logs), take_philox_state(generator), raw(shapes));
  return record("StandardGammaBackward0", std::move(logs),
                wrt(shapes, saving(shapes, kResult), [](const Tensor& grad, const Tensor& shapes, const Tensor& logs) {
                  return grad.mul(elementwise::log_quantile_slope(shapes, logs));
                }));
}

// So that the logarithm of a draw is finite.
double smallest_normal(ScalarType dtype) { return dtype == kDouble ? 0x1p-1022 : dtype == kHalf ? 0x1p-14 : 0x1p-126; }

// Strictly between zero and one.
Tensor as_share(const Tensor& share, ScalarType dtype) {
  const double gap = dtype == kDouble ? 0x1p-53 : dtype == kFloat ? 0x1p-24 : dtype == kHalf ? 0x1p-11 : 0x1p-8;
  return share.clamp(smallest_normal(dtype), 1 - gap).to(dtype);
}

}  // namespace

Tensor _standard_gamma(const Tensor& concentration, const std::optional<Generator>& generator) {
  PULLBACK_OP("_standard_gamma", concentration);
  const ScalarType dtype = concentration.scalar_type();
  return log_gamma_draws(checked_shapes(concentration), generator).exp().clamp_min(smallest_normal(dtype)).to(dtype);
}

Tensor _standard_gamma_grad(const Tensor& concentration, const Tensor& draw) {
  PULLBACK_OP("_standard_gamma_grad", concentration, draw);
  draws::check_floating(concentration.scalar_type());
  const Tensor x = draw.to(kDouble), log_x = x.masked_fill(x.eq(0), 1).log();
  return x.mul(elementwise::log_quantile_slope(concentration.to(kDouble), log_x)).to(concentration.scalar_type());
}

Tensor _sample_dirichlet(const Tensor& concentration, const std::optional<Generator>& generator) {
  PULLBACK_OP("_sample_dirichlet", concentration);
  return as_share(softmax(log_gamma_draws(checked_shapes(concentration), generator), -1), concentration.scalar_type());
}

Tensor _sample_beta(const Tensor& alpha, const Tensor& beta, const std::optional<Generator>& generator) {
  PULLBACK_OP("_sample_beta", alpha, beta);
  const Tensor pairs = stack(broadcast_tensors({alpha, beta})),
               logs = log_gamma_draws(checked_shapes(pairs), generator);
  return as_share(logs[0].sub(logs[1]).sigmoid(), pairs.scalar_type());
}

}  // namespace pullback
