// Powers, exponentials, logarithms, sine and cosine.

#define PULLBACK_ELEMENTARY_FUNCTORS(X) \
  X(Pow, kNumbers | kCostly)            \
  X(Cube, kNumbers)                     \
  X(InverseSquare, kReals)              \
  X(Sqrt, kReals | kCostly)             \
  X(Rsqrt, kReals | kCostly)            \
  X(Hypot, kReals | kCostly)            \
  X(Exp, kReals | kCostly)              \
  X(Exp2, kReals | kCostly)             \
  X(Expm1, kReals | kCostly)            \
  X(Log, kReals | kCostly)              \
  X(Log2, kReals | kCostly)             \
  X(Log10, kReals | kCostly)            \
  X(Log1p, kReals | kCostly)            \
  X(XLogY, kReals | kCostly)            \
  X(LogAddExp, kReals | kCostly)        \
  X(Logit, kReals | kCostly)            \
  X(LogitBackward, kReals)              \
  X(Sin, kReals | kCostly)              \
  X(Cos, kReals | kCostly)

#ifdef PULLBACK_FUNCTOR

PULLBACK_FUNCTOR(Pow, V base, V exponent) { return pow(base, exponent); }
PULLBACK_FUNCTOR(Cube, V x) { return x * x * x; }
PULLBACK_FUNCTOR(InverseSquare, V x) { return 1 / (x * x); }
PULLBACK_FUNCTOR(Sqrt, V x) { return sqrt(x); }
PULLBACK_FUNCTOR(Rsqrt, V x) { return 1 / sqrt(x); }
PULLBACK_FUNCTOR(Hypot, V a, V b) { return hypot(a, b); }

PULLBACK_FUNCTOR(Exp, V x) { return exp(x); }
PULLBACK_FUNCTOR(Exp2, V x) { return exp2(x); }
PULLBACK_FUNCTOR(Expm1, V x) { return expm1(x); }
PULLBACK_FUNCTOR(Log, V x) { return log(x); }
PULLBACK_FUNCTOR(Log2, V x) { return log2(x); }
PULLBACK_FUNCTOR(Log10, V x) { return log10(x); }
PULLBACK_FUNCTOR(Log1p, V x) { return log1p(x); }
PULLBACK_FUNCTOR(XLogY, V x, V y) { return zero_if(x == 0 && !is_nan(y), x * log(y)); }

// In the base whose natural logarithm is `unit`. Equal infinities must not be subtracted.
PULLBACK_FUNCTOR(LogAddExp, V a, V b, V unit) {
  return at_least(a, b) + log1p(exp(zero_if(a == b, -abs(a - b)) * unit)) / unit;
}

// Bounds of NaN clamp nothing.
PULLBACK_FUNCTOR(Logit, V x, V low, V high) {
  const V p = select(x < low, low, at_most(x, high));
  return log(p / (1 - p));
}
PULLBACK_FUNCTOR(LogitBackward, V grad, V x, V low, V high) {
  return zero_if(x < low || x > high, select(x < 0 || x > 1, NAN, grad / (x * (1 - x))));
}

PULLBACK_FUNCTOR(Sin, V x) { return sin(x); }
PULLBACK_FUNCTOR(Cos, V x) { return cos(x); }

#endif
