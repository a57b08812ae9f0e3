// Every check that a row of the op table gets. PULLBACK_ROWS=conv,pool keeps the rows whose names hold one of those
// words. The tests tagged [large] use the sweep's shapes and run only when asked for.

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "ops/table/row.h"
#include "pullback/allocator/gpu.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/gradcheck.h"
#include "support/testing.h"

namespace table {
namespace {

using namespace pullback;
using testing::Values;

// What is wrong, or nothing.
using Fault = std::string;
using Transform = std::function<Tensor(const Tensor&)>;

constexpr double kFloat64Tolerance = 1e-9;
constexpr double kFloat32Tolerance = 1e-4;

bool is_selected(const Row& row) {
  const char* filter = std::getenv("PULLBACK_ROWS");
  if (!filter || !*filter) return true;
  std::istringstream words(filter);
  for (std::string word; std::getline(words, word, ',');)
    if (row.name.find(word) != std::string::npos) return true;
  return false;
}

void check_each_row(const std::function<Fault(const Row&)>& check) {
  REQUIRE(std::any_of(all_rows().begin(), all_rows().end(), is_selected));
  for (const Row& row : all_rows()) {
    if (!is_selected(row)) continue;
    INFO("row " << row.name);
    Fault fault;
    const std::string error = testing::error_of([&] { fault = check(row); });
    if (fault.empty() && error.empty())
      SUCCEED();
    else
      FAIL_CHECK(fault << error);
  }
}

Tensors sample_inputs(const Row& row, const Shapes& shapes, uint64_t draw = 0) {
  Tensors inputs;
  for (const auto& shape : shapes)
    inputs.push_back(testing::sample(shape, 100 * draw + inputs.size() + 1, row.low, row.high));
  return inputs;
}

Tensors map(Tensors tensors, const Transform& transform) {
  for (Tensor& tensor : tensors) tensor = transform(tensor);
  return tensors;
}

Transform cast_to(ScalarType dtype) {
  return [dtype](const Tensor& tensor) { return tensor.to(dtype); };
}

Tensor unchanged(const Tensor& tensor) { return tensor; }

// A row's result and its gradients, as far as they were asked for.
struct Outcome {
  Tensor value;
  Tensors gradients;
  Tensors second_gradients;
};

// The gradient of a fixed weighted sum of the outputs. The weights are exact in every floating dtype.
Tensors weighted_gradients(const Tensors& outputs, const Tensors& inputs, bool create_graph, const Transform& arrange) {
  Tensors roots, seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined() || !outputs[i].requires_grad()) continue;
    const Tensor weights = testing::sample(outputs[i].sizes(), 50 + i).to(kBFloat16).to(outputs[i]);
    roots.push_back(outputs[i]);
    seeds.push_back(arrange(weights));
  }
  if (roots.empty()) return Tensors(inputs.size());
  return autograd::grad(roots, inputs, seeds, create_graph, create_graph, /*allow_unused=*/true);
}

Outcome run(const Row& row, Tensors inputs, int order, const Transform& arrange_seed = unchanged) {
  if (!row.differentiable) order = 0;
  for (Tensor& input : inputs) input = input.detach().requires_grad_(order > 0);
  Outcome outcome{row.function(inputs), {}, {}};
  if (order >= 1) outcome.gradients = weighted_gradients({outcome.value}, inputs, order >= 2, arrange_seed);
  if (order >= 2) outcome.second_gradients = weighted_gradients(outcome.gradients, inputs, false, arrange_seed);
  return outcome;
}

// An undefined tensor is zero. The tolerance is relative to the largest finite magnitude, or to 1.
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

// Compares as many orders as both have.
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

// Copies `tensor` into memory whose dimensions lie in `order`, innermost first, with `step - 1` NaNs between elements.
Tensor laid_out(const Tensor& tensor, const Dims& order, int64_t step) {
  Dims strides(tensor.dim());
  int64_t extent = step;
  for (const int64_t dim : order) {
    strides[dim] = extent;
    extent *= std::max<int64_t>(tensor.size(dim), 1);
  }
  const Tensor memory = allocate({extent + step}, tensor.scalar_type(), tensor.device()).fill_(NAN);
  const auto geometry = Geometry::strided(tensor.sizes(), strides, tensor.scalar_type(), tensor.device());
  return wrap_storage(Ref<Storage>(&memory.storage()), geometry, step - 1).copy_(tensor);
}

Dims row_major_order(const Tensor& tensor) {
  Dims order;
  for (int64_t dim = tensor.dim() - 1; dim >= 0; --dim) order.push_back(dim);
  return order;
}

Tensor with_gaps(const Tensor& tensor) { return laid_out(tensor, row_major_order(tensor), 2); }

