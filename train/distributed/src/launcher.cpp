#include <algorithm>
#include <array>
#include <cstdlib>

#include "pullback/core/internal/check.h"
#include "transport.h"

namespace pullback::distributed {
namespace {

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? std::atoi(text) : 0;
}

}  // namespace

bool was_launched() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}, std::getenv);
}

void check_launcher(int ranks) {
  const auto check = [&](const char* variable, int started, const char* remedy) {
    PULLBACK_CHECK(started <= ranks, DistributedError,
                   "{}={} says that at least {} processes were started, but MPI has joined {}, so they would train "
                   "apart and all write the same files. {}",
                   variable, number_in(variable), started, ranks, remedy);
  };
  constexpr const char* kOwnMpi = "Use the mpirun of the MPI that pullback was built with.";
  for (const char* size : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"})
    check(size, number_in(size), kOwnMpi);
  if (std::getenv("RANK"))
    check("WORLD_SIZE", number_in("WORLD_SIZE"), "Start the program with mpirun in place of torchrun.");
  // Under mpirun, Slurm's tasks are that launcher's daemons.
  if (!std::getenv("OMPI_COMM_WORLD_SIZE") && !std::getenv("PMI_SIZE"))
    check("SLURM_STEP_NUM_TASKS", number_in("SLURM_STEP_NUM_TASKS"), "Use srun --mpi=pmix, or mpirun.");
  for (const char* rank : {"PMIX_RANK", "PMI_RANK"}) check(rank, number_in(rank) + 1, kOwnMpi);
}

}  // namespace pullback::distributed
