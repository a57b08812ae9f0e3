// Activation functions. Each has a fused backward kernel, which is a differentiable op in its turn.

#include "pullback/ops/activations.h"

#include <numbers>

#include "autocast.h"
#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"
#include "pullback/ops/shapes.h"
#include "remedies.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

namespace {

// Saturating functions, whose slopes follow from their results.

Tensor tanh_backward(const Tensor& grad, const Tensor& y) {
  return record("TanhBackwardBackward0", fresh(kTanhBackward, {grad, y}), wrt(grad, saving(y), tanh_backward),
                wrt(y, saving(grad, y), [](const Tensor& outer, const Tensor& grad, const Tensor& y) {
                  return product(outer, grad, y, -2);
                }));
}

Tensor sigmoid_backward(const Tensor& grad, const Tensor& y) {
  return record("SigmoidBackwardBackward0", fresh(kSigmoidBackward, {grad, y}), wrt(grad, saving(y), sigmoid_backward),
                wrt(y, saving(grad, y), [](const Tensor& outer, const Tensor& grad, const Tensor& y) {
                  return product(outer, grad, y - 0.5, -2);
                }));
}

// Rectifiers whose slopes below zero are a tensor.

// `a * b` where `x` is not above zero, and zero elsewhere.
Tensor negative_product(const Tensor& a, const Tensor& b, const Tensor& x) {
  return record("PreluKernelBackwardBackward0", fresh(kNegativeProduct, {a, b, x}),
                wrt(a, saving(b, x), negative_product), wrt(b, saving(a, x), negative_product));
}

Tensor leaky_backward(const Tensor& grad, const Tensor& x, const Tensor& slopes) {
  return record("PreluKernelBackwardBackward0", fresh(kLeakyReluBackward, {grad, x, slopes}),
                wrt(grad, saving(x, slopes), leaky_backward), wrt(x, flat),
                wrt(slopes, saving(grad, x), negative_product));
}

Tensor leaky(const char* node, Into into, const Tensor& x, const Tensor& slopes) {
  return record(
      node, into(kLeakyRelu, {x, slopes}), wrt(x, saving(x, slopes), leaky_backward),
      wrt(slopes, saving(x), [](const Tensor& grad, const Tensor& x) { return negative_product(grad, x, x); }));
}

// Second derivatives. None may meet an overflow far from zero, even in a branch that is not taken.

Tensor sigmoid_slope(const Tensor& x) { return sigmoid(x) * sigmoid(-x); }

Tensor elu_curvature(const Tensor& x, const Settings& settings) {
  const auto [alpha, scale, input_scale] = settings;
  const Tensor is_linear = x > 0;
  return where(is_linear, 0, exp(where(is_linear, 0, x) * input_scale) * (alpha * scale * input_scale * input_scale));
}

Tensor gelu_curvature(const Tensor& x, const Settings&) {
  const Tensor z = square(clamp(x, -40, 40));
  return product(exp(z * -0.5), 2 - z, std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

Tensor tanh_gelu_curvature(const Tensor& given, const Settings&) {
  // The function is x * sigmoid(u), where u = kLinear * x + kCubic * x^3.
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kCubic = 0.044715 * kLinear;
  const Tensor x = clamp(given, -30, 30), z = square(x);
  const Tensor u = x * (z * kCubic + kLinear), rate = z * (3 * kCubic) + kLinear;
  return sigmoid_slope(u) * (z * (12 * kCubic) + 2 * kLinear - product(x, square(rate), tanh(u * 0.5), 1));
}

Tensor silu_curvature(const Tensor& x, const Settings&) { return sigmoid_slope(x) * (2 - x * tanh(x * 0.5)); }

Tensor mish_curvature(const Tensor& x, const Settings&) {
  const Tensor gate = tanh(-log_sigmoid(-x)), s = sigmoid(x);
  return tanh_backward(s, gate) * (2 + x * (1 - s * (1 + 2 * gate)));
}

Tensor softplus_curvature(const Tensor& x, const Settings& settings) {
  const Tensor scaled = x * settings.first;
  return where(scaled > settings.second, 0, sigmoid_slope(scaled) * settings.first);
}

Tensor log_sigmoid_curvature(const Tensor& x, const Settings&) { return -sigmoid_slope(x); }
Tensor hardswish_curvature(const Tensor& x, const Settings&) { return (abs(x) < 3).to(x.scalar_type()) / 3; }

constinit const Slope kThresholdSlope{"ThresholdBackwardBackward0", kThresholdBackward};
constinit const Slope kLeakySlope{"LeakyReluBackwardBackward0", kLeakyReluBackward};
constinit const Slope kShrinkSlope{"HardshrinkBackwardBackward0", kShrinkBackward};
constinit const Slope kHardsigmoidSlope{"HardsigmoidBackwardBackward0", kHardsigmoidBackward};
constinit const Slope kHardswishSlope{"HardswishBackwardBackward0", kHardswishBackward, hardswish_curvature};
constinit const Slope kEluSlope{"EluBackwardBackward0", kEluBackward, elu_curvature};
constinit const Slope kGeluSlope{"GeluBackwardBackward0", kGeluBackward, gelu_curvature};
constinit const Slope kTanhGeluSlope{"GeluBackwardBackward0", kTanhGeluBackward, tanh_gelu_curvature};
constinit const Slope kSiluSlope{"SiluBackwardBackward0", kSiluBackward, silu_curvature};
constinit const Slope kMishSlope{"MishBackwardBackward0", kMishBackward, mish_curvature};
constinit const Slope kSoftplusSlope{"SoftplusBackwardBackward0", kSoftplusBackward, softplus_curvature};
constinit const Slope kLogSigmoidSlope{"LogSigmoidBackwardBackward0", kLogSigmoidBackward, log_sigmoid_curvature};

Tensor activate(const char* node, Into into, const kernels::Functor& functor, const Slope& slope, const Tensor& x,
                const Settings& settings = {}) {
  require_floating(x);
  return record_slope(node, into(functor, {x, settings.first, settings.second, settings.third}), x, slope, settings);
}

void refuse_bool(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.scalar_type() != kBool, TypeError, "it takes numbers, not {}. Convert with .to(kFloat).",
                 tensor);
}

}  // namespace

PULLBACK_ELEMENTWISE(tanh, (), ()) {
  return record("TanhBackward0", into(kTanh, {self}),
                wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return tanh_backward(grad, y); }));
}

