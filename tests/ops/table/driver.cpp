// The checks that a row of the op table gets at its small shapes, and on a GPU.

#include <algorithm>
#include <cmath>

#include "ops/table/harness.h"
#include "pullback/allocator/gpu.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/gradcheck.h"

namespace table {
namespace {

using namespace pullback;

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

Fault check_half_dtype(const Row& row, ScalarType dtype, double tolerance) {
  return first_agreement([&](uint64_t draw) { return check_dtype(row, dtype, tolerance, draw); });
}

Fault compare_on_gpu(const Row& row, const Tensors& inputs, int order, double tolerance,
                     const Transform& arrange = unchanged, const char* layout = "contiguous") {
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

}  // namespace table
