#include "mpi/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "pullback/kernels/internal/parallel.h"

namespace pullback::distributed {
namespace {

bool user_chose_threads() {
  return std::getenv("PULLBACK_NUM_THREADS") || std::getenv("OMP_NUM_THREADS") ||
         get_num_threads() != kernels::available_cores();
}

}  // namespace

// A launcher may have bound the ranks to cores or sockets, or not at all. So each core is divided among the ranks that
// may run on it.
void share_cores(MPI_Comm host) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  std::vector<int> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &allowed) != 0;
  PULLBACK_MPI(MPI_Allreduce, MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, host);
  if (!known || user_chose_threads()) return;

  double share = 1e-6;  // Three thirds must not fall short of one.
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &allowed)) share += 1.0 / users[core];
  // A container's quota is divided in the same proportion.
  set_num_threads(std::clamp(static_cast<int>(share * get_num_threads() / CPU_COUNT(&allowed)), 1, get_num_threads()));
}

}  // namespace pullback::distributed