Tensor column_major(const Tensor& tensor) {
  Dims order = row_major_order(tensor);
  std::reverse(order.begin(), order.end());
  return laid_out(tensor, order, 1);
}

Tensor channels_last(const Tensor& tensor) {
  Dims order = row_major_order(tensor);
  if (order.size() > 2) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return laid_out(tensor, order, 1);
}

// One element seen everywhere, which is what `sum` sends back.
Tensor repeated(const Tensor& tensor) {
  const auto geometry = Geometry::strided(tensor.sizes(), Dims(tensor.dim(), 0), tensor.scalar_type(), tensor.device());
  return wrap_storage(Ref<Storage>(&tensor.storage()), geometry, tensor.storage_offset());
}

Fault check_layouts(const Row& row) {
  const Tensors inputs = sample_inputs(row, row.shapes);
  const Outcome plain = run(row, inputs, 1), twice = run(row, inputs, 2);
  const std::pair<const char*, Transform> layouts[] = {
      {"with gaps", with_gaps}, {"in column-major order", column_major}, {"with channels last", channels_last}};
  Fault fault;
  for (const auto& [name, arrange] : layouts) {
    Tensors first_alone = inputs;
    if (!inputs.empty()) first_alone[0] = arrange(inputs[0]);
    fault += compare(run(row, first_alone, 1), plain, kFloat64Tolerance, message("With the first input {}", name));
    fault += compare(run(row, map(inputs, arrange), 2, arrange), twice, kFloat64Tolerance,
                     message("With inputs and seeds {}", name));
  }
  const auto filled = [](const Tensor& seed) { return repeated(seed).contiguous(); };
  return fault + compare(run(row, inputs, 1, repeated), run(row, inputs, 1, filled), kFloat64Tolerance,
                         "With an expanded seed");
}

Fault check_dtype(const Row& row, ScalarType dtype, double tolerance, uint64_t draw) {
  const Tensors narrow = map(sample_inputs(row, row.shapes, draw), cast_to(dtype));
  const int order = dtype == kFloat ? 2 : 1;
  const Outcome actual = run(row, narrow, 1), expected = run(row, map(narrow, cast_to(kDouble)), order);
  // A row may ask for a float64 result.
  const ScalarType result = actual.value.scalar_type();
  if (result != expected.value.scalar_type() && result != dtype)
    return message("For {} inputs the result is {}. ", dtype, result);
  const std::string circumstance = message("In {}", dtype);
  const Fault fault = compare(actual, expected, tolerance, circumstance);
  return fault.empty() && order == 2 ? compare(run(row, narrow, 2), expected, 10 * tolerance, circumstance) : fault;
}

// Eight bits can round an intermediate value across a kink, which a fault of the op's would not need. So a row has
// three samples in which to agree.
Fault check_half_dtype(const Row& row, ScalarType dtype, double tolerance) {
  Fault fault = check_dtype(row, dtype, tolerance, 0);
  for (uint64_t draw = 1; draw < 3 && !fault.empty(); ++draw) fault = check_dtype(row, dtype, tolerance, draw);
  return fault;
}

class SimdTarget {
 public:
  explicit SimdTarget(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  SimdTarget(const SimdTarget&) = delete;
  ~SimdTarget() { hwy::SetSupportedTargetsForTest(0); }
};

Fault check_simd_targets(const Row& row, const Tensors& inputs, double tolerance) {
  const Outcome best = run(row, inputs, 1);
  Fault fault;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const SimdTarget chosen(target);
    fault += compare(run(row, inputs, 1), best, tolerance, message("With {}", hwy::TargetName(target)));
  }
  return fault;
}

Tensors sweep_inputs(const Row& row) { return map(sample_inputs(row, row.sweep_shapes), cast_to(kFloat)); }

Fault compare_on_gpu(const Row& row, const Tensors& inputs, int order, double tolerance,
                     const Transform& arrange = unchanged, const char* layout = "contiguous") {
  globalContext().setAllowTF32CuDNN(false);
  const Tensors moved = map(inputs, [&](const Tensor& input) { return arrange(input.cuda()); });
  const Outcome there = run(row, moved, order, arrange);
  if (!inputs.empty() && !there.value.is_cuda()) return message("The result is on {}.", there.value.device());
  const ScalarType dtype = inputs.empty() ? kDouble : inputs[0].scalar_type();
  return compare(there, run(row, inputs, order), tolerance, message("On the GPU, in {} and {}", dtype, layout));
}

