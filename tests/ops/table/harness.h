#pragma once

#include <functional>
#include <string>

#include "ops/table/row.h"
#include "support/testing.h"

/// What the checks of the op table share.
namespace table {

/// What is wrong, or nothing.
using Fault = std::string;
using Transform = std::function<Tensor(const Tensor&)>;

inline constexpr double kFloat64Tolerance = 1e-9;
inline constexpr double kFloat32Tolerance = 1e-4;

/// PULLBACK_ROWS=conv,pool keeps the rows whose names hold one of those words. PULLBACK_ROW_FILE names a file of
/// whole names, one a line: only those rows are checked, and each is reported as Catch2 reports a case's duration.
void check_each_row(const std::function<Fault(const Row&)>& check);

/// In float64.
Tensors sample_inputs(const Row& row, const Shapes& shapes, uint64_t draw = 0);
/// In float32.
Tensors sweep_inputs(const Row& row);

Tensors map(Tensors tensors, const Transform& transform);
Transform cast_to(pullback::ScalarType dtype);
Tensor unchanged(const Tensor& tensor);

/// A row's result and its gradients, as far as they were asked for.
struct Outcome {
  Tensor value;
  Tensors gradients;
  Tensors second_gradients;
};

Outcome run(const Row& row, Tensors inputs, int order, const Transform& arrange_seed = unchanged);

/// An undefined tensor is zero. The tolerance is relative to the largest finite magnitude, or to 1.
Fault compare(const Tensor& actual, const Tensor& expected, double tolerance, const std::string& what);
/// Compares as many orders as both have.
Fault compare(const Outcome& actual, const Outcome& expected, double tolerance, const std::string& circumstance);

/// Eight bits can round an intermediate value across a kink, which a fault of the op's would not need. So a row has
/// three draws in which to agree.
Fault first_agreement(const std::function<Fault(uint64_t draw)>& check);

Fault check_simd_targets(const Row& row, const Tensors& inputs, double tolerance);

}  // namespace table
