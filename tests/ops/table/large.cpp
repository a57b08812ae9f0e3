// The checks that a row of the op table gets at its sweep shapes, which reach the fast paths and are split among
// threads.

#include <algorithm>
#include <cmath>

#include "ops/table/harness.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

namespace table {
namespace {

using namespace pullback;

// Large enough to swamp its neighbours in float32, and small enough to leave them ten digits in float64.
constexpr double kOutlier = 1e6;
// Of the elements of a row with jumps, the share that rounding may put on the other side of one.
constexpr double kShareAcrossJumps = 1e-4;

// The result, then the gradients.
Tensors parts_of(const Outcome& outcome) {
  Tensors parts{outcome.value.detach()};
  for (const Tensor& gradient : outcome.gradients) parts.push_back(gradient.defined() ? gradient : zeros({}));
  return parts;
}

std::string name_of(size_t part) { return part == 0 ? "the result" : message("the gradient for input {}", part - 1); }

Tensor with_outlier(const Tensor& tensor, double value) {
  const Tensor changed = tensor.clone(MemoryFormat::Contiguous);
  Tensor element = changed;
  while (element.dim() > 0) element = element[element.size(0) * 13 / 32];
  element.fill_(value);
  return changed;
}

// Puts an outlier in each input but those, such as weights, that are far smaller than the rest, and if it is finite
// in the seed. Empty if the op refuses that value.
Tensors run_with_outliers(const Row& row, Tensors inputs, double value) {
  int64_t largest = 0;
  for (const Tensor& input : inputs) largest = std::max(largest, input.numel());
  for (Tensor& input : inputs)
    if (input.numel() > largest / 4) input = with_outlier(input, value);
  const auto arrange = [value](const Tensor& seed) {
    return seed.numel() > 1 && !std::isnan(value) ? with_outlier(seed, value) : seed;
  };
  try {
    return parts_of(run(row, inputs, 1, arrange));
  } catch (const ValueError&) {
    return {};
  } catch (const LinAlgError&) {
    return {};
  }
}

bool have_one_shape(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) { return x.sizes() == y.sizes(); });
}

class LargeRun {
 public:
  explicit LargeRun(const Row& row)
      : row_(row),
        floats_(sweep_inputs(row)),
        doubles_(map(floats_, cast_to(kDouble))),
        narrow_(parts_of(run(row, floats_, 1))),
        wide_(parts_of(run(row, doubles_, 1))) {
    for (const Tensor& part : wide_) scales_.push_back(part.to(kDouble).nan_to_num(0, 0, 0).abs().max().item<double>());
  }

  Fault check_threads() const {
    const testing::ThreadCount count(3);
    const Tensors parts = parts_of(run(row_, floats_, 1));
    for (size_t i = 0; i < parts.size(); ++i)
      if (!testing::same_bits(parts[i], narrow_[i])) return message("Three threads change {}. ", name_of(i));
    return {};
  }

  Fault check_float64() const { return against_float64(narrow_, "Against float64"); }

  // Kernels have other fast paths for images with channels last, and for transposed matrices.
  Fault check_other_layout() const {
    const auto arrange = [](const Tensor& tensor) {
      const int64_t dim = tensor.dim() > 2;
      return tensor.dim() < 2 ? tensor : tensor.movedim(dim, -1).contiguous().movedim(-1, dim);
    };
    return against_float64(parts_of(run(row_, map(floats_, arrange), 1, arrange)), "In another layout");
  }

  // A long sum in eight bits would stall.
  Fault check_bfloat16() const {
    if (row_.jumps) return {};
    const Tensors inputs = map(floats_, cast_to(kBFloat16));
    const Tensors actual = parts_of(run(row_, inputs, 1)),
                  expected = parts_of(run(row_, map(inputs, cast_to(kFloat)), 1));
    Fault fault;
    for (size_t i = 0; i < actual.size(); ++i)
      fault += report(strays(i, actual[i], expected[i], 8 * 0x1p-7), i, actual[i], expected[i], "In bfloat16");
    return fault;
  }

