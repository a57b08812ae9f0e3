// Arithmetic and rounding.

#define PULLBACK_ARITHMETIC_FUNCTORS(X) \
  X(Add, kNumbers)                      \
  X(Sub, kNumbers)                      \
  X(AddScaled, kNumbers)                \
  X(Mul, kNumbers)                      \
  X(Div, kReals)                        \
  X(FloorDiv, kNumbers | kCostly)       \
  X(TruncDiv, kNumbers | kCostly)       \
  X(Remainder, kNumbers | kCostly)      \
  X(Fmod, kNumbers | kCostly)           \
  X(CopySign, kReals)                   \
  X(Neg, kNumbers)                      \
  X(Abs, kNumbers)                      \
  X(Sign, kNumbers)                     \
  X(Floor, kNumbers)                    \
  X(Ceil, kNumbers)                     \
  X(Round, kNumbers)                    \
  X(RoundScaled, kReals | kCostly)      \
  X(Trunc, kNumbers)                    \
  X(Frac, kReals)                       \
  X(AddProduct, kNumbers)               \
  X(AddQuotient, kReals)                \
  X(Lerp, kReals)                       \
  X(ScaledProduct, kReals)              \
  X(TripleProduct, kReals)

#ifdef PULLBACK_FUNCTOR

PULLBACK_FUNCTOR(Add, V a, V b) { return a + b; }
PULLBACK_FUNCTOR(Sub, V a, V b) { return a - b; }
PULLBACK_FUNCTOR(AddScaled, V a, V b, V alpha) { return mul_add(b, alpha, a); }
PULLBACK_FUNCTOR(Mul, V a, V b) { return a * b; }
PULLBACK_FUNCTOR(Div, V a, V b) { return a / b; }
PULLBACK_FUNCTOR(TruncDiv, V a, V b) { return trunc(a / b); }
PULLBACK_FUNCTOR(Fmod, V a, V b) { return fmod(a, b); }

/// Whether flooring a quotient gives one less than truncating it, given what `fmod` leaves.
template <class V>
PULLBACK_SIMD auto floors_lower(V rest, V divisor) {
  return rest != 0 && ((rest < 0) ^ (divisor < 0));
}

PULLBACK_FUNCTOR(Remainder, V a, V b) {
  const V rest = fmod(a, b);
  return select(floors_lower(rest, b), rest + b, rest);
}

// Derived from the exact remainder: `floor(a / b)` is one too large where the quotient rounds up to a whole number.
PULLBACK_FUNCTOR(FloorDiv, V a, V b) {
  const V rest = fmod(a, b), quotient = round_to_even((a - rest) / b) - zero_unless(floors_lower(rest, b), 1);
  if constexpr (kIsInteger<V>)
    return quotient;
  else
    return select(b == 0, a / b, select(quotient == 0, copy_sign(quotient, a * b), quotient));
}

PULLBACK_FUNCTOR(CopySign, V magnitude, V sign) { return copy_sign(magnitude, sign); }
PULLBACK_FUNCTOR(Neg, V x) { return -x; }
PULLBACK_FUNCTOR(Abs, V x) { return abs(x); }
PULLBACK_FUNCTOR(Sign, V x) { return zero_unless(x > 0, 1) - zero_unless(x < 0, 1); }

PULLBACK_FUNCTOR(Floor, V x) { return floor(x); }
PULLBACK_FUNCTOR(Ceil, V x) { return ceil(x); }
PULLBACK_FUNCTOR(Round, V x) { return round_to_even(x); }
PULLBACK_FUNCTOR(Trunc, V x) { return trunc(x); }
PULLBACK_FUNCTOR(Frac, V x) { return x - trunc(x); }

// One of the two powers of ten is 1. A value that overflows on the way has no such digits to drop.
PULLBACK_FUNCTOR(RoundScaled, V x, V up, V down) {
  const V whole = round_to_even(x * up / down);
  return select(is_finite(whole), select(whole == 0, whole, whole * down / up), x);
}

PULLBACK_FUNCTOR(AddProduct, V x, V a, V b, V value) { return mul_add(value * a, b, x); }
PULLBACK_FUNCTOR(AddQuotient, V x, V a, V b, V value) { return x + value * a / b; }
PULLBACK_FUNCTOR(ScaledProduct, V a, V b, V scale) { return a * (b * scale); }
PULLBACK_FUNCTOR(TripleProduct, V a, V b, V c, V scale) { return a * b * (c * scale); }

// Measured from the nearer end.
PULLBACK_FUNCTOR(Lerp, V start, V end, V weight) {
  const auto near_start = abs(weight) < 0.5;
  return mul_add(select(near_start, weight, weight - 1), end - start, select(near_start, start, end));
}

#endif
