#pragma once

#include <cstdint>
#include <optional>

#include "pullback/engine/internal/op.h"
#include "pullback/kernels/philox_state.h"

/// What the random ops share. Each function that returns a `Draw` has checked its arguments against the dtype.
namespace pullback::draws {

/// A distribution, ready to fill tensors of one dtype.
struct Draw {
  /// What `kernel` writes, contiguously.
  ScalarType kernel_dtype;
  void (*kernel)(const StridedView& out, kernels::PhiloxState philox_state, const Draw& draw);
  Scalar a = 0, b = 0, c = 0;
};

Draw uniform(ScalarType dtype, double low, double high);
Draw normal(ScalarType dtype, double mean, double deviation);
/// `value` with probability `p`, else zero.
Draw bernoulli(ScalarType dtype, double p, double value = 1);
/// From `low` up to but not including `high`, or as far as `dtype` counts without gaps.
Draw integers(ScalarType dtype, int64_t low, std::optional<int64_t> high);

/// Fills `tensor`, which is new, in any layout, and returns it.
Tensor fill(Tensor tensor, const Draw& draw, const std::optional<Generator>& generator);

void check_floating(ScalarType dtype);
void check_probability(double p);
/// A distribution's parameters as kernels read them, once they are known to lie from zero to `highest`.
Tensor checked_parameters(const Tensor& given, ScalarType dtype, double highest, const char* rule);
/// The largest whole number up to which `dtype` holds them all.
int64_t last_whole_number(ScalarType dtype);

/// The formula for a sample's parameter, and for what it overwrites.
inline constexpr auto kNoSlope = [](const Tensor& grad) {
  return allocate_zeros(grad.sizes(), grad.scalar_type(), grad.device());
};

}  // namespace pullback::draws
