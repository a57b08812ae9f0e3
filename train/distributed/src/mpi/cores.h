#pragma once

#include "mpi/calls.h"

namespace pullback::distributed {

/// Lowers the number of threads to this rank's share of the cores, unless the user has chosen one. Every rank of
/// `host`, which holds those of one host, must call it.
void share_cores(MPI_Comm host);

}  // namespace pullback::distributed
