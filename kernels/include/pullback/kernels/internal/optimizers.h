#pragma once

#include <vector>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// The numbers of one step of one parameter. Each rule reads those that it knows.
struct StepCoefficients {
  enum class Rule { Sgd, Adam, RmsProp, Adagrad, Adadelta };

  Rule rule = Rule::Sgd;
  double rate = 0;
  double weight_decay = 0;    ///< Times the parameter, added to the gradient.
  double shrink = 1;          ///< Multiplies the parameter first.
  double momentum = 0;        ///< What `velocity` keeps of itself.
  double gradient_share = 1;  ///< What `velocity` takes of the gradient.
  double square_decay = 0;    ///< What `squares` keeps of itself.
  double root_scale = 1;      ///< Multiplies the root of `squares`.
  double eps = 0;
  double lookahead = 0;  ///< Moves Adam's direction this far from `velocity` to the gradient.
  bool nesterov = false;

  bool operator==(const StepCoefficients&) const = default;
};

/// The views are dense and share one set of strides. The gradient has the parameter's dtype, and so has the state,
/// unless that is of 16 bits: then the state is float32. Absent state turns off the part of the rule that needs it.
struct ParameterUpdate {
  View parameter, gradient;
  View velocity;  ///< The momentum buffer, or Adam's mean gradient.
  View squares;   ///< The mean or the sum of the squared gradients.
  View extra;     ///< AMSGrad's greatest `squares`, centred RMSprop's mean gradient, or Adadelta's mean squared step.
  /// A 16-bit parameter's unrounded values, to which the step is applied. An element that does not round to the
  /// parameter's is out of date, and starts again from the parameter's.
  View master;
  /// A parameter that is not dense. `parameter` is then scratch memory, into which it is copied and back.
  View strided;
  StepCoefficients coefficients;

  bool operator==(const ParameterUpdate& other) const { return coefficients == other.coefficients; }
};

template <>
struct Parameter<const std::vector<ParameterUpdate>&> {
  using Type = const std::vector<ParameterUpdate>&;
  static void for_each_operand(Type updates, auto&& visit) {
    for (const ParameterUpdate& update : updates) {
      visit(update.parameter, update.strided ? Role::Written : Role::Both);
      visit(update.gradient, Role::Read);
      for (const View* view : {&update.velocity, &update.squares, &update.extra, &update.master, &update.strided})
        visit(*view, Role::Both);
    }
  }
};

/// Updates parameters of one device in a single pass over their memory, as if one after another. It allocates
/// nothing that it cannot do without, so that a step which has begun also ends.
extern Kernel<void(const std::vector<ParameterUpdate>& updates)> update_parameters;

/// Copies row `i` of the contiguous `rows` to row `index[i]` of `table`. No index is repeated, so unlike `scatter` it
/// needs no memory to order them.
extern Kernel<void(InOut table, In index, In rows)> put_rows;

}  // namespace pullback::kernels
#pragma GCC visibility pop
