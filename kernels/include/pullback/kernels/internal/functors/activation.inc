// Activations, each beside the product of a gradient and its slope.

#define PULLBACK_ACTIVATION_FUNCTORS(X)  \
  X(Tanh, kReals | kCostly)              \
  X(TanhBackward, kReals)                \
  X(Sigmoid, kReals | kCostly)           \
  X(SigmoidBackward, kReals)             \
  X(Relu, kNumbers)                      \
  X(Threshold, kNumbers)                 \
  X(ThresholdBackward, kReals)           \
  X(BetweenBackward, kReals)             \
  X(LeakyRelu, kReals)                   \
  X(LeakyReluBackward, kReals)           \
  X(NegativeProduct, kReals)             \
  X(Softshrink, kReals)                  \
  X(Hardshrink, kReals)                  \
  X(ShrinkBackward, kReals)              \
  X(Softsign, kReals)                    \
  X(Hardsigmoid, kReals)                 \
  X(HardsigmoidBackward, kReals)         \
  X(Hardswish, kReals)                   \
  X(HardswishBackward, kReals)           \
  X(Elu, kReals | kCostly)               \
  X(EluBackward, kReals | kCostly)       \
  X(Gelu, kReals | kCostly)              \
  X(GeluBackward, kReals | kCostly)      \
  X(TanhGelu, kReals | kCostly)          \
  X(TanhGeluBackward, kReals | kCostly)  \
  X(Glu, kReals | kCostly)               \
  X(Silu, kReals | kCostly)              \
  X(SiluBackward, kReals | kCostly)      \
  X(Mish, kReals | kCostly)              \
  X(MishBackward, kReals | kCostly)      \
  X(Softplus, kReals | kCostly)          \
  X(SoftplusBackward, kReals | kCostly)  \
  X(Decay, kReals | kCostly)             \
  X(LogSigmoidOfDecay, kReals | kCostly) \
  X(LogSigmoidBackwardOfDecay, kReals)   \
  X(LogSigmoid, kReals | kCostly)        \
  X(LogSigmoidBackward, kReals | kCostly)

#ifdef PULLBACK_FUNCTOR

PULLBACK_FUNCTOR(Tanh, V x) { return tanh(x); }
PULLBACK_FUNCTOR(TanhBackward, V grad, V y) { return grad * mul_add(-y, y, 1); }

PULLBACK_FUNCTOR(Sigmoid, V x) {
  const V e = exp(-abs(x));
  return select(x < 0, e, 1) / (1 + e);
}
PULLBACK_FUNCTOR(SigmoidBackward, V grad, V y) { return grad * (1 - y) * y; }
PULLBACK_FUNCTOR(Glu, V value, V gate) { return value * Sigmoid::of(gate); }

PULLBACK_FUNCTOR(Relu, V x) { return at_least(x, 0); }
PULLBACK_FUNCTOR(Threshold, V x, V threshold, V value) { return select(x <= threshold, value, x); }
PULLBACK_FUNCTOR(ThresholdBackward, V grad, V x, V threshold) { return zero_if(x <= threshold, grad); }
// A bound of NaN is none.
PULLBACK_FUNCTOR(BetweenBackward, V grad, V x, V low, V high) {
  return zero_if(x <= low || x >= high || is_nan(x), grad);
}

PULLBACK_FUNCTOR(LeakyRelu, V x, V slope) { return select(x > 0, x, x * slope); }
PULLBACK_FUNCTOR(LeakyReluBackward, V grad, V x, V slope) { return select(x > 0, grad, grad * slope); }
PULLBACK_FUNCTOR(NegativeProduct, V a, V b, V x) { return zero_if(x > 0, a * b); }

PULLBACK_FUNCTOR(Softshrink, V x, V lambda) { return zero_if(abs(x) <= lambda, x - copy_sign(lambda, x)); }
PULLBACK_FUNCTOR(Hardshrink, V x, V lambda) { return zero_if(abs(x) <= lambda, x); }
PULLBACK_FUNCTOR(ShrinkBackward, V grad, V x, V lambda) { return zero_if(abs(x) <= lambda, grad); }

PULLBACK_FUNCTOR(Softsign, V x) { return x / (1 + abs(x)); }

