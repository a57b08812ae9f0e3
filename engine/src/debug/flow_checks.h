#pragma once

#include "backward/plan.h"

/// Places in a graph through which no gradient flows, although one is expected.
namespace pullback::debug {

/// For a backward that is about to start.
void check_draws(const autograd::Plan& plan);

/// For a step of a ReLU, while its saved values are held.
void check_units(const autograd::Plan& plan, uint32_t step);

}  // namespace pullback::debug
