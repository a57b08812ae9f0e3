#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "pullback/allocator/accelerator.h"
#include "pullback/distributed/process_group.h"

namespace pullback::distributed {

/// One sequence of collectives, which every rank runs in the same order.
class Channel;

/// One rank's part in a collective, as the transport sees it.
struct Collective {
  enum class Kind { Barrier, AllReduce, Broadcast, AllGather, ReduceScatter, Duplicate };

  Kind kind = Kind::Barrier;
  /// What this rank does, as lines that can each follow "rank 3". Data moves only if every rank says the same.
  std::string statement;
  CallSite site;

  ReduceOp op = ReduceOp::Sum;  ///< Mean counts as Sum.
  int root = 0;
  /// Contiguous, and both on the host or both on one GPU. They are the same tensor in a broadcast.
  Tensor input, output;
  /// Passes once the input has been computed.
  Event ready;
  /// On a GPU, passes once the output has been written. See Note [Collectives in flight].
  Event end;
  std::chrono::milliseconds timeout{};
  bool host_waits_for_end = false;

  std::shared_ptr<Channel> duplicate;
  /// Who said what, if the statements differ.
  std::string disagreement;
  std::atomic<bool> finished{false};
};

}  // namespace pullback::distributed
