// The elementary functions of a complex number. The inverse ones follow Kahan, "Branch cuts for complex elementary
// functions", so that the sign of a zero chooses the side of a cut.

#include <cmath>
#include <numbers>

#include "complex/forms.h"
#include "complex/parts.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/complex.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/math.h"

namespace pullback {
namespace {

using complexes::Parts;
using std::numbers::ln10, std::numbers::ln2;

/// The parts of a function of `x + iy`.
using OfParts = Parts (*)(const Tensor& x, const Tensor& y);
/// Its derivative, from whichever of its argument and its result was saved.
using Derivative = Tensor (*)(const Tensor& saved);
enum class Saves { Argument, Result };

Tensor value_of(const Tensor& z, OfParts function) {
  const NoGradGuard no_grad;
  const auto [x, y] = complexes::planes_of(z);
  return complexes::joined(function(x, y));
}

Tensor holomorphic(const char* node, const Tensor& z, OfParts function, Saves saves, Derivative derivative) {
  const auto formula = [derivative](const Tensor& grad, const Tensor& saved) {
    return grad * derivative(saved).conj();
  };
  return record(node, value_of(z, function), wrt(z, saves == Saves::Result ? saving(kResult) : saving(z), formula));
}

// Exchanging the parts before and after a function makes its hyperbolic twin, or its circular one.
template <OfParts kFunction>
Parts twin_of(const Tensor& x, const Tensor& y) {
  const auto [real, imag] = kFunction(y, x);
  return {imag, real};
}

// On an axis, a factor of zero is exact although the other has overflowed.
Tensor times_small(const Tensor& large, const Tensor& small) {
  return where(small == 0, small * large.sign(), large * small);
}

Parts exp_parts(const Tensor& x, const Tensor& y) {
  const Tensor size = exp(x);
  return {size * cos(y), times_small(size, sin(y))};
}

Parts expm1_parts(const Tensor& x, const Tensor& y) {
  return {expm1(x) * cos(y) - 2 * square(sin(y / 2)), times_small(exp(x), sin(y))};
}

Parts log_parts(const Tensor& x, const Tensor& y) { return {log(hypot(x, y)), atan2(y, x)}; }

Parts log1p_parts(const Tensor& x, const Tensor& y) {
  return {where(hypot(x, y) < 0.5, log1p(x * (x + 2) + y * y) / 2, log(hypot(x + 1, y))), atan2(y, x + 1)};
}

Parts sqrt_parts(const Tensor& x, const Tensor& y) {
  const Tensor larger = sqrt(abs(x) / 2 + hypot(x, y) / 2);
  const Tensor smaller = where(larger == 0, 0, where(isinf(y), larger, abs(y) / (larger * 2)));
  return {where(x >= 0, larger, smaller), copysign(where(x >= 0, smaller, larger), y)};
}

Parts sinh_parts(const Tensor& x, const Tensor& y) { return {sinh(x) * cos(y), times_small(cosh(x), sin(y))}; }
Parts cosh_parts(const Tensor& x, const Tensor& y) { return {cosh(x) * cos(y), times_small(sinh(x), sin(y))}; }
Parts cos_parts(const Tensor& x, const Tensor& y) { return cosh_parts(-y, x); }

Parts tanh_parts(const Tensor& x, const Tensor& y) {
  const Tensor along = tanh(x), across = tan(y), divisor = square(along * across) + 1;
  return {along * (square(across) + 1) / divisor, across / square(cosh(x)) / divisor};
}

// From whichever of `exp(z)` and `exp(-z)` cannot overflow.
Parts sigmoid_parts(const Tensor& x, const Tensor& y) {
  const Tensor small = complexes::joined(exp_parts(-abs(x), where(x < 0, y, -y)));
  return complexes::parts_of(where(x < 0, small, 1) / (small + 1));
}

Parts asin_parts(const Tensor& x, const Tensor& y) {
  const Parts below = sqrt_parts(1 - x, -y), above = sqrt_parts(1 + x, y);
  return {atan2(x, below.real * above.real - below.imag * above.imag),
          asinh(below.real * above.imag - below.imag * above.real)};
}

Parts acos_parts(const Tensor& x, const Tensor& y) {
  const Parts below = sqrt_parts(1 - x, -y), above = sqrt_parts(1 + x, y);
  return {2 * atan2(below.real, above.real), asinh(above.real * below.imag - above.imag * below.real)};
}

Parts acosh_parts(const Tensor& x, const Tensor& y) {
  const Parts below = sqrt_parts(x - 1, y), above = sqrt_parts(x + 1, y);
  return {asinh(below.real * above.real + below.imag * above.imag), 2 * atan2(below.imag, above.real)};
}

Parts atanh_parts(const Tensor& x, const Tensor& y) {
  const Tensor size = abs(x), distance = hypot(1 - size, y);
  return {copysign(log1p(size / distance * 4 / distance) / 4, x), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

Tensor whole_power(const Tensor& z, int64_t n) {
  if (n < 0) return reciprocal(whole_power(z, -n));
  if (n < 2) return n == 1 ? z.clone() : ones_like(z);
  const Tensor root = n < 4 ? z : whole_power(z, n / 2), even = root * root;
  return n % 2 ? even * z : even;
}

Tensor power_value(const Tensor& z, const Tensor& p) {
  const NoGradGuard no_grad;
  const Tensor at_zero = where(p == 0, 1, where(real(p) > 0, 0, full_like(p, INFINITY)));
  return where(z == 0, at_zero, exp(p * log(z)));
}

Tensor number_power(const Tensor& z, const Scalar& p) {
  constexpr double kMaxMultiplied = 64;
  const double n = p.real().toDouble();
  Tensor result;
  if (const NoGradGuard no_grad; p.imag() == 0 && n == std::floor(n) && std::abs(n) <= kMaxMultiplied)
    result = whole_power(z, static_cast<int64_t>(n));
  else
    result = p.equal(0.5) ? sqrt(z) : power_value(z, z.new_full({}, p));
  return record("PowBackward0", std::move(result), wrt(z, saving(z), [p, n](const Tensor& grad, const Tensor& z) {
                  if (p.equal(0)) return zeros_like(grad);
                  return grad * (number_power(z, Scalar::from_parts(n - 1, p.imag())) * p).conj();
                }));
}

}  // namespace

Tensor ComplexForms::pow(Argument a, Argument b) {
  const ScalarType dtype = elementwise::promoted_dtype({a, b});
  if (!b.tensor) return number_power(a.tensor->to(dtype), b.number);
  const Device device = a.tensor && b.tensor->is_cpu() ? a.tensor->device() : b.tensor->device();
  const Tensor p = b.tensor->to(device, dtype), z = a.tensor ? a.tensor->to(device, dtype) : p.new_full({}, a.number);
  return record("PowBackward1", power_value(z, p),
                wrt(z, saving(z, p),
                    [](const Tensor& grad, const Tensor& z, const Tensor& p) {
                      const Tensor lower = z.pow(pullback::where((p == 0) & (z == 0), 0, p - 1));
                      return grad * (p * lower).conj();
                    }),
                wrt(p, saving(z, kResult), [](const Tensor& grad, const Tensor& z, const Tensor& power) {
                  return grad * (power * pullback::where(z == 0, 1, z).log()).conj();
                }));
}

#define PULLBACK_HOLOMORPHIC(name, node, parts, saves, ...)                                                       \
  Tensor ComplexForms::name(const Tensor& self) {                                                                 \
    return holomorphic(node "Backward0", self, parts, Saves::saves, [](const Tensor& z) { return __VA_ARGS__; }); \
  }

PULLBACK_HOLOMORPHIC(sqrt, "Sqrt", sqrt_parts, Result, 0.5 / z)
PULLBACK_HOLOMORPHIC(exp, "Exp", exp_parts, Result, z)
PULLBACK_HOLOMORPHIC(expm1, "Expm1", expm1_parts, Argument, z.exp())
PULLBACK_HOLOMORPHIC(log, "Log", log_parts, Argument, 1 / z)
PULLBACK_HOLOMORPHIC(log1p, "Log1P", log1p_parts, Argument, 1 / (z + 1))
PULLBACK_HOLOMORPHIC(sigmoid, "Sigmoid", sigmoid_parts, Result, z.mul(1 - z))
PULLBACK_HOLOMORPHIC(sin, "Sin", twin_of<sinh_parts>, Argument, z.cos())
PULLBACK_HOLOMORPHIC(cos, "Cos", cos_parts, Argument, -z.sin())
PULLBACK_HOLOMORPHIC(tan, "Tan", twin_of<tanh_parts>, Result, 1 + z.square())
PULLBACK_HOLOMORPHIC(sinh, "Sinh", sinh_parts, Argument, z.cosh())
PULLBACK_HOLOMORPHIC(cosh, "Cosh", cosh_parts, Argument, z.sinh())
PULLBACK_HOLOMORPHIC(tanh, "Tanh", tanh_parts, Result, 1 - z.square())
PULLBACK_HOLOMORPHIC(asin, "Asin", asin_parts, Argument, (1 - z.square()).rsqrt())
PULLBACK_HOLOMORPHIC(acos, "Acos", acos_parts, Argument, -(1 - z.square()).rsqrt())
PULLBACK_HOLOMORPHIC(atan, "Atan", twin_of<atanh_parts>, Argument, 1 / (1 + z.square()))
PULLBACK_HOLOMORPHIC(asinh, "Asinh", twin_of<asin_parts>, Argument, (1 + z.square()).rsqrt())
PULLBACK_HOLOMORPHIC(acosh, "Acosh", acosh_parts, Result, 1 / z.sinh())
PULLBACK_HOLOMORPHIC(atanh, "Atanh", atanh_parts, Argument, 1 / (1 - z.square()))

Tensor ComplexForms::rsqrt(const Tensor& z) { return reciprocal(sqrt(z)); }
Tensor ComplexForms::exp2(const Tensor& z) { return exp(z * ln2); }
Tensor ComplexForms::log2(const Tensor& z) { return log(z) / ln2; }
Tensor ComplexForms::log10(const Tensor& z) { return log(z) / ln10; }

}  // namespace pullback
