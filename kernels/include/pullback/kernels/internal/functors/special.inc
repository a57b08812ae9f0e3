// The rarer circular, hyperbolic and special functions.

#define PULLBACK_SPECIAL_FUNCTORS(X) \
  X(Tan, kReals | kCostly)           \
  X(Asin, kReals | kCostly)          \
  X(Acos, kReals | kCostly)          \
  X(Atan, kReals | kCostly)          \
  X(Atan2, kReals | kCostly)         \
  X(Sinc, kReals | kCostly)          \
  X(SincBackward, kReals | kCostly)  \
  X(Sinh, kReals | kCostly)          \
  X(Cosh, kReals | kCostly)          \
  X(Asinh, kReals | kCostly)         \
  X(Acosh, kReals | kCostly)         \
  X(Atanh, kReals | kCostly)         \
  X(Erf, kReals | kCostly)           \
  X(Erfc, kReals | kCostly)          \
  X(Erfinv, kReals | kCostly)        \
  X(Lgamma, kReals | kCostly)        \
  X(Polygamma, kReals | kCostly)

#ifdef PULLBACK_FUNCTOR

PULLBACK_FUNCTOR(Tan, V x) { return tan(x); }
PULLBACK_FUNCTOR(Asin, V x) { return asin(x); }
PULLBACK_FUNCTOR(Acos, V x) { return acos(x); }
PULLBACK_FUNCTOR(Atan, V x) { return atan(x); }
PULLBACK_FUNCTOR(Atan2, V y, V x) { return atan2(y, x); }

// Whole half-turns are taken off before the multiplication by pi, so the zeros are exact.
PULLBACK_FUNCTOR(Sinc, V x) {
  const V whole = round_to_even(x), sine = sin((x - whole) * std::numbers::pi);
  return select(x == 0, 1, select(floor(whole * 0.5) * 2 == whole, sine, -sine) / (x * std::numbers::pi));
}
// The quotient cancels near zero, where the series takes over.
PULLBACK_FUNCTOR(SincBackward, V grad, V x) {
  const V angle = x * std::numbers::pi, z = angle * angle;
  const V series = mul_add(mul_add(mul_add(z, 1. / 45360, -1. / 840), z, 1. / 30), z, -1. / 3);
  return grad * select(abs(x) < 0.03, angle * series * std::numbers::pi, (cos(angle) - Sinc::of(x)) / x);
}

PULLBACK_FUNCTOR(Sinh, V x) { return sinh(x); }
PULLBACK_FUNCTOR(Cosh, V x) { return cosh(x); }
PULLBACK_FUNCTOR(Asinh, V x) { return asinh(x); }
PULLBACK_FUNCTOR(Acosh, V x) { return acosh(x); }
PULLBACK_FUNCTOR(Atanh, V x) { return atanh(x); }

PULLBACK_FUNCTOR(Erf, V x) { return erf(x); }
PULLBACK_FUNCTOR(Erfc, V x) { return erfc(x); }
PULLBACK_FUNCTOR(Erfinv, V x) { return erfinv(x); }
PULLBACK_FUNCTOR(Lgamma, V x) { return lgamma(x); }
PULLBACK_FUNCTOR(Polygamma, V x, V order) { return polygamma(order, x); }

#endif
