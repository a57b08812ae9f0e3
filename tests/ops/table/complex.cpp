// Every row is given complex inputs. It either refuses them, or passes these checks. values.cpp has libtorch's values.

#include <regex>

#include "ops/table/complex_rows.h"
#include "ops/table/harness.h"
#include "ops/table/summary.h"
#include "pullback/engine/capture.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/func.h"
#include "pullback/ops/gradcheck.h"
#include "pullback/ops/shapes.h"

namespace table {
namespace {

using namespace pullback;

bool takes_complex(const Row& row) { return kComplexRows.contains(row.name) || kOwnComplexRows.contains(row.name); }

// The same row on pairs of real numbers, which the table's other checks can run. It holds until the next is made.
Row on_pairs(const Row& row) {
  static const Row* inner;
  inner = &row;
  Row outer = row;
  for (std::vector<int64_t>& shape : outer.shapes) shape.push_back(2);
  outer.function = [](const Tensors& x) {
    const Tensors z =
        map(x, [](const Tensor& pairs) { return view_as_complex(pairs.clone(MemoryFormat::Contiguous)); });
    return pairs_if_complex(inner->function(z));
  };
  return outer;
}

Fault compare_on(Device device, const Row& row) {
  const Row outer = on_pairs(row);
  const Tensors inputs = map(fixed_inputs(row, true), view_as_real);
  const Tensors moved = map(inputs, [&](const Tensor& input) { return input.to(device); });
  return compare(run(outer, moved, 2), run(outer, inputs, 2), kFloat64Tolerance, message("On {}", device));
}

}  // namespace

TEST_CASE("a row takes complex inputs only if it says so, and else refuses them", "[complex]") {
  // These make their op's operands themselves.
  const std::regex hands_on_no_input(
      "bitwise_.*|gcd|lcm|one_hot|rand.*|bernoulli|multinomial|normal|arange|"
      "logspace|linspace|tril_indices|full|tensor|eye|fft_r?fftfreq");
  check_each_row([&](const Row& row) -> Fault {
    if (takes_complex(row) || row.shapes.empty() || std::regex_match(row.name, hands_on_no_input)) return {};
    const std::string error = testing::error_of([&] { row.function(fixed_inputs(row, true)); });
    if (error.empty()) return "It takes complex inputs. List it in complex_rows.h.";
    return testing::mentions(error, {"complex"}) ? "" : "Its refusal does not say why: " + error;
  });
}

TEST_CASE("complex gradients are right to the third order", "[complex]") {
  check_each_row([](const Row& row) -> Fault {
    if (!takes_complex(row) || !row.differentiable) return {};
    const Tensors inputs = map(fixed_inputs(row, true), [](const Tensor& z) { return z.requires_grad_(); });
    if (!row.function(inputs).requires_grad()) return "The result has no history.";
    return autograd::check_gradients(row.function, inputs, autograd::GradcheckOptions().order(3).fast_mode(true))
        .message;
  });
}

TEST_CASE("complex64, other strides, sim and a capture agree with complex128", "[complex]") {
  check_each_row([](const Row& row) -> Fault {
    if (!takes_complex(row)) return {};
    Fault fault = compare_on(Device(kSim, 0), row);
    const Row outer = on_pairs(row);
    const Tensors inputs = fixed_inputs(row, true), narrow = map(map(inputs, view_as_real), cast_to(kFloat));
    fault += compare(run(outer, narrow, 1), run(outer, map(narrow, cast_to(kDouble)), 1), 10 * kFloat32Tolerance,
                     "In complex64");
    for (const ScalarType dtype : {kComplexDouble, kComplexFloat}) {
      const Tensors plain = map(inputs, cast_to(dtype));
      const Tensors turned = map(plain, [](const Tensor& z) { return z.numpy_T().contiguous().numpy_T(); });
      fault += compare(pairs_if_complex(row.function(turned)), pairs_if_complex(row.function(plain)),
                       dtype == kComplexFloat ? 10 * kFloat32Tolerance : kFloat64Tolerance, "the column-major result");
    }
    const auto captured = capture([&](const Tensors& x) { return Tensors{outer.function(x)}; });
    for (const double scale : {1.0, 0.9, 0.8, 0.7, 0.95}) {
      const Tensors scaled = map(narrow, [&](const Tensor& x) { return x.mul(scale); });
      fault += compare(captured(scaled)[0], outer.function(scaled), 0, "the captured result");
    }
    return fault;
  });
}

TEST_CASE("on complex inputs vmap agrees with a loop, and forward mode with differences", "[complex]") {
  check_each_row([](const Row& row) -> Fault {
    if (!takes_complex(row)) return {};
    const auto scaled = [&](const Scalar& factor) {
      return map(fixed_inputs(row, true), [&](const Tensor& z) { return z.mul(factor); });
    };
    const Tensors first = scaled(1), second = scaled(Scalar::from_parts(0.9, 0.1));
    Fault fault;
    Tensors batches;
    for (size_t i = 0; i < first.size(); ++i) batches.push_back(stack({first[i], second[i]}));
    try {
      fault = compare(pairs_if_complex(func::vmap(row.function)(batches)),
                      pairs_if_complex(stack({row.function(first), row.function(second)})), kFloat64Tolerance,
                      "the mapped result");
    } catch (const BatchingError&) {
      // Only a row that is refused for real inputs too.
      CHECK_THROWS_AS(func::vmap(row.function)(map(batches, real)), BatchingError);
    }
    if (!row.differentiable) return fault;
    constexpr double kStep = 1e-6;
    const auto moved = [&](double step) {
      return row.function(scaled(Scalar::from_parts(1 + 0.9 * step, 0.1 * step)));
    };
    return fault + compare(pairs_if_complex(std::get<1>(func::jvp(row.function, first, second))),
                           pairs_if_complex(moved(kStep).sub(moved(-kStep)).div(2 * kStep)), 1e-6, "the tangent");
  });
}

TEST_CASE("the GPU agrees with the CPU on complex inputs", "[.][cuda]") {
  check_each_row([](const Row& row) { return takes_complex(row) ? compare_on(kCUDA, row) : Fault(); });
}

}  // namespace table
