#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"

namespace pullback::optim {

/// The loss at a distance along a direction, with its slope and its whole gradient there.
struct Probe {
  double distance;
  double loss;
  double slope;
  Tensor gradient;
};

/// Looks for a point that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6), starting at
/// `first_distance`. Failing that it returns the lowest point that it saw, which may be `origin`. It gives up on
/// intervals shorter than `resolution`.
Probe search_strong_wolfe(const Probe& origin, double first_distance, double resolution,
                          FunctionRef<Probe(double distance)> probe);

}  // namespace pullback::optim
