#pragma once

#include <mutex>

namespace pullback {

/// A mutex for process-wide state. It is never destroyed, since tensors may die after `main`, and a forked child finds
/// it unlocked with its data whole, since `fork` waits for every one of them.
std::mutex& new_global_mutex();

}  // namespace pullback
