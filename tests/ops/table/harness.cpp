#include "ops/table/harness.h"

#include <hwy/targets.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>

#include "cpu/simd/simd_choice.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

namespace table {

using namespace pullback;
using testing::Values;

namespace {

const char* const row_file = std::getenv("PULLBACK_ROW_FILE");

bool is_in_row_file(const Row& row) {
  static const std::set<std::string> listed = [] {
    std::set<std::string> names;
    std::ifstream file(row_file);
    for (std::string name; std::getline(file, name);) names.insert(name);
    return names;
  }();
  return listed.contains(row.name);
}

bool is_selected(const Row& row) {
  if (row_file) return is_in_row_file(row);
  const char* filter = std::getenv("PULLBACK_ROWS");
  if (!filter || !*filter) return true;
  std::istringstream words(filter);
  for (std::string word; std::getline(words, word, ',');)
    if (row.name.find(word) != std::string::npos) return true;
  return false;
}

// The tests' own sampler is not optimised, and would take most of the time at the sweep's shapes.
Tensor sample(IntArrayRef sizes, uint64_t seed, double low, double high) {
  constexpr int64_t kMaxSampledByTests = 1 << 12;
  if (checked_numel(sizes) <= kMaxSampledByTests) return testing::sample(sizes, seed, low, high);
  return empty(sizes, kDouble).uniform_(low, high, Generator(seed));
}

// The gradient of a fixed weighted sum of the outputs. The weights are exact in every floating dtype.
Tensors weighted_gradients(const Tensors& outputs, const Tensors& inputs, bool create_graph, const Transform& arrange) {
  Tensors roots, seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined() || !outputs[i].requires_grad()) continue;
    const Tensor weights = sample(outputs[i].sizes(), 50 + i, -1, 1).to(kBFloat16).to(outputs[i]);
    roots.push_back(outputs[i]);
    seeds.push_back(arrange(weights));
  }
  if (roots.empty()) return Tensors(inputs.size());
  return autograd::grad(roots, inputs, seeds, create_graph, create_graph, /*allow_unused=*/true);
}

class SimdTarget {
 public:
  explicit SimdTarget(int64_t target) { pullback::kernels::choose_simd_target(target); }
  SimdTarget(const SimdTarget&) = delete;
  ~SimdTarget() { pullback::kernels::choose_simd_target(); }
};

}  // namespace

void check_each_row(const std::function<Fault(const Row&)>& check) {
  REQUIRE(std::any_of(all_rows().begin(), all_rows().end(), is_selected));
  for (const Row& row : all_rows()) {
    if (!is_selected(row)) continue;
    INFO("row " << row.name);
    const auto start = std::chrono::steady_clock::now();
    Fault fault;
    const std::string error = testing::error_of([&] { fault = check(row); });
    if (fault.empty() && error.empty())
      SUCCEED();
    else
      FAIL_CHECK(fault << error);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (row_file) std::cout << message("{:.3f} s: {}", taken.count(), row.name) << std::endl;
  }
}

TEST_CASE("the rows' names are printed", "[.][names]") {
  for (const Row& row : all_rows())
    if (is_selected(row)) std::cout << "row " << row.name << '\n';
}

Tensors sample_inputs(const Row& row, const Shapes& shapes, uint64_t draw) {
  Tensors inputs;
  for (const auto& shape : shapes) inputs.push_back(sample(shape, 100 * draw + inputs.size() + 1, row.low, row.high));
  return inputs;
}

Tensors sweep_inputs(const Row& row) { return map(sample_inputs(row, row.sweep_shapes), cast_to(kFloat)); }

Tensors map(Tensors tensors, const Transform& transform) {
  for (Tensor& tensor : tensors) tensor = transform(tensor);
  return tensors;
}

Transform cast_to(ScalarType dtype) {
  return [dtype](const Tensor& tensor) { return tensor.to(dtype); };
}

Tensor unchanged(const Tensor& tensor) { return tensor; }

Outcome run(const Row& row, Tensors inputs, int order, const Transform& arrange_seed) {
  if (!row.differentiable) order = 0;
  for (Tensor& input : inputs) input = input.detach().requires_grad_(order > 0);
  Outcome outcome{row.function(inputs), {}, {}};
  if (order >= 1) outcome.gradients = weighted_gradients({outcome.value}, inputs, order >= 2, arrange_seed);
  if (order >= 2) outcome.second_gradients = weighted_gradients(outcome.gradients, inputs, false, arrange_seed);
  return outcome;
}

Fault compare(const Tensor& actual, const Tensor& expected, double tolerance, const std::string& what) {
  if (!actual.defined() && !expected.defined()) return {};
  if (actual.defined() && expected.defined() && actual.sizes() != expected.sizes())
    return message("{} is {} and should be {}. ", what, actual, expected);
  const Values got = actual.defined() ? testing::values_of(actual) : Values(expected.numel());
  const Values wanted = expected.defined() ? testing::values_of(expected) : Values(actual.numel());
  double scale = 1;
  for (const double value : wanted)
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (!(std::abs(got[i] - wanted[i]) <= tolerance * scale))
      return message("element {} of {} is {} and should be {}. ", i, what, got[i], wanted[i]);
  }
  return {};
}

Fault compare(const Outcome& actual, const Outcome& expected, double tolerance, const std::string& circumstance) {
  Fault fault = compare(actual.value, expected.value, tolerance, "the result");
  const auto compare_each = [&](const Tensors& a, const Tensors& b, const char* what) {
    for (size_t i = 0; i < std::min(a.size(), b.size()) && fault.empty(); ++i)
      fault = compare(a[i], b[i], tolerance, message("the {} for input {}", what, i));
  };
  compare_each(actual.gradients, expected.gradients, "gradient");
  compare_each(actual.second_gradients, expected.second_gradients, "second gradient");
  return fault.empty() ? fault : circumstance + ", " + fault;
}

Fault first_agreement(const std::function<Fault(uint64_t)>& check) {
  Fault fault = check(0);
  for (uint64_t draw = 1; draw < 3 && !fault.empty(); ++draw) fault = check(draw);
  return fault;
}

Fault check_simd_targets(const Row& row, const Tensors& inputs, double tolerance) {
  const Outcome best = run(row, inputs, 1);
  Fault fault;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const SimdTarget chosen(target);
    fault += compare(run(row, inputs, 1), best, tolerance, message("With {}", hwy::TargetName(target)));
  }
  return fault;
}

}  // namespace table
