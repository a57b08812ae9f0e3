#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "collective.h"

namespace pullback::distributed {

/// Where a process stands in its job.
struct Membership {
  int rank = 0, size = 1, local_rank = 0, local_size = 1;
};

/// The way to the other ranks. Any thread may call it, and it lives as long as the process.
class Transport {
 public:
  virtual Membership membership() const = 0;
  /// The first channel, from which the others are duplicated.
  virtual std::shared_ptr<Channel> world() const = 0;

  virtual void submit(std::shared_ptr<Channel> channel, std::shared_ptr<Collective> collective) = 0;
  virtual bool has_finished(const Collective& collective) = 0;
  /// Ends the job if that takes longer than `timeout`.
  virtual void await(const Collective& collective, std::chrono::milliseconds timeout) = 0;
  /// Does not return.
  virtual void end_job(const std::string& reason) = 0;

 protected:
  ~Transport() = default;
};

/// Null if this process is on its own.
Transport* join_job(std::chrono::milliseconds timeout);

/// Whether an MPI launcher started this process.
bool was_launched();
/// Throws if some launcher started more processes than the `ranks` that have found each other.
void check_launcher(int ranks);

}  // namespace pullback::distributed
