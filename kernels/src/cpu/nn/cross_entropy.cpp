#include <algorithm>
#include <cmath>

#include "cpu/reduce/lines.h"
#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/losses.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/reduce/line_packs.h"
#include "cpu/simd/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

/// The losses of some rows; or, given their `grad`, the logits' gradient.
template <class T>
void evaluate(const View& result, const View& grad, const View& statistics, const View& logits, const View& labels,
              int64_t ignored, int64_t first, int64_t last) {
  const int64_t classes = logits.size(1);
  const T* const x = logits.as<T>();
  T *const out = result.as<T>(), *const peaks = statistics.as<T>(), *const shifts = peaks + logits.size(0);
  for (int64_t i = first; i < last; ++i) {
    const Row<T> row{i, i * classes, classes};
    const int64_t label = labels.as<int64_t>()[i];
    if (!grad) {
      const auto peak = row.max(x);
      const auto total = row.sum([&](auto at) PULLBACK_EACH { return exp(at.padded(at.load(x) - peak[at], 0)); });
      peaks[i] = peak.number, shifts[i] = std::log(total.number);
      // Subtracted one after the other: a large peak would round the logarithm away.
      out[i] = label == ignored ? 0 : shifts[i] - (x[row.offset + label] - peaks[i]);
    } else if (label == ignored || grad.as<T>()[i] == 0) {
      std::fill_n(out + row.offset, classes, 0);
    } else {
      const auto peak = row.read(peaks), shift = row.read(shifts), scale = row.read(grad.as<T>());
      row.each([&](auto at) PULLBACK_EACH { at.store(exp(at.load(x) - peak[at] - shift[at]) * scale[at], out); });
      out[row.offset + label] -= scale.number;
    }
  }
}

auto loop_for(ScalarType dtype) { return dtype == kFloat ? evaluate<float> : evaluate<double>; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(loop_for);

void either_on_cpu(const View& out, const View& grad, const View& statistics, const View& logits, const View& labels,
                   int64_t ignored) {
  const auto loop = PULLBACK_FOR_TARGET(loop_for)(logits.dtype());
  for_each_piece(logits.size(0), logits.size(1), [&](int64_t first, int64_t last) {
    loop(out, grad, statistics, logits, labels, ignored, first, last);
  });
}

void losses_on_cpu(const View& losses, const View& statistics, const View& logits, const View& labels,
                   int64_t ignored) {
  either_on_cpu(losses, View(), statistics, logits, labels, ignored);
}

}  // namespace

PULLBACK_KERNEL(cross_entropy, losses_on_cpu);
PULLBACK_KERNEL(cross_entropy_backward, either_on_cpu);

}  // namespace pullback::kernels
#endif
