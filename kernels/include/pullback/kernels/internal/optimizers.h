#pragma once

#include <vector>

#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// The numbers of one step of one parameter. Each rule reads those that it knows.
struct StepCoefficients {
  enum class Rule { Sgd, Adam, RmsProp, Adagrad };

  Rule rule = Rule::Sgd;
  double rate = 0;
  double weight_decay = 0;    ///< Times the parameter, added to the gradient.
  double shrink = 1;          ///< Multiplies the parameter first.
  double momentum = 0;        ///< What `velocity` keeps of itself.
  double gradient_share = 1;  ///< What `velocity` takes of the gradient.
  double square_decay = 0;    ///< What `squares` keeps of itself.
  double root_scale = 1;      ///< Multiplies the root of `squares`.
  double eps = 0;
  bool nesterov = false;
};

/// The views are dense, in float32 or float64, and share one dtype and one set of strides. Absent state turns off the
/// part of the rule that needs it.
struct ParameterUpdate {
  View parameter, gradient;
  View velocity;  ///< The momentum buffer, or Adam's mean gradient.
  View squares;   ///< The mean or the sum of the squared gradients.
  View extra;     ///< AMSGrad's greatest `squares`, or centred RMSprop's mean gradient.
  StepCoefficients coefficients;
};

/// Updates parameters of one device in a single pass over their memory, as if one after another.
void update_parameters(const std::vector<ParameterUpdate>& updates);

}  // namespace pullback::kernels
