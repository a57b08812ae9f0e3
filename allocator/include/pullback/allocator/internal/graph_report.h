#pragma once

#include <string>

#include "pullback/core/device.h"

namespace pullback {

/// The graphs that hold a device's memory, the largest first, each on a line that starts with a newline. The allocator
/// knows nothing of graphs, so the engine sets this as it is loaded.
inline std::string (*graph_report)(Device device, size_t max_rows) = nullptr;

}  // namespace pullback
