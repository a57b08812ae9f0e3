#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "mpi/calls.h"
#include "pullback/core/function_ref.h"

namespace pullback::distributed {

/// How a rank that has waited too long learns where the others are. Only the thread that calls MPI may use it.
class RollCall {
 public:
  using Whereabouts = FunctionRef<std::string()>;

  /// The communicator serves nothing else.
  explicit RollCall(MPI_Comm communicator) : communicator_(communicator) {}

  /// Replies to whoever has asked.
  void answer(Whereabouts own);
  /// By rank; empty for those that do not reply in time.
  std::vector<std::optional<std::string>> ask(Whereabouts own, std::chrono::milliseconds patience);

 private:
  struct Letter {
    int sender;
    std::string text;
  };

  void send(int rank, int tag, std::string text);
  std::optional<Letter> receive(int tag);

  MPI_Comm communicator_;
  std::deque<std::string> sent_;  // Nobody waits for a send to a rank that may be dead, so its text stays.
};

}  // namespace pullback::distributed
