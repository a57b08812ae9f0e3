#pragma once

#include <functional>

#include "pullback/core/device.h"

namespace pullback::autograd {

/// Runs `task`, which must not throw, on the accelerator's worker thread. That starts on first use and serves every
/// backward pass of the process.
void post_to_worker(Device device, std::function<void()> task);

}  // namespace pullback::autograd
