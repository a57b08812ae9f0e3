#pragma once

/// \file
/// Checkpoints of a job. Every rank calls these, and only rank 0 touches the file. What fails there is thrown on all of
/// them.

#include <string>

#include "pullback/distributed/process_group.h"
#include "pullback/train/io/checkpoint.h"

namespace pullback::distributed {

/// Writes rank 0's parts and every rank's default generator. A plain `load` reads the file too.
void save(const serialize::Checkpoint& run, const std::string& path, const ProcessGroup& group);

/// Takes a file from any number of ranks, or from a plain `save`. A rank that the file does not know gets a default
/// generator that follows from rank 0's and from its own number.
void load(serialize::Checkpoint& run, const std::string& path, const ProcessGroup& group,
          const serialize::LoadOptions& options = {});

}  // namespace pullback::distributed
