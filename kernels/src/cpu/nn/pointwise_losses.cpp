#include "cpu/reduce/lines.h"
#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/losses.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/pointwise_losses.cpp"
#include <hwy/foreach_target.h>

#include "cpu/reduce/line_packs.h"
#include "cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

/// Zero times infinity is zero here: a class without weight costs nothing, however impossible it is.
template <class T>
HWY_INLINE Pack<T> weighted(Pack<T> weight, Pack<T> cost) {
  return zero_if(weight == 0, weight * cost);
}

/// The terms, or their slopes if there is a `grad`.
template <class T>
void evaluate(PointwiseLoss loss, T* out, const View& grad, const T* input, const T* target, const T* positive_weight,
              double scale, int64_t first, int64_t last) {
  const T* each_grad = grad && grad.numel() > 1 ? grad.as<T>() : nullptr;
  const Pack<T> factor = grad && !each_grad ? scale * *grad.as<T>() : scale, delta = loss.delta;
  const bool slopes = static_cast<bool>(grad);
  const auto run = [&](auto formula) PULLBACK_EACH {
    for_each_pack<T>(0, first, last, [&](auto at) PULLBACK_EACH {
      const Pack<T> t = at.load(target);
      const Pack<T> value = formula(at.load(input), t, positive_weight ? t * at.load(positive_weight) : t) * factor;
      at.store(each_grad ? value * at.load(each_grad) : value, out);
    });
  };
  switch (loss.kind) {
    case PointwiseLoss::Huber:
      return run([&](Pack<T> x, Pack<T> t, Pack<T>) PULLBACK_EACH {
        const Pack<T> error = x - t, slope = at_most(at_least(error, -delta), delta);
        return slopes ? slope : slope * mul_add(slope, -0.5, error);
      });
    case PointwiseLoss::Logistic:
      return run([&](Pack<T> x, Pack<T> t, Pack<T> positive) PULLBACK_EACH {
        const Pack<T> odds = exp(-abs(x));
        if (slopes) return ((1 - t) * select(x < 0, odds, 1) - positive * select(x < 0, 1, odds)) / (1 + odds);
        const Pack<T> least = log1p(odds);
        return weighted(1 - t, at_least(x, 0) + least) + weighted(positive, at_least(-x, 0) + least);
      });
    case PointwiseLoss::Binary:
      return run([&](Pack<T> x, Pack<T> t, Pack<T>) PULLBACK_EACH {
        if (slopes) return (x - t) / at_least(x * (1 - x), 1e-12);
        return (t - 1) * at_least(log1p(-x), -100) - t * at_least(log(x), -100);
      });
  }
}

void evaluate_piece(PointwiseLoss loss, const View& out, const View& grad, const View& x, const View& t,
                    const View& weight, double scale, int64_t first, int64_t last) {
  if (x.dtype() == kFloat)
    return evaluate(loss, out.as<float>(), grad, x.as<float>(), t.as<float>(), weight.as<float>(), scale, first, last);
  evaluate(loss, out.as<double>(), grad, x.as<double>(), t.as<double>(), weight.as<double>(), scale, first, last);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(evaluate_piece);

void evaluate_on_cpu(PointwiseLoss loss, const View& out, const View& grad, const View& x, const View& t,
                     const View& positive_weight, double scale) {
  if (x.numel() == 0) return;
  for_each_piece(x.numel(), 1, [&](int64_t first, int64_t last) {
    PULLBACK_FOR_TARGET(evaluate_piece)(loss, out, grad, x, t, positive_weight, scale, first, last);
  });
}

}  // namespace

static void cpu_loss_terms(PointwiseLoss loss, const View& out, const View& x, const View& t,
                           const View& positive_weight, double scale) {
  evaluate_on_cpu(loss, out, View(), x, t, positive_weight, scale);
}
PULLBACK_KERNEL(loss_terms, cpu_loss_terms);
PULLBACK_KERNEL(loss_slopes, evaluate_on_cpu);

}  // namespace pullback::kernels
#endif
