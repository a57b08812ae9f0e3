#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "derivatives/pull_back.h"
#include "pullback/ops/gradcheck.h"

/// The checker does its own arithmetic on the host, in plain doubles, so that it trusts none of the ops that it judges.
namespace pullback::autograd::checking {

using Numbers = std::vector<double>;

Numbers numbers_of(const Tensor& tensor);
bool same_bits(const Numbers& a, const Numbers& b);
/// Between 0.5 and 1 in magnitude, so that every element counts in a projection.
Numbers random_direction(int64_t count, uint64_t seed);

/// The flat positions `[first, last)`.
struct Span {
  int64_t first;
  int64_t last;

  int64_t size() const { return last - first; }
};

/// Lays the elements of some of a list's tensors end to end.
class Packing {
 public:
  Packing() = default;
  Packing(const variable_list& tensors, bool (*takes_part)(const Tensor&));

  size_t slots() const { return geometries_.size(); }
  bool has(size_t slot) const { return geometries_[slot] != nullptr; }
  int64_t size() const { return starts_.back(); }
  Span span(size_t slot) const { return {starts_[slot], starts_[slot + 1]}; }
  size_t slot_of(int64_t position) const;
  /// The position's index within its tensor.
  std::vector<int64_t> element_of(int64_t position) const;
  /// The first dtype other than float64, or float64.
  ScalarType coarsest_dtype() const;

  /// Undefined tensors count as zeros.
  Numbers pack(const variable_list& tensors) const;
  Tensor unpack(const Numbers& numbers, size_t slot) const;
  variable_list unpack(const Numbers& numbers) const;

 private:
  std::vector<Ref<const Geometry>> geometries_;
  std::vector<int64_t> starts_ = {0};
};

/// A function at a point, as a map from the elements of the inputs that require grad to those of the floating outputs.
class Subject {
 public:
  Subject(TensorFunction function, variable_list inputs);

  /// The next order: this one's gradients as a function of its inputs and its seeds.
  Subject derivative(bool seeds_require_grad) const;

  /// The same function, run again with one input replaced.
  Subject with_input(size_t slot, Tensor input) const;

  bool has_custom_function() const;
  int order() const { return order_; }
  const variable_list& inputs() const { return inputs_; }
  const variable_list& outputs() const { return outputs_; }
  const Packing& domain() const { return domain_; }
  const Packing& range() const { return range_; }
  const Numbers& point() const { return point_; }
  const Numbers& value() const { return value_; }
  const std::string& output_name(size_t slot) const { return output_names_[slot]; }
  /// Such as "input 1 at [0, 2]".
  std::string describe_input(int64_t position) const;
  std::string describe_output(int64_t position) const;

  /// The outputs at another point.
  Numbers evaluate(const Numbers& at) const;
  /// The outputs with these tensors in place of the inputs that require grad, even where the function captured those.
  variable_list run_on(const variable_list& values) const;
  /// The product of `seed` and the Jacobian, by backward.
  Numbers pull(const Numbers& seed, bool create_graph = false) const;

 private:
  variable_list run() const;
  void move_inputs(const Numbers& from, const Numbers& to) const;

  TensorFunction function_;
  int order_ = 1;
  variable_list inputs_;
  variable_list outputs_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  Packing domain_;
  Packing range_;
  Numbers point_;
  Numbers value_;
};

bool within_tolerance(double actual, double expected, const GradcheckOptions& options);

/// Compares backward with central differences, and explains the first difference.
GradcheckReport compare_with_differences(const Subject& subject, const GradcheckOptions& options);

/// Checks what every backward promises whatever its formula, by comparing it with itself.
GradcheckReport check_contract(const Subject& subject, const GradcheckOptions& options);

/// Checks that results and gradients depend on no strides.
GradcheckReport check_layouts(const Subject& subject, const GradcheckOptions& options);

/// These compare forward mode and `vmap` with backward and a loop.
GradcheckReport check_forward_mode(const Subject& subject, const GradcheckOptions& options);
GradcheckReport check_batching(const Subject& subject, const GradcheckOptions& options);

/// Runs forward and backward with the memory from `empty` marked.
GradcheckReport find_unwritten(const Subject& subject);
/// For an order past the first that has failed: which Function's backward lacks history, and why. It may be empty.
std::string find_saved_intermediate(const Subject& subject);

}  // namespace pullback::autograd::checking
