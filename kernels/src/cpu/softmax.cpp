#include "pullback/kernels/internal/softmax.h"

#include "cpu/lines.h"
#include "pullback/kernels/internal/launch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/softmax.cpp"
#include <hwy/foreach_target.h>

#include "cpu/line_packs.h"
#include "cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

template <class T>
void forward(SoftmaxForm form, T* y, const T* x, const Bundle& bundle) {
  for_each_line<T>(bundle, [=](const auto line) PULLBACK_EACH {
    const auto peak = line.max(x);
    const auto total = line.sum([&](auto at) PULLBACK_EACH {
      const Pack<T> term = exp(at.padded(at.load(x) - peak[at], 0));
      if (form == SoftmaxForm::Plain) at.store(term, y);
      return term;
    });
    if (form == SoftmaxForm::Plain) {
      const auto scale = line.derive([&](auto at) PULLBACK_EACH { return 1 / total[at]; });
      line.each([&](auto at) PULLBACK_EACH { at.store(at.load(y) * scale[at], y); });
    } else {
      // Subtracted one after the other: a large peak would round the logarithm away.
      const auto shift = line.derive([&](auto at) PULLBACK_EACH { return log(total[at]); });
      line.each([&](auto at) PULLBACK_EACH { at.store(at.load(x) - peak[at] - shift[at], y); });
    }
  });
}

template <class T>
void backward(SoftmaxForm form, T* out, const T* grad, const T* y, const Bundle& bundle) {
  for_each_line<T>(bundle, [=](const auto line) PULLBACK_EACH {
    if (form == SoftmaxForm::Plain) {
      const auto mean = line.sum([&](auto at) PULLBACK_EACH { return at.load(grad) * at.load(y); });
      line.each([&](auto at) PULLBACK_EACH { at.store((at.load(grad) - mean[at]) * at.load(y), out); });
    } else {
      const auto total = line.sum([&](auto at) PULLBACK_EACH { return at.load(grad); });
      line.each([&](auto at) PULLBACK_EACH {
        at.store(at.load(grad) - zero_if(total[at] == 0, exp(at.load(y)) * total[at]), out);
      });
    }
  });
}

void softmax_bundle(SoftmaxForm form, const View& out, const View& in, const Bundle& bundle) {
  if (in.dtype() == kFloat) return forward(form, out.as<float>(), in.as<float>(), bundle);
  forward(form, out.as<double>(), in.as<double>(), bundle);
}

void softmax_backward_bundle(SoftmaxForm form, const View& out, const View& grad, const View& y, const Bundle& bundle) {
  if (y.dtype() == kFloat) return backward(form, out.as<float>(), grad.as<float>(), y.as<float>(), bundle);
  backward(form, out.as<double>(), grad.as<double>(), y.as<double>(), bundle);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(softmax_bundle);
HWY_EXPORT(softmax_backward_bundle);

void softmax_on_cpu(SoftmaxForm form, const View& out, const View& in, int64_t dim) {
  if (in.numel() == 0) return;
  Lines(in, dim).for_each_bundle([&](const Bundle& bundle) {
    HWY_DYNAMIC_DISPATCH(softmax_bundle)(form, out, in, bundle);
  });
}

void softmax_backward_on_cpu(SoftmaxForm form, const View& out, const View& grad, const View& result, int64_t dim) {
  if (result.numel() == 0) return;
  Lines(result, dim).for_each_bundle([&](const Bundle& bundle) {
    HWY_DYNAMIC_DISPATCH(softmax_backward_bundle)(form, out, grad, result, bundle);
  });
}

}  // namespace

void softmax(SoftmaxForm form, const View& out, const View& in, int64_t dim) {
  launch(out.device(), softmax_on_cpu, form, out, in, dim);
}

void softmax_backward(SoftmaxForm form, const View& out, const View& grad, const View& result, int64_t dim) {
  launch(out.device(), softmax_backward_on_cpu, form, out, grad, result, dim);
}

}  // namespace pullback::kernels
#endif
