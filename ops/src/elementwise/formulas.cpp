#include "elementwise/formulas.h"

#include "pullback/kernels/internal/functors.h"

namespace pullback::elementwise {

using namespace functors;

constinit const Slope kBetween{"HardtanhBackwardBackward0", kBetweenBackward};

Tensor product(const Tensor& a, const Tensor& b, double scale) {
  const auto by_other = [scale](const Tensor& grad, const Tensor& other) { return product(grad, other, scale); };
  return record("MulBackward0", fresh(kScaledProduct, {a, b, scale}), wrt(a, saving(b), by_other),
                wrt(b, saving(a), by_other));
}

Tensor product(const Tensor& a, const Tensor& b, const Tensor& c, double scale) {
  const auto by_others = [scale](const Tensor& grad, const Tensor& x, const Tensor& y) {
    return product(grad, x, y, scale);
  };
  return record("MulBackward0", fresh(kTripleProduct, {a, b, c, scale}), wrt(a, saving(b, c), by_others),
                wrt(b, saving(a, c), by_others), wrt(c, saving(a, b), by_others));
}

static auto formula_of(const Slope& slope, const Settings& settings) {
  return [&slope, settings](const Tensor& grad, const Tensor& x) { return times_slope(slope, grad, x, settings); };
}

Tensor times_slope(const Slope& slope, const Tensor& grad, const Tensor& x, const Settings& settings) {
  Tensor result = fresh(slope.product, {grad, x, settings.first, settings.second, settings.third});
  const auto by_grad = [&] { return wrt(grad, saving(x), formula_of(slope, settings)); };
  if (!slope.curvature) return record(slope.node, std::move(result), by_grad(), wrt(x, flat));
  return record(slope.node, std::move(result), by_grad(),
                wrt(x, saving(grad, x), [&slope, settings](const Tensor& outer, const Tensor& grad, const Tensor& x) {
                  return product(outer, grad, slope.curvature(x, settings), 1);
                }));
}

Tensor record_slope(const char* node, Tensor result, const Tensor& x, const Slope& slope, const Settings& settings) {
  return record(node, std::move(result), wrt(x, saving(x), formula_of(slope, settings)));
}

}  // namespace pullback::elementwise