  // What depends on an outlier is found in float64, where a kernel that mixes it with others loses next to nothing.
  Fault check_outliers() const {
    if (row_.spreads_outliers) return {};
    const Tensors above = run_with_outliers(row_, doubles_, kOutlier);
    const Tensors below = run_with_outliers(row_, doubles_, -kOutlier);
    if (!have_one_shape(above, wide_) || !have_one_shape(below, wide_)) return {};

    Fault fault;
    const Tensors swamped = run_with_outliers(row_, floats_, kOutlier);
    for (size_t i = 0; i < swamped.size(); ++i) {
      const Tensor independent = strays(i, above[i], wide_[i], kFloat32Tolerance / 100).logical_not_();
      fault += report(strays(i, swamped[i], narrow_[i]).logical_and_(independent), i, swamped[i], narrow_[i],
                      "Apart from an outlier");
    }
    if (row_.spreads_nan) return fault;
    const Tensors spoiled = run_with_outliers(row_, floats_, NAN);
    for (size_t i = 0; i < spoiled.size(); ++i) {
      const Tensor independent = above[i].eq(wide_[i]).logical_and_(below[i].eq(wide_[i]));
      // A gradient may be zero on both sides of a NaN, and NaN at it.
      const Tensor changed = strays(i, spoiled[i], narrow_[i]).logical_and_(independent);
      if (changed.sum().item<int64_t>() > std::ssize(floats_))
        fault += report(changed, i, spoiled[i], narrow_[i], "Apart from a NaN");
    }
    return fault;
  }

 private:
  Fault against_float64(const Tensors& parts, const char* circumstance) const {
    Fault fault;
    for (size_t i = 0; i < parts.size(); ++i)
      fault += report(strays(i, parts[i], wide_[i]), i, parts[i], wide_[i], circumstance);
    return fault;
  }

  Tensor strays(size_t part, const Tensor& actual, const Tensor& expected, double tolerance = kFloat32Tolerance) const {
    PULLBACK_CHECK(actual.sizes() == expected.sizes(), ShapeError, "{} is {} and should be {}.", name_of(part), actual,
                   expected);
    if (!expected.is_floating_point()) return actual.ne(expected);
    return actual.to(expected.scalar_type()).isclose(expected, 0, tolerance * scales_[part], true).logical_not_();
  }

  Fault report(const Tensor& wrong, size_t part, const Tensor& actual, const Tensor& expected,
               const char* circumstance) const {
    const auto count = wrong.sum().item<int64_t>();
    if (count <= (row_.jumps ? static_cast<int64_t>(kShareAcrossJumps * static_cast<double>(wrong.numel())) : 0))
      return {};
    const Tensor first = wrong.flatten().nonzero()[0];
    return message("{}, {} of the {} elements of {} differ: number {} is {} and should be {}. ", circumstance, count,
                   wrong.numel(), name_of(part), first.item<int64_t>(), actual.take(first).item<double>(),
                   expected.take(first).item<double>());
  }

  const testing::ThreadCount one_thread_{1};
  const Row& row_;
  const Tensors floats_, doubles_;
  const Tensors narrow_, wide_;
  std::vector<double> scales_;
};

}  // namespace

TEST_CASE("large inputs agree with float64, keep their bits on three threads, and confine outliers", "[large]") {
  check_each_row([](const Row& row) -> Fault {
    if (row.sweep_shapes.empty()) return {};
    const LargeRun large(row);
    return large.check_float64() + large.check_other_layout() + large.check_bfloat16() + large.check_threads() +
           large.check_outliers();
  });
}

TEST_CASE("large inputs agree on every SIMD target", "[.][large_simd]") {
  check_each_row([](const Row& row) {
    return row.sweep_shapes.empty() ? Fault() : check_simd_targets(row, sweep_inputs(row), kFloat32Tolerance);
  });
}

}  // namespace table
