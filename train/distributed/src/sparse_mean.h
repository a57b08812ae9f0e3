#pragma once

#include <string>

#include "pullback/distributed/process_group.h"

namespace pullback::distributed::detail {

/// Gives `table` the mean of the ranks' gradients, of which some may be undefined. It is sparse and coalesced, unless
/// some rank's is dense. A collective.
void average_sparse_gradient(const ProcessGroup& group, const Tensor& table, const std::string& purpose);

}  // namespace pullback::distributed::detail
