// Stands in for mpi/ where there is no MPI, so that the same programs build and run as a group of one.
#include "pullback/core/internal/check.h"
#include "transport.h"

namespace pullback::distributed {

Transport* join_job(std::chrono::milliseconds) {
  PULLBACK_CHECK(!was_launched(), DistributedError,
                 "an MPI launcher started this program, but pullback was built without MPI. Install libopenmpi-dev, "
                 "and build it again.");
  return nullptr;
}

}  // namespace pullback::distributed
