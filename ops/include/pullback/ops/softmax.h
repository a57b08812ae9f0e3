#pragma once

/// \file
/// `softmax` and `log_softmax`.

#include <cstdint>
#include <optional>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// `exp(self)` scaled to sum to 1 along `dim`, or its logarithm, without overflow. The input is first cast to `dtype`.
PULLBACK_WITH_OUT(softmax, const Tensor& self, int64_t dim, std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(log_softmax, const Tensor& self, int64_t dim, std::optional<ScalarType> dtype = std::nullopt);

}  // namespace pullback
#pragma GCC visibility pop
