#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "collective.h"
#include "mpi/calls.h"
#include "nccl/gpu_link.h"
#include "pullback/allocator/internal/stream_observer.h"

namespace pullback::distributed {

/// A communicator and its queue. Only the thread that calls MPI may use it.
///
/// MPI would hang, or corrupt memory, on collectives that do not match. So each starts with one that always does, in
/// which the ranks compare the hashes of their statements. They go on to move the data or, if those differ, to gather
/// the statements themselves.
///
/// Note [Collectives in flight]
/// On a GPU, a collective counts as finished once it has been launched: the stream that wants its result waits for it,
/// and the host goes on. The channel keeps it until it has really ended. That keeps its buffers if nobody waits for it,
/// and lets the driver end a job whose GPUs wait for a dead rank, which the host would meet in some later `item`.
class Channel {
 public:
  explicit Channel(MPI_Comm communicator = MPI_COMM_NULL) : communicator_(communicator) {}
  Channel(const Channel&) = delete;
  ~Channel();

  void push(std::shared_ptr<Collective> collective) { queue_.push_back(std::move(collective)); }
  bool is_idle() const { return queue_.empty() && in_flight_.empty(); }
  bool is_moving_data() const { return next_ == &Channel::report_transfer; }
  /// Goes as far as it can without waiting, and says whether that was any way at all.
  bool advance();
  /// Counts more time against the oldest collective in flight, and returns it if it has had its time-out.
  const Collective* overdue_after(std::chrono::milliseconds more);

 private:
  /// A step starts a request, or polls. It returns false while it must be tried again.
  using Step = bool (Channel::*)(Collective&);

  bool compare(Collective& collective);
  bool decide(Collective& collective);
  bool gather_statements(Collective& collective);
  bool explain(Collective& collective);
  bool move_on_host(Collective& collective);
  bool move_on_gpu(Collective& collective);
  bool await_gpu(Collective& collective);
  bool report_transfer(Collective& collective);
  bool finish(Collective& collective);
  void retire_ended();
  bool then(Step step) { return next_ = step, true; }

  MPI_Comm communicator_;
  int rank_ = 0, size_ = 0;
  std::deque<std::shared_ptr<Collective>> queue_;
  Step next_ = &Channel::compare;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::unique_ptr<GpuLink> gpu_;
  std::deque<std::shared_ptr<Collective>> in_flight_;
  Instant flight_start_;  // Of the oldest, like the next.
  std::chrono::milliseconds time_in_flight_{};

  // What the running request reads and writes.
  uint64_t hash_bits_[2] = {};
  int length_ = 0;
  std::vector<int> lengths_, offsets_;
  std::string own_account_, accounts_;
  struct {
    uint64_t turn;
    GpuLibrary::Invitation invitation;
  } gpu_orders_{};
  Instant transfer_start_;
};

}  // namespace pullback::distributed
