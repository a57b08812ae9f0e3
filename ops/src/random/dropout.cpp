#include <cmath>

#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/ops/random.h"
#include "random/draws.h"

namespace pullback {
namespace {

enum class Dropped { Elements, Channels };

// Whether there is anything to do, once the arguments are checked.
bool drops(const Tensor& input, double p, bool train) {
  draws::check_probability(p);
  if (p == 0 || input.numel() == 0) return false;
  mistakes::note_dropout(input, train);
  if (!train) return false;
  PULLBACK_CHECK(input.is_floating_point(), TypeError, "the input must be floating, not {}. Convert it with to.",
                 input);
  return true;
}

// Zero with probability `p`, and else `value`.
Tensor mask_for(const Tensor& input, Dropped unit, double p, double value) {
  const draws::Draw draw = draws::bernoulli(input.scalar_type(), 1 - p, value);
  if (unit == Dropped::Elements) return draws::fill(allocate_like(input), draw, std::nullopt);
  PULLBACK_CHECK(input.dim() >= 2, ShapeError, "{} has no channels: it needs a batch and a channel dimension.", input);
  Dims sizes(input.sizes().slice(0, 2));
  sizes.resize(input.dim(), 1);
  return draws::fill(allocate(sizes, input.scalar_type(), input.device()), draw, std::nullopt);
}

double survivors_scale(double p) { return p == 1 ? 0 : 1 / (1 - p); }

Tensor scaled_mask(const Tensor& input, Dropped unit, double p) { return mask_for(input, unit, p, survivors_scale(p)); }

// Dropped elements take SELU's limit at minus infinity, and an affine map then restores the mean and the variance.
Tensor saturate(const Tensor& input, Dropped unit, double p) {
  constexpr double kSaturation = 1.7580993408473766;
  const double scale = p == 1 ? 0 : 1 / std::sqrt((1 - p) * (1 + p * kSaturation * kSaturation));
  const Tensor mask = mask_for(input, unit, p, scale);
  return input.mul(mask).add_(mask.add(scale * (p - 1)), kSaturation);
}

}  // namespace

Tensor dropout(const Tensor& input, double p, bool train) {
  PULLBACK_OP("dropout", input);
  return drops(input, p, train) ? input.mul(scaled_mask(input, Dropped::Elements, p)) : input;
}

Tensor& dropout_(const Tensor& input, double p, bool train) {
  PULLBACK_OP("dropout_", input);
  return drops(input, p, train) ? input.mul_(scaled_mask(input, Dropped::Elements, p)) : as_result(input);
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& input, double p, std::optional<bool> train) {
  PULLBACK_OP("native_dropout", input);
  if (!drops(input, p, train.value_or(true))) return {input.clone(), input.new_ones(input.sizes(), kBool)};
  const Tensor mask = scaled_mask(input, Dropped::Elements, p);
  return {input.mul(mask), mask.to(kBool)};
}

Tensor feature_dropout(const Tensor& input, double p, bool train) {
  PULLBACK_OP("feature_dropout", input);
  return drops(input, p, train) ? input.mul(scaled_mask(input, Dropped::Channels, p)) : input;
}

Tensor& feature_dropout_(const Tensor& input, double p, bool train) {
  PULLBACK_OP("feature_dropout_", input);
  return drops(input, p, train) ? input.mul_(scaled_mask(input, Dropped::Channels, p)) : as_result(input);
}

Tensor alpha_dropout(const Tensor& input, double p, bool train) {
  PULLBACK_OP("alpha_dropout", input);
  return drops(input, p, train) ? saturate(input, Dropped::Elements, p) : input;
}

Tensor& alpha_dropout_(const Tensor& input, double p, bool train) {
  PULLBACK_OP("alpha_dropout_", input);
  if (!drops(input, p, train)) return as_result(input);
  return write_in_place(input, [&] { return saturate(input, Dropped::Elements, p); });
}

Tensor feature_alpha_dropout(const Tensor& input, double p, bool train) {
  PULLBACK_OP("feature_alpha_dropout", input);
  return drops(input, p, train) ? saturate(input, Dropped::Channels, p) : input;
}

Tensor& feature_alpha_dropout_(const Tensor& input, double p, bool train) {
  PULLBACK_OP("feature_alpha_dropout_", input);
  if (!drops(input, p, train)) return as_result(input);
  return write_in_place(input, [&] { return saturate(input, Dropped::Channels, p); });
}

}  // namespace pullback
