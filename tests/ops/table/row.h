#pragma once

#include <string>
#include <vector>

#include "pullback/engine/tensor.h"

/// The op table. One row drives every check of an op, and its place in the benchmark sweep.
///
///     const Rows rows{Row("mul", {{2, 3}, {3}}, OF(x[0] * x[1])).sweep({{1000, 1000}, {1000, 1000}})};
///
/// Rows use libtorch's spellings through `torch::` alone, so that the sweep can build them against libtorch too.
namespace table {

using pullback::Tensor;
using Tensors = std::vector<Tensor>;
using Shapes = std::vector<std::vector<int64_t>>;

/// What autocast does to an op's floating operands, bar those in float64.
enum class Autocast {
  Unchanged,
  Lower,    ///< They take the autocast dtype.
  Float32,  ///< They take float32.
  Promote,  ///< They take the widest of their dtypes.
};
using enum Autocast;

/// What a row has in common with libtorch, which lacks some gradients. docs/porting.md lists the differences.
enum class Likeness { Whole, ResultOnly, None };

struct Row {
  using Function = Tensor (*)(const Tensors&);

  /// `name` is the op's, with `/variant` after it if the op has several rows. Every input is floating and is
  /// differentiated; make indices and masks inside `function`, on the device of `x[0]` and without random numbers.
  Row(std::string name, Shapes shapes, Function function)
      : name(std::move(name)), shapes(std::move(shapes)), function(function) {}

  /// Inputs are drawn from this interval; -1 to 1 otherwise.
  Row&& within(double from, double to) && {
    low = from, high = to;
    return std::move(*this);
  }
  /// For an op without a gradient, which is still checked across layouts, dtypes, SIMD targets and devices.
  Row&& not_differentiable() && {
    differentiable = false;
    return std::move(*this);
  }
  /// The inputs' shapes in the large checks and the benchmark sweep: about a million elements.
  Row&& sweep(Shapes large) && {
    sweep_shapes = std::move(large);
    return std::move(*this);
  }
  /// For an op that autocast changes. The table checks this, and that it changes no other.
  Row&& autocast(Autocast policy) && {
    under_autocast = policy;
    return std::move(*this);
  }
  /// The result or the gradient jumps at a value that the op computes, so among a million a few round across.
  Row&& with_jumps() && {
    jumps = true;
    return std::move(*this);
  }
  /// A NaN rightly changes outputs that no finite value in its place would.
  Row&& spreading_nan() && {
    spreads_nan = true;
    return std::move(*this);
  }
  /// Rounding errors are relative to the largest element of a line, even in outputs where its coefficient is zero.
  Row&& spreading_outliers() && {
    spreads_outliers = true;
    return std::move(*this);
  }

  /// For a row whose gradient, or whose result too, rightly differs from libtorch's.
  Row&& like_libtorch(Likeness how) && {
    likeness = how;
    return std::move(*this);
  }

  /// Other public functions that this row stands for: aliases, and thin wrappers of the op.
  Row&& also(std::vector<std::string> names) && {
    aliases = std::move(names);
    return std::move(*this);
  }
  /// What the gradient is at kinks and ties, for docs/ops.md.
  Row&& convention(std::string text) && {
    at_kinks = std::move(text);
    return std::move(*this);
  }

  std::string name;
  std::vector<std::string> aliases;
  std::string at_kinks;
  Shapes shapes;
  Function function;
  double low = -1;
  double high = 1;
  bool differentiable = true;
  bool jumps = false;
  bool spreads_nan = false;
  bool spreads_outliers = false;
  Autocast under_autocast = Autocast::Unchanged;
  Likeness likeness = Likeness::Whole;
  Shapes sweep_shapes;
};

inline std::vector<Row>& all_rows() {
  static std::vector<Row> rows;
  return rows;
}

/// Adds rows to the table when the program starts.
struct Rows {
  Rows(std::initializer_list<Row> rows) { all_rows().insert(all_rows().end(), rows); }
};

}  // namespace table

namespace torch {
using namespace pullback;
}

#define OF(...) [](const ::table::Tensors& x) -> ::table::Tensor { return __VA_ARGS__; }