PULLBACK_ELEMENTWISE(sigmoid, (), ()) {
  return record(
      "SigmoidBackward0", into(kSigmoid, {self}),
      wrt(self, saving(kResult), [](const Tensor& grad, const Tensor& y) { return sigmoid_backward(grad, y); }));
}

PULLBACK_ELEMENTWISE(relu, (), ()) {
  refuse_bool(self);
  return record("ReluBackward0", into(kRelu, {self}),
                wrt(self, saving(kResult),
                    [](const Tensor& grad, const Tensor& y) { return times_slope(kThresholdSlope, grad, y, {}); }));
}

PULLBACK_ELEMENTWISE_FUNCTIONS(threshold, (const Scalar& threshold, const Scalar& value), (threshold, value)) {
  refuse_bool(self);
  return record_slope("ThresholdBackward0",
                      into(kThreshold, {self, as_element_of(self, threshold), as_element_of(self, value)}), self,
                      kThresholdSlope, {threshold.toDouble()});
}

PULLBACK_ELEMENTWISE_FUNCTIONS(hardtanh, (const Scalar& min, const Scalar& max), (min, max)) {
  refuse_bool(self);
  return record_slope("HardtanhBackward0", into(kClamp, {self, as_element_of(self, min), as_element_of(self, max)}),
                      self, kBetween, {min.toDouble(), max.toDouble()});
}
PULLBACK_ELEMENTWISE_FUNCTIONS(relu6, (), ()) { return hardtanh_into(into, self, 0, 6); }

