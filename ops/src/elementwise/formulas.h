#pragma once

#include "elementwise/into.h"
#include "pullback/engine/internal/record.h"

/// Steps that the gradients of several elementwise ops share. Each is one kernel, and is differentiable itself.
namespace pullback::elementwise {

inline constexpr auto unchanged = [](const Tensor& grad) { return grad; };
/// The gradient of a step function.
inline constexpr auto flat = [](const Tensor& grad) {
  return allocate_zeros(grad.geometry().densified(grad.scalar_type(), grad.device()));
};

/// The formula `grad * factor`.
inline auto times(const Scalar& factor) {
  return [factor](const Tensor& grad) { return factor.equal(1) ? grad : grad.mul(factor); };
}

/// The tensor, or an undefined one for a number.
inline const Tensor& tensor_of(const Argument& argument) {
  return argument.tensor ? *argument.tensor : kUndefinedTensor;
}

/// The product of the tensors and the number.
Tensor product(const Tensor& a, const Tensor& b, double scale);
Tensor product(const Tensor& a, const Tensor& b, const Tensor& c, double scale);

/// The numbers that a functor takes after its tensors.
struct Settings {
  double first = 0, second = 0, third = 0;
};

/// The derivative of a function of one tensor, as a kernel.
struct Slope {
  const char* node;                 ///< What the product is recorded as.
  const kernels::Functor& product;  ///< Of a gradient, the argument and the settings.
  /// The second derivative, written with ops. Null where it is zero.
  Tensor (*curvature)(const Tensor& x, const Settings& settings) = nullptr;
};

Tensor times_slope(const Slope& slope, const Tensor& grad, const Tensor& x, const Settings& settings);

/// Records `result` as a function of `x` that has this slope, which must outlive every graph.
Tensor record_slope(const char* node, Tensor result, const Tensor& x, const Slope& slope,
                    const Settings& settings = {});

/// The slope 1 strictly between two settings, and 0 elsewhere. A bound of NaN is none.
extern const Slope kBetween;

}  // namespace pullback::elementwise
