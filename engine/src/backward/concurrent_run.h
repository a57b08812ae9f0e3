#pragma once

#include "backward/pass.h"

namespace pullback::autograd {

/// Runs a pass with one worker for each device, the calling thread being the CPU's, and with TBB tasks for costly
/// CPU branches. The results have the bits that the plan's own order gives.
void run_concurrently(Pass& pass);

}  // namespace pullback::autograd
