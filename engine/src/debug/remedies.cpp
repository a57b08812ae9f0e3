#include <string>

#include "debug/op_facts.h"
#include "debug/origin.h"

namespace pullback::debug {

const char* const kMaskedTooLate =
    "The gradient that arrived there is zero, as it is behind `where` or a mask, but zero times an infinite or NaN "
    "slope is NaN. If so, mask the operand too: `where(ok, f(where(ok, x, 1)), y)`.";

std::string remedy_for(const Origin& origin) {
  const OpFacts op(origin.site.op);
  const auto text = [](const char* remedy) { return remedy ? remedy : ""; };
  switch (origin.kind) {
    case OriginKind::Uninitialised:
      return "Anomaly mode fills such memory with NaN. Write every element, or use zeros.";
    case OriginKind::Data:
      return origin.is_nan ? "Check the data with isnan, or clean it with nan_to_num." : "";
    case OriginKind::Backward:
      return origin.causes.empty() ? text(op.notes().slope) : "";
    case OriginKind::Forward:
      break;
  }
  if (op.is_optimizer_step())
    return "The optimizer's step spoiled these weights. Lower the learning rate or clip the gradients; the option "
           "stop_on_infinity finds where a gradient overflows.";
  if (const char* own = !origin.is_nan          ? op.notes().infinity
                        : origin.causes.empty() ? op.notes().nan
                                                : op.notes().nan_of_infinities)
    return own;
  if (origin.geometry->dtype() != kHalf || op.has(OpNotes::kMasks) || !origin.causes.empty()) return "";
  // An operand that overflowed as it was cast makes a NaN at once.
  if (origin.under_autocast)
    return "It ran under autocast to float16, which ends at 65504. Use AutocastGuard(kBFloat16), or run this op on "
           "float32 operands under AutocastGuard(kHalf, false).";
  return origin.is_nan ? "" : "float16 ends at 65504. Use bfloat16 or float32 for this value.";
}

}  // namespace pullback::debug