PULLBACK_ELEMENTWISE_FUNCTIONS(leaky_relu, (const Scalar& negative_slope), (negative_slope)) {
  return activate("LeakyReluBackward0", into, kLeakyRelu, kLeakySlope, self, {negative_slope.toDouble()});
}

Tensor prelu(const Tensor& self, const Tensor& weight) {
  PULLBACK_OP("prelu", self, weight);
  PULLBACK_AUTOCAST(Lower, prelu, self, weight);
  require_floating(self);
  PULLBACK_CHECK(weight.scalar_type() == self.scalar_type(), TypeError,
                 "the input {} and the weight {} differ in dtype. Convert one with .to(dtype).", self, weight);
  const int64_t channels = self.dim() > 1 ? self.size(1) : 1;
  PULLBACK_CHECK(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels), ShapeError,
                 "the weight {} must hold one slope, or one for each of the {} channels of the input {}.", weight,
                 channels, self);
  Dims sizes(self.dim() > 1 ? self.dim() - 1 : 0, 1);
  if (!sizes.empty()) sizes[0] = weight.numel();
  return leaky("PreluKernelBackward0", fresh, self, weight.reshape(sizes));
}
PULLBACK_METHOD(prelu, (const Tensor& weight), (weight))

PULLBACK_ELEMENTWISE_FUNCTIONS(rrelu,
                               (const Scalar& lower, const Scalar& upper, bool training,
                                std::optional<Generator> generator),
                               (lower, upper, training, generator)) {
  const double low = lower.toDouble(), high = upper.toDouble();
  PULLBACK_CHECK(low <= high, ValueError, "the lower slope {} exceeds the upper one, {}. Swap them.", low, high);
  if (!training) return activate("RreluWithNoiseBackward0", into, kLeakyRelu, kLeakySlope, self, {(low + high) / 2});
  require_floating(self);
  return leaky("RreluWithNoiseBackward0", into, self, allocate_like(self).uniform_(low, high, std::move(generator)));
}

PULLBACK_ELEMENTWISE_FUNCTIONS(elu, (const Scalar& alpha, const Scalar& scale, const Scalar& input_scale),
                               (alpha, scale, input_scale)) {
  return activate("EluBackward0", into, kElu, kEluSlope, self,
                  {alpha.toDouble(), scale.toDouble(), input_scale.toDouble()});
}
PULLBACK_ELEMENTWISE_FUNCTIONS(selu, (), ()) { return elu_into(into, self, 1.6732632423543773, 1.0507009873554805, 1); }
PULLBACK_ELEMENTWISE_FUNCTIONS(celu, (const Scalar& alpha), (alpha)) {
  PULLBACK_CHECK(!alpha.equal(0), ValueError, "alpha must not be 0. Use relu for that limit.");
  return activate("CeluBackward0", into, kElu, kEluSlope, self, {alpha.toDouble(), 1, 1 / alpha.toDouble()});
}

PULLBACK_ELEMENTWISE_FUNCTIONS(gelu, (std::string_view approximate), (approximate)) {
  if (approximate == "tanh") return activate("GeluBackward0", into, kTanhGelu, kTanhGeluSlope, self);
  PULLBACK_CHECK(approximate == "none", ValueError, "approximate is \"{}\". Use \"none\" or \"tanh\".", approximate);
  return activate("GeluBackward0", into, kGelu, kGeluSlope, self);
}

PULLBACK_ELEMENTWISE_FUNCTIONS(silu, (), ()) { return activate("SiluBackward0", into, kSilu, kSiluSlope, self); }
PULLBACK_ELEMENTWISE_FUNCTIONS(mish, (), ()) { return activate("MishBackward0", into, kMish, kMishSlope, self); }

