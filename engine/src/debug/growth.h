#pragma once

#include <string>

#include "pullback/engine/node.h"

/// An overflow is often the last straw of a run that diverged. In anomaly mode each optimizer's last steps are kept, so
/// that a report can say when the growth began.
namespace pullback::debug {

/// The loss of a backward that is starting.
void note_loss(double loss);
/// A step that is about to change `parameters`.
void note_step(TensorList parameters, double rate);

/// A paragraph that starts with a newline, if the weights among `graph`, or their loss, have lately grown a lot.
std::string explain_growth(ArrayRef<autograd::Node*> graph);

}  // namespace pullback::debug
