#include "cpu/nn/normalize_loops.h"
#include "cpu/simd/simd_choice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/normalize_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/reduce/line_packs.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

template <class Line>
struct Mean {
  typename Line::Value rounded, remainder;
};

/// Averages the distances from the first element, so a large common offset costs no digits.
template <class T, class Line>
HWY_INLINE Mean<Line> mean_of(const Line& line, const T* x) {
  const auto first = line.first(x);
  const auto total = line.sum([&](auto at) PULLBACK_EACH { return at.load(x) - first[at]; });
  const auto step = line.derive([&](auto at) PULLBACK_EACH { return total[at] / static_cast<double>(line.length); });
  const auto rounded = line.derive([&](auto at) PULLBACK_EACH { return first[at] + step[at]; });
  return {rounded, line.derive([&](auto at) PULLBACK_EACH { return first[at] - rounded[at] + step[at]; })};
}

template <class T, class Line>
HWY_INLINE auto squares_about(const Line& line, const typename Line::Value& centre, const T* x) {
  return line.sum([&](auto at) PULLBACK_EACH {
    const Pack<T> deviation = at.load(x) - centre[at];
    return deviation * deviation;
  });
}

template <class T>
void moments(const Bundle& bundle, T* means, T* remainders, T* squares, const T* x) {
  for_each_line<T>(bundle, [=](const auto line) PULLBACK_EACH {
    const auto mean = mean_of(line, x);
    line.write(mean.rounded, means);
    line.write(mean.remainder, remainders);
    line.write(squares_about(line, mean.rounded, x), squares);
  });
}

template <class T>
void direct(const Bundle& bundle, T* sums, T* products, const T* grad, const T* x, const T* centres) {
  for_each_line<T>(bundle, [=](const auto line) PULLBACK_EACH {
    const auto centre = line.read(centres);
    line.write(line.sum([&](auto at) PULLBACK_EACH { return at.load(grad) * (at.load(x) - centre[at]); }), products);
    line.write(line.sum([&](auto at) PULLBACK_EACH { return at.load(grad); }), sums);
  });
}

template <class T>
void map(const Bundle& bundle, T* out, const T* grad, const T* x, LineMap<T> numbers) {
  for_each_line<T>(bundle, [=](const auto line) PULLBACK_EACH {
    const auto centre = line.read(numbers.centre), scale = line.read(numbers.scale), shift = line.read(numbers.shift);
    const auto of_x = [&](auto at) PULLBACK_EACH { return mul_add(at.load(x) - centre[at], scale[at], shift[at]); };
    if (!grad) return line.each([&](auto at) PULLBACK_EACH { at.store(of_x(at), out); });
    const auto gain = line.read(numbers.gain);
    line.each([&](auto at) PULLBACK_EACH { at.store(mul_add(at.load(grad), gain[at], of_x(at)), out); });
  });
}

template <class T>
void layer_forward(const Bundle& bundle, LayerRows<T> rows, T* out, const T* bias) {
  const T *x = rows.x, *weight = rows.weight;
  for (int64_t i = 0; i < bundle.count; ++i) {
    const Row<T> row{bundle.line + i, bundle.offset + i * bundle.length, bundle.length};
    const auto mean = rows.centred ? mean_of(row, x) : Mean<Row<T>>{};
    const T remainder = mean.remainder.number;
    const T variance = squares_about(row, mean.rounded, x).number / static_cast<T>(row.length) - remainder * remainder;
    rows.means[row.line] = mean.rounded.number, rows.remainders[row.line] = remainder;
    rows.variances[row.line] = variance;
    const Pack<T> scale = 1 / sqrt(Pack<T>(variance) + rows.eps), shift = scale * Pack<T>(-remainder);
    row.each([&](auto at) PULLBACK_EACH {
      Pack<T> y = mul_add(at.load(x) - mean.rounded[at], scale, shift);
      if (weight) y = y * at.load_column(weight);
      at.store(bias ? y + at.load_column(bias) : y, out);
    });
  }
}

template <class T>
void layer_backward(const Bundle& bundle, LayerRows<T> rows, T* x_grad, T* weight_grad, T* bias_grad, const T* grad) {
  const T *x = rows.x, *weight = rows.weight;
  const T share = 1 / static_cast<T>(bundle.length);
  for (int64_t i = 0; i < bundle.count; ++i) {
    const Row<T> row{bundle.line + i, bundle.offset + i * bundle.length, bundle.length};
    const Pack<T> mean = rows.means[row.line], scale = 1 / sqrt(Pack<T>(rows.variances[row.line]) + rows.eps);
    const Pack<T> shift = scale * Pack<T>(-rows.remainders[row.line]);
    const auto normal = [&](auto at) PULLBACK_EACH { return mul_add(at.load(x) - mean, scale, shift); };
    const auto weighted = [&](auto at)
                              PULLBACK_EACH { return weight ? at.load(grad) * at.load_column(weight) : at.load(grad); };
    if (weight_grad)
      row.each([&](auto at) PULLBACK_EACH {
        at.store_column(mul_add(at.load(grad), normal(at), at.load_column(weight_grad)), weight_grad);
        at.store_column(at.load(grad) + at.load_column(bias_grad), bias_grad);
      });
    if (!x_grad) continue;
    const Pack<T> level = rows.centred ? row.sum(weighted).number * share : 0;
    const Pack<T> tilt = row.sum([&](auto at) PULLBACK_EACH { return weighted(at) * normal(at); }).number * share;
    row.each([&](auto at)
                 PULLBACK_EACH { at.store((weighted(at) - mul_add(normal(at), tilt, level)) * scale, x_grad); });
  }
}

template <class T>
constexpr NormalizeLoops<T> kLoops{moments<T>, direct<T>, map<T>, layer_forward<T>, layer_backward<T>};

const NormalizeLoops<float>* float_loops() { return &kLoops<float>; }
const NormalizeLoops<double>* double_loops() { return &kLoops<double>; }

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(float_loops);
HWY_EXPORT(double_loops);

const NormalizeLoops<float>& normalize_loops(float) { return *PULLBACK_FOR_TARGET(float_loops)(); }
const NormalizeLoops<double>& normalize_loops(double) { return *PULLBACK_FOR_TARGET(double_loops)(); }

}  // namespace pullback::kernels
#endif
