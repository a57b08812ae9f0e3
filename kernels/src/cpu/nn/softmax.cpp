#include "pullback/kernels/internal/softmax.h"

#include <algorithm>

#include "cpu/reduce/lines.h"
#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/softmax.cpp"
#include <hwy/foreach_target.h>

#include "cpu/reduce/line_packs.h"
#include "cpu/simd/vector_math.h"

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

/// The softmax of `in`; or, given its `result`, the gradient for which `in` is the result's.
template <class T>
void evaluate(SoftmaxForm form, void* out, const void* in, const void* result, const Bundle& bundle) {
  if (!result) return forward(form, static_cast<T*>(out), static_cast<const T*>(in), bundle);
  backward(form, static_cast<T*>(out), static_cast<const T*>(in), static_cast<const T*>(result), bundle);
}

auto loop_for(ScalarType dtype) { return dtype == kFloat ? evaluate<float> : evaluate<double>; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(loop_for);

constexpr int64_t kShortRow = 24, kTurnedRows = 64;

/// Rows too short to fill vectors are turned into columns, several at a time.
template <class T, class Loop>
void forward_by_columns(Loop loop, SoftmaxForm form, T* out, const T* in, const Bundle& rows) {
  alignas(64) T turned[kShortRow * kTurnedRows];
  const int64_t length = rows.length;
  for (int64_t first = 0; first < rows.count; first += kTurnedRows) {
    const int64_t count = std::min(kTurnedRows, rows.count - first), offset = rows.offset + first * length;
    const auto each = [=](auto move) {
      for (int64_t j = 0; j < length; ++j)
        for (int64_t i = 0; i < count; ++i) move(offset + i * length + j, j * kTurnedRows + i);
    };
    each([&](int64_t flat, int64_t at) { turned[at] = in[flat]; });
    loop(form, turned, turned, nullptr, {0, 0, count, length, kTurnedRows});
    each([&](int64_t flat, int64_t at) { out[flat] = turned[at]; });
  }
}

void softmax_on_cpu(SoftmaxForm form, const View& out, const View& in, const View& result, int64_t dim) {
  if (in.numel() == 0) return;
  const auto loop = PULLBACK_FOR_TARGET(loop_for)(in.dtype());
  Lines(in, dim).for_each_bundle([&](const Bundle& bundle) {
    if (result || bundle.stride != 1 || bundle.length > kShortRow)
      return loop(form, out.data, in.data, result.data, bundle);
    visit_real(in.dtype(), [&]<class T> { forward_by_columns(loop, form, out.as<T>(), in.as<T>(), bundle); });
  });
}

}  // namespace

static void cpu_softmax(SoftmaxForm form, const View& out, const View& in, int64_t dim) {
  softmax_on_cpu(form, out, in, View(), dim);
}
PULLBACK_KERNEL(softmax, cpu_softmax);
PULLBACK_KERNEL(softmax_backward, softmax_on_cpu);

}  // namespace pullback::kernels
#endif
