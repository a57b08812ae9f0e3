#pragma once

/// \file
/// Checks of gradients against finite differences, to any order up to the eighth.

#include <cstdint>
#include <string>
#include <vector>

#include "pullback/ops/tensor_function.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

#define PULLBACK_SETTING(Type, name, initial) \
 public:                                      \
  GradcheckOptions& name(Type value) {        \
    name##_ = value;                          \
    return *this;                             \
  }                                           \
  Type name() const { return name##_; }       \
                                              \
 private:                                     \
  Type name##_ = initial

/// The settings of a check, which chain: `GradcheckOptions().order(2).fast_mode(true)`.
class GradcheckOptions {
  /// Derivatives of every order up to this one, at most 8, are checked.
  PULLBACK_SETTING(int, order, 1);
  /// The step of the central differences.
  PULLBACK_SETTING(double, eps, 1e-6);
  /// A derivative is right if it is within `atol + rtol * |numerical|` of the numerical one.
  PULLBACK_SETTING(double, atol, 1e-5);
  PULLBACK_SETTING(double, rtol, 1e-3);
  /// Compares one random projection of the Jacobian, and its elements only to explain a difference.
  PULLBACK_SETTING(bool, fast_mode, false);
  /// How far two runs may differ.
  PULLBACK_SETTING(double, nondet_tol, 0);
  /// Whether to try undefined incoming gradients.
  PULLBACK_SETTING(bool, check_undefined_grad, true);
  /// Whether to try again with only some of the inputs requiring grad.
  PULLBACK_SETTING(bool, check_subsets, true);
  /// Whether to try a custom `Function` with transposed, sliced and expanded inputs and incoming gradients.
  PULLBACK_SETTING(bool, check_layouts, true);
  /// Whether to compare `func::jvp` with backward.
  PULLBACK_SETTING(bool, check_forward_ad, false);
  /// Whether to try the function under `func::vmap`, and backward with a batch of incoming gradients.
  PULLBACK_SETTING(bool, check_batched_grad, false);
  /// Whether `gradcheck` throws for a wrong gradient, or returns false.
  PULLBACK_SETTING(bool, raise_exception, true);
};

#undef PULLBACK_SETTING

/// The first fault that a check found.
struct GradcheckReport {
  /// The likeliest reason for the fault.
  enum class Cause {
    None,
    Sign,               ///< Backward gives the negative of the derivative.
    Factor,             ///< Backward gives a constant multiple of it.
    Transpose,          ///< Backward gives the right numbers in the wrong places.
    Kink,               ///< The function is not smooth at the inputs.
    LowPrecision,       ///< An input or an output is not float64.
    NotFinite,          ///< A derivative is NaN or infinite.
    Detached,           ///< No gradient flows from an output to an input that it depends on.
    NotDifferentiable,  ///< Backward is right, but is not itself differentiable.
    Formula,            ///< The values differ in none of the ways above.
    NotRepeatable,      ///< Two runs of forward, or of backward, differ.
    NotLinear,          ///< Backward is not linear in the incoming gradient.
    UndefinedSeed,      ///< Backward does not treat an undefined incoming gradient as zero.
    CreateGraph,        ///< The gradient changes under `create_graph`.
    Subset,             ///< An input's gradient depends on which others are wanted.
    Mutation,           ///< Backward writes into an input or an incoming gradient.
    Exception,          ///< Backward throws.
    Swapped,            ///< Backward returns two inputs' gradients in each other's places.
    Unwritten,          ///< A result or a gradient has elements from `empty` that nothing wrote.
    Layout,             ///< A result or a gradient depends on the strides of an input or an incoming gradient.
    ForwardMode,        ///< Forward mode throws, or disagrees with backward.
    Batching,           ///< Under `vmap`, forward or backward throws, or disagrees with a loop.
  };

  /// True if nothing was found.
  explicit operator bool() const { return cause == Cause::None; }

  Cause cause = Cause::None;
  /// What is wrong, where, and what to look for.
  std::string message;
  /// The order of the derivative that failed, or 0.
  int order = 0;
  /// Where two values differ, or -1. Past the first order, the outputs are the gradients of the order before, and its
  /// seeds follow the inputs.
  int64_t input = -1;
  int64_t output = -1;
  /// The coordinates of the element within that input, and within that output.
  std::vector<int64_t> input_element;
  std::vector<int64_t> output_element;
  /// What backward gave, and what it should have given.
  double analytical = 0;
  double numerical = 0;
};

/// What `gradcheck` throws for a wrong gradient.
struct GradcheckError : AutogradError {
  using AutogradError::AutogradError;
};

/// Compares the gradients of `function` with central differences, and tries backward in the ways that a training
/// program would. The inputs that require grad are differentiated, or every floating one if none does; they should be
/// float64. Leaves are nudged in place and then restored, so they may be the parameters of a module that `function`
/// calls. Each call of `function` draws the same random numbers.
GradcheckReport check_gradients(const TensorFunction& function, const variable_list& inputs,
                                const GradcheckOptions& options = {});

/// Returns true, or throws `GradcheckError` with the report's message.
bool gradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options = {});
/// The same, to the second order at least.
bool gradgradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options = {});

}  // namespace pullback::autograd
#pragma GCC visibility pop
