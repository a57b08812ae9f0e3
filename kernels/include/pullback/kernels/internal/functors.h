#pragma once

#include "pullback/kernels/internal/elementwise.h"

// Every functor and its traits. Each list's definitions are in the file of its name under kernels/src/functors.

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

#define PULLBACK_SPECIAL_FUNCTORS(X) \
  X(Tan, kReals | kCostly)           \
  X(Asin, kReals | kCostly)          \
  X(Acos, kReals | kCostly)          \
  X(Atan, kReals | kCostly)          \
  X(Atan2, kReals | kCostly)         \
  X(Sinc, kReals | kCostly)          \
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

#define PULLBACK_ACTIVATION_FUNCTORS(X) \
  X(Tanh, kReals | kCostly)             \
  X(TanhBackward, kReals)               \
  X(Sigmoid, kReals | kCostly)          \
  X(SigmoidBackward, kReals)            \
  X(Relu, kNumbers)                     \
  X(Threshold, kNumbers)                \
  X(ThresholdBackward, kReals)          \
  X(BetweenBackward, kReals)            \
  X(LeakyRelu, kReals)                  \
  X(LeakyReluBackward, kReals)          \
  X(NegativeProduct, kReals)            \
  X(Softshrink, kReals)                 \
  X(Hardshrink, kReals)                 \
  X(ShrinkBackward, kReals)             \
  X(Hardsigmoid, kReals)                \
  X(HardsigmoidBackward, kReals)        \
  X(Hardswish, kReals)                  \
  X(HardswishBackward, kReals)          \
  X(Elu, kReals | kCostly)              \
  X(EluBackward, kReals | kCostly)      \
  X(Gelu, kReals | kCostly)             \
  X(GeluBackward, kReals | kCostly)     \
  X(TanhGelu, kReals | kCostly)         \
  X(TanhGeluBackward, kReals | kCostly) \
  X(Glu, kReals | kCostly)              \
  X(Silu, kReals | kCostly)             \
  X(SiluBackward, kReals | kCostly)     \
  X(Mish, kReals | kCostly)             \
  X(MishBackward, kReals | kCostly)     \
  X(Softplus, kReals | kCostly)         \
  X(SoftplusBackward, kReals | kCostly) \
  X(LogSigmoid, kReals | kCostly)       \
  X(LogSigmoidBackward, kReals | kCostly)

namespace pullback::functors {

#define PULLBACK_DECLARE_FUNCTOR(Name, traits) extern const kernels::Functor k##Name;
PULLBACK_ARITHMETIC_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_COMPARISON_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_ELEMENTARY_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_SPECIAL_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
PULLBACK_ACTIVATION_FUNCTORS(PULLBACK_DECLARE_FUNCTOR)
#undef PULLBACK_DECLARE_FUNCTOR

}  // namespace pullback::functors
