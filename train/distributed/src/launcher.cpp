#include <cstdlib>

#include "pullback/core/internal/check.h"
#include "transport.h"

namespace pullback::distributed {

bool was_launched() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"})
    if (std::getenv(name)) return true;
  // Each task would otherwise train alone, and all would write the same checkpoint.
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  PULLBACK_CHECK(!tasks || std::atoi(tasks) <= 1, DistributedError,
                 "Slurm started {} tasks without MPI, so they cannot find each other. Use srun --mpi=pmix, or mpirun.",
                 tasks);
  return false;
}

}  // namespace pullback::distributed
