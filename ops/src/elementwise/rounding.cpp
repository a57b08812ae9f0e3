// Signs, magnitudes and rounding.

#include <cmath>

#include "elementwise/define.h"
#include "elementwise/formulas.h"
#include "pullback/ops/arithmetic.h"
#include "remedies.h"

namespace pullback {

using namespace elementwise;
using namespace functors;

PULLBACK_ELEMENTWISE(sign, (), ()) { return record("SignBackward0", into(kSign, {self}), wrt(self, flat)); }
PULLBACK_ELEMENTWISE(sgn, (), ()) { return record("SgnBackward0", into(kSign, {self}), wrt(self, flat)); }

PULLBACK_ELEMENTWISE(abs, (), ()) {
  return record("AbsBackward0", into(kAbs, {self}),
                wrt(self, saving(self), [](const Tensor& grad, const Tensor& x) { return grad * sgn(x); }));
}
PULLBACK_ALIAS(absolute, abs, (), ())

PULLBACK_ELEMENTWISE_BINARY(copysign) {
  return record(
      other.tensor ? "CopysignBackward0" : "CopysignBackward1", into(kCopySign, {self, other}),
      wrt(self, saving(self, kResult),
          [](const Tensor& grad, const Tensor& x, const Tensor& y) { return product(grad, sgn(x), sgn(y), 1); }),
      wrt(tensor_of(other), flat));
}

PULLBACK_ELEMENTWISE(floor, (), ()) { return record("FloorBackward0", into(kFloor, {self}), wrt(self, flat)); }
PULLBACK_ELEMENTWISE(ceil, (), ()) { return record("CeilBackward0", into(kCeil, {self}), wrt(self, flat)); }
PULLBACK_ELEMENTWISE(round, (), ()) { return record("RoundBackward0", into(kRound, {self}), wrt(self, flat)); }
PULLBACK_ELEMENTWISE(trunc, (), ()) { return record("TruncBackward0", into(kTrunc, {self}), wrt(self, flat)); }
PULLBACK_ALIAS(fix, trunc, (), ())

PULLBACK_ELEMENTWISE(round, (int64_t decimals), (decimals)) {
  if (decimals == 0) return round_into(into, self);
  require_floating(self);
  const double power = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return record("RoundBackward1", into(kRoundScaled, {self, decimals > 0 ? power : 1, decimals > 0 ? 1 : power}),
                wrt(self, flat));
}

PULLBACK_ELEMENTWISE(frac, (), ()) {
  require_floating(self);
  return record("FracBackward0", into(kFrac, {self}), wrt(self, unchanged));
}

PULLBACK_OP_NOTES(("sign", "sgn", "floor", "ceil", "round", "trunc", "fix", "floor_divide", "heaviside"),
                  .traits = kFlat, .vanishing = remedies::kStepFunction);

}  // namespace pullback
