// Comparison, selection and logic.

#define PULLBACK_COMPARISON_FUNCTORS(X) \
  X(Eq, kNumbers | kPredicate)          \
  X(Ne, kNumbers | kPredicate)          \
  X(Lt, kNumbers | kPredicate)          \
  X(Le, kNumbers | kPredicate)          \
  X(Gt, kNumbers | kPredicate)          \
  X(Ge, kNumbers | kPredicate)          \
  X(IsInf, kReals | kPredicate)         \
  X(IsFinite, kReals | kPredicate)      \
  X(SignBit, kReals | kPredicate)       \
  X(IsClose, kReals | kPredicate)       \
  X(LogicalAnd, kNumbers | kPredicate)  \
  X(LogicalOr, kNumbers | kPredicate)   \
  X(LogicalXor, kNumbers | kPredicate)  \
  X(BitAnd, kIntegers)                  \
  X(BitOr, kIntegers)                   \
  X(BitXor, kIntegers)                  \
  X(ShiftLeft, kIntegers)               \
  X(ShiftRight, kIntegers)              \
  X(Maximum, kNumbers)                  \
  X(Minimum, kNumbers)                  \
  X(Fmax, kNumbers)                     \
  X(Fmin, kNumbers)                     \
  X(Clamp, kNumbers)                    \
  X(Heaviside, kNumbers)                \
  X(NanToNum, kReals)                   \
  X(Where, kNumbers)                    \
  X(LargerShare, kReals)                \
  X(ClampShare, kReals)

#ifdef PULLBACK_FUNCTOR

PULLBACK_FUNCTOR(Eq, V a, V b) { return zero_unless(a == b, 1); }
PULLBACK_FUNCTOR(Ne, V a, V b) { return zero_if(a == b, 1); }
PULLBACK_FUNCTOR(Lt, V a, V b) { return zero_unless(a < b, 1); }
PULLBACK_FUNCTOR(Le, V a, V b) { return zero_unless(a <= b, 1); }
PULLBACK_FUNCTOR(Gt, V a, V b) { return zero_unless(a > b, 1); }
PULLBACK_FUNCTOR(Ge, V a, V b) { return zero_unless(a >= b, 1); }
PULLBACK_FUNCTOR(IsInf, V x) { return zero_unless(is_inf(x), 1); }
PULLBACK_FUNCTOR(IsFinite, V x) { return zero_unless(is_finite(x), 1); }
PULLBACK_FUNCTOR(SignBit, V x) { return zero_unless(sign_bit(x), 1); }

PULLBACK_FUNCTOR(IsClose, V a, V b, V rtol, V atol, V equal_nan) {
  const V distance = abs(a - b);
  const auto near = is_finite(distance) && distance <= atol + rtol * abs(b);
  return zero_unless(a == b || near || (equal_nan != 0 && is_nan(a) && is_nan(b)), 1);
}

PULLBACK_FUNCTOR(LogicalAnd, V a, V b) { return zero_if(a == 0 || b == 0, 1); }
PULLBACK_FUNCTOR(LogicalOr, V a, V b) { return zero_if(a == 0 && b == 0, 1); }
PULLBACK_FUNCTOR(LogicalXor, V a, V b) { return zero_unless((a == 0) ^ (b == 0), 1); }

PULLBACK_FUNCTOR(BitAnd, V a, V b) { return a.raw & b.raw; }
PULLBACK_FUNCTOR(BitOr, V a, V b) { return a.raw | b.raw; }
PULLBACK_FUNCTOR(BitXor, V a, V b) { return a.raw ^ b.raw; }
PULLBACK_FUNCTOR(ShiftLeft, V a, V b) { return b.raw < 0 || b.raw > 63 ? 0 : static_cast<uint64_t>(a.raw) << b.raw; }
PULLBACK_FUNCTOR(ShiftRight, V a, V b) { return a.raw >> (b.raw < 0 || b.raw > 63 ? 63 : b.raw); }

PULLBACK_FUNCTOR(Maximum, V a, V b) { return select(is_nan(b), b, at_least(a, b)); }
PULLBACK_FUNCTOR(Minimum, V a, V b) { return select(is_nan(b), b, at_most(a, b)); }
PULLBACK_FUNCTOR(Fmax, V a, V b) { return select(is_nan(a), b, at_least(a, b)); }
PULLBACK_FUNCTOR(Fmin, V a, V b) { return select(is_nan(a), b, at_most(a, b)); }
PULLBACK_FUNCTOR(Clamp, V x, V low, V high) { return Minimum::of(Maximum::of(x, low), high); }

PULLBACK_FUNCTOR(Heaviside, V x, V at_zero) { return select(x == 0, at_zero, zero_unless(x > 0, 1)); }
PULLBACK_FUNCTOR(NanToNum, V x, V nan, V highest, V lowest) {
  return select(is_finite(x), x, select(x > 0, highest, select(x < 0, lowest, nan)));
}
PULLBACK_FUNCTOR(Where, V condition, V yes, V no) { return select(condition == 0, no, yes); }

// What `a` receives of the gradient of the larger of `a` and `b`.
PULLBACK_FUNCTOR(LargerShare, V grad, V a, V b) { return zero_if(a < b, select(a == b, grad * 0.5, grad)); }

// What one operand receives of the gradient of `Clamp`: `x` where `which` is 0, `low` for -1 and `high` for 1.
PULLBACK_FUNCTOR(ClampShare, V grad, V x, V low, V high, V which) {
  const auto above = x > high || low > high, below = x < low && !above;
  const auto wins = (which > 0 && above) || (which < 0 && below) || (which == 0 && !(above || below));
  const auto ties = low < high && ((which <= 0 && x == low) || (which >= 0 && x == high));
  return select(ties, grad * 0.5, zero_unless(wins, grad));
}

#endif