PULLBACK_ELEMENTWISE_FUNCTIONS(softplus, (const Scalar& beta, const Scalar& threshold), (beta, threshold)) {
  PULLBACK_AUTOCAST_ELEMENTWISE(Float32, softplus, self, beta, threshold);
  return activate("SoftplusBackward0", into, kSoftplus, kSoftplusSlope, self, {beta.toDouble(), threshold.toDouble()});
}
PULLBACK_ELEMENTWISE_FUNCTIONS(log_sigmoid, (), ()) {
  if (!records(self) || isReducedFloatingType(self.scalar_type()))
    return activate("LogSigmoidBackward0", into, kLogSigmoid, kLogSigmoidSlope, self);
  // Both directions need this exponential, which is most of their work.
  const Tensor decay = fresh(kDecay, {self});
  return record("LogSigmoidBackward0", into(kLogSigmoidOfDecay, {self, decay}),
                wrt(self, saving(self, decay), [](const Tensor& grad, const Tensor& x, const Tensor& decay) {
                  return records(grad, x) ? times_slope(kLogSigmoidSlope, grad, x, {})
                                          : fresh(kLogSigmoidBackwardOfDecay, {grad, x, decay});
                }));
}

PULLBACK_ELEMENTWISE_FUNCTIONS(softsign, (), ()) {
  return record("SoftsignBackward0", into(kSoftsign, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad / square(abs(x) + 1); }));
}

PULLBACK_ELEMENTWISE_FUNCTIONS(softshrink, (const Scalar& lambda), (lambda)) {
  PULLBACK_CHECK(lambda.toDouble() >= 0, ValueError, "lambda is {}, but it must be 0 or more.", lambda);
  return activate("SoftshrinkBackward0", into, kSoftshrink, kShrinkSlope, self, {lambda.toDouble()});
}
PULLBACK_ELEMENTWISE_FUNCTIONS(hardshrink, (const Scalar& lambda), (lambda)) {
  return activate("HardshrinkBackward0", into, kHardshrink, kShrinkSlope, self, {lambda.toDouble()});
}
PULLBACK_METHOD(hardshrink, (const Scalar& lambda), (lambda))

PULLBACK_ELEMENTWISE_FUNCTIONS(hardsigmoid, (), ()) {
  return activate("HardsigmoidBackward0", into, kHardsigmoid, kHardsigmoidSlope, self);
}
PULLBACK_ELEMENTWISE_FUNCTIONS(hardswish, (), ()) {
  return activate("HardswishBackward0", into, kHardswish, kHardswishSlope, self);
}

Tensor glu(const Tensor& self, int64_t dim) {
  PULLBACK_OP("glu", self);
  require_floating(self);
  dim = wrap_dim(dim, self.dim());
  PULLBACK_CHECK(self.dim() > 0 && self.size(dim) % 2 == 0, ShapeError,
                 "dimension {} of {} cannot be halved. Choose one of even size.", dim, self);
  const int64_t half = self.size(dim) / 2;
  const auto formula = [dim, half](const Tensor& grad, const Tensor& x) {
    const Tensor open = sigmoid(x.narrow(dim, half, half));
    return cat({grad * open, sigmoid_backward(grad * x.narrow(dim, 0, half), open)}, dim);
  };
  const Tensor values = self.detach();
  return record("GluBackward0", fresh(kGlu, {values.narrow(dim, 0, half), values.narrow(dim, half, half)}),
                wrt(self, saving(self), formula));
}
Tensor& glu_out(const Tensor& out, const Tensor& self, int64_t dim) {
  PULLBACK_OP("glu_out", self, out);
  return write_out(out, glu(self, dim));
}

PULLBACK_OP_NOTES(("sigmoid"), .traits = kProbabilities);
PULLBACK_OP_NOTES(("sigmoid", "tanh", "hardsigmoid", "softplus", "elu", "gelu", "silu"),
                  .vanishing = remedies::kSaturated);
PULLBACK_OP_NOTES(("hardtanh"), .vanishing = remedies::kClamped);
PULLBACK_OP_NOTES(("relu", "relu6"), .traits = kRectifies,
                  .vanishing =
                      "Its units are dead: no operand that matters is where it has a slope. Check the bias, the "
                      "initialisation and the learning rate, or use leaky_relu.");

}  // namespace pullback