PULLBACK_FUNCTOR(Hardsigmoid, V x) { return at_most(at_least(x + 3, 0), 6) / 6; }
PULLBACK_FUNCTOR(HardsigmoidBackward, V grad, V x) { return zero_unless(abs(x) < 3, grad * (1. / 6)); }
PULLBACK_FUNCTOR(Hardswish, V x) { return x * Hardsigmoid::of(x); }
PULLBACK_FUNCTOR(HardswishBackward, V grad, V x) {
  return zero_if(x <= -3, select(x < 3, grad * mul_add(x, 1. / 3, 0.5), grad));
}

PULLBACK_FUNCTOR(Elu, V x, V alpha, V scale, V input_scale) {
  return select(x > 0, x, alpha * expm1(at_most(x, 0) * input_scale)) * scale;
}
PULLBACK_FUNCTOR(EluBackward, V grad, V x, V alpha, V scale, V input_scale) {
  return grad * scale * select(x <= 0, alpha * input_scale * exp(at_most(x, 0) * input_scale), 1);
}

template <class V>
PULLBACK_SIMD V normal_cdf(V x) {
  return mul_add(erf(x * (std::numbers::sqrt2 / 2)), 0.5, 0.5);
}
PULLBACK_FUNCTOR(Gelu, V x) { return x * normal_cdf(x); }
PULLBACK_FUNCTOR(GeluBackward, V grad, V x) {
  constexpr double kPeakDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return grad * mul_add(x * kPeakDensity, exp(x * x * -0.5), normal_cdf(x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits in the tail.
inline constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;
PULLBACK_FUNCTOR(TanhGelu, V x) { return x * Sigmoid::of(x * mul_add(x * x, kGeluCubic, kGeluLinear)); }
PULLBACK_FUNCTOR(TanhGeluBackward, V grad, V x) {
  const V near = at_most(at_least(x, -30), 30), square = near * near;
  const V gate = Sigmoid::of(near * mul_add(square, kGeluCubic, kGeluLinear));
  return grad * gate * mul_add(near * (1 - gate), mul_add(square, 3 * kGeluCubic, kGeluLinear), 1);
}

PULLBACK_FUNCTOR(Silu, V x) { return x * Sigmoid::of(x); }
PULLBACK_FUNCTOR(SiluBackward, V grad, V x) {
  const V gate = Sigmoid::of(x);
  return grad * gate * mul_add(x, 1 - gate, 1);
}

// With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2), which rounds to 1 from x = 21.
PULLBACK_FUNCTOR(Mish, V x) {
  const V e = exp(at_most(x, 21)), n = e * (e + 2);
  return x * (n / (n + 2));
}
PULLBACK_FUNCTOR(MishBackward, V grad, V x) {
  const V near = at_most(x, 21), e = exp(near), n = e * (e + 2), divisor = n + 2;
  return grad * ((n + near * e * (e + 1) * 4 / divisor) / divisor);
}

PULLBACK_FUNCTOR(Decay, V x) { return exp(-abs(x)); }
PULLBACK_FUNCTOR(LogSigmoidOfDecay, V x, V decay) { return at_most(x, 0) - log1p(decay); }
PULLBACK_FUNCTOR(LogSigmoidBackwardOfDecay, V grad, V x, V decay) {
  return grad * (select(x > 0, decay, 1) / (1 + decay));
}
PULLBACK_FUNCTOR(LogSigmoid, V x) { return LogSigmoidOfDecay::of(x, Decay::of(x)); }
PULLBACK_FUNCTOR(LogSigmoidBackward, V grad, V x) { return LogSigmoidBackwardOfDecay::of(grad, x, Decay::of(x)); }

PULLBACK_FUNCTOR(Softplus, V x, V beta, V threshold) {
  const V scaled = x * beta;
  return select(scaled > threshold, x, (at_least(scaled, 0) + log1p(exp(-abs(scaled)))) / beta);
}
PULLBACK_FUNCTOR(SoftplusBackward, V grad, V x, V beta, V threshold) {
  return select(x * beta > threshold, grad, grad * Sigmoid::of(x * beta));
}

#endif
