#pragma once

#include <mpi.h>

#include "pullback/core/internal/check.h"
#include "pullback/distributed/process_group.h"

namespace pullback::distributed {

inline void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail<DistributedError>("{} failed: {}.", call, text);
}

}  // namespace pullback::distributed

/// Calls an MPI function, and throws if it fails.
#define PULLBACK_MPI(function, ...) ::pullback::distributed::check_mpi(function(__VA_ARGS__), #function)