Fault check_on_gpu(const Row& row) {
  const Tensors inputs = sample_inputs(row, row.shapes), floats = map(inputs, cast_to(kFloat));
  Fault fault = compare_on_gpu(row, inputs, 0, kFloat64Tolerance) + compare_on_gpu(row, inputs, 2, kFloat64Tolerance);
  if (!fault.empty()) return fault;
  fault = compare_on_gpu(row, inputs, 1, kFloat64Tolerance, with_gaps, "with gaps") +
          compare_on_gpu(row, inputs, 1, kFloat64Tolerance, column_major, "column-major") +
          compare_on_gpu(row, floats, 1, kFloat32Tolerance) +
          compare_on_gpu(row, floats, 1, kFloat32Tolerance, channels_last, "channels-last");
  for (const auto& [dtype, tolerance] : {std::pair(kHalf, 8 * 0x1p-10), std::pair(kBFloat16, 8 * 0x1p-7)})
    fault += compare_on_gpu(row, map(inputs, cast_to(dtype)), 1, tolerance);
  return fault;
}

}  // namespace

TEST_CASE("gradients are right to the third order, for undefined seeds and each subset of the inputs", "[gradcheck]") {
  check_each_row([](const Row& row) -> Fault {
    if (!row.differentiable) return {};
    const Tensors inputs = map(sample_inputs(row, row.shapes), [](const Tensor& x) { return x.requires_grad_(); });
    if (!row.function(inputs).requires_grad()) return "The result has no history.";
    return autograd::check_gradients(row.function, inputs, autograd::GradcheckOptions().order(3).fast_mode(true))
        .message;
  });
}

TEST_CASE("recording changes no result, and fused gradients equal composite ones", "[modes]") {
  check_each_row([](const Row& row) {
    const Tensors inputs = sample_inputs(row, row.shapes), originals = sample_inputs(row, row.shapes);
    const Outcome fused = run(row, inputs, 1);
    Fault fault = compare(run(row, inputs, 0), fused, kFloat64Tolerance, "Without requires_grad") +
                  compare(run(row, inputs, 2), fused, kFloat64Tolerance, "With create_graph");
    for (size_t i = 0; i < inputs.size(); ++i) fault += compare(inputs[i], originals[i], 0, message("input {}", i));
    return fault;
  });
}

TEST_CASE("strides change nothing", "[strides]") { check_each_row(check_layouts); }

TEST_CASE("narrower floats agree with float64", "[dtypes]") {
  check_each_row([](const Row& row) {
    return check_dtype(row, kFloat, kFloat32Tolerance, 0) + check_half_dtype(row, kHalf, 8 * 0x1p-10) +
           check_half_dtype(row, kBFloat16, 8 * 0x1p-7);
  });
}

TEST_CASE("every SIMD target agrees with the best one", "[simd]") {
  check_each_row([](const Row& row) {
    const Tensors inputs = sample_inputs(row, row.shapes);
    return check_simd_targets(row, inputs, kFloat64Tolerance) +
           check_simd_targets(row, map(inputs, cast_to(kFloat)), kFloat32Tolerance);
  });
}

TEST_CASE("the simulated accelerator agrees with the CPU", "[sim]") {
  check_each_row([](const Row& row) {
    const Device sim(kSim, 0);
    const Tensors inputs = sample_inputs(row, row.shapes);
    const Tensors moved = map(inputs, [&](const Tensor& input) { return input.to(sim); });
    Fault fault;
    for (const int order : {1, 2}) {
      const Outcome there = run(row, moved, order);
      if (!inputs.empty() && there.value.device() != sim) return message("The result is on {}.", there.value.device());
      fault += compare(there, run(row, inputs, order), kFloat64Tolerance, "On sim:0");
    }
    return fault;
  });
}

TEST_CASE("the GPU agrees with the CPU", "[.][cuda]") { check_each_row(check_on_gpu); }

TEST_CASE("the GPU agrees with the CPU on large inputs", "[.][cuda_large]") {
  check_each_row([](const Row& row) {
    return row.sweep_shapes.empty() ? Fault() : compare_on_gpu(row, sweep_inputs(row), 1, 10 * kFloat32Tolerance);
  });
}

TEST_CASE("large inputs give the same bits at any thread count", "[.][large]") {
  check_each_row([](const Row& row) -> Fault {
    if (row.sweep_shapes.empty()) return {};
    const Tensors inputs = sweep_inputs(row);
    const auto run_with = [&](int threads) {
      const testing::ThreadCount count(threads);
      return run(row, inputs, 1);
    };
    return compare(run_with(3), run_with(1), 0, "With three threads");
  });
}

TEST_CASE("large inputs agree on every SIMD target", "[.][large]") {
  check_each_row([](const Row& row) {
    return row.sweep_shapes.empty() ? Fault() : check_simd_targets(row, sweep_inputs(row), kFloat32Tolerance);
  });
}

}  // namespace table
