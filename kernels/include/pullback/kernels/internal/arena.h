#pragma once

#include "pullback/core/function_ref.h"

/// The library's use of oneTBB. Helpers are tasks in the CPU's arena. One stays for a moment after its work is done and
/// watches for more, so that a run of short kernels pays for a single spawn and a single wake-up.
namespace pullback::arena {

/// Work that its owner does itself, and that idle helpers may take pieces of.
class SharedWork {
 public:
  /// Does any pieces that are free now, and says whether there was one.
  virtual bool help() noexcept = 0;

 protected:
  ~SharedWork() = default;
};

enum class Grain { Loop, Nodes };

/// Shows work to the helpers while it lives. Its destructor waits until they have all left.
class Offer {
 public:
  Offer(SharedWork& work, Grain grain);
  Offer(const Offer&) = delete;
  ~Offer();

 private:
  int slot_ = -1;
};

/// Makes sure that `count` helpers are watching, as far as the thread count allows.
void summon(int count);

/// Whether a helper is watching, with nothing to do.
bool has_idle_helper();

/// Lets a waiting thread take pieces of other threads' loops, and never their nodes. Says whether there was one.
bool help_with_loops();

/// True in a forked child, which has lost the parent's threads and so does all its work on the calling one.
bool forked();

/// A device worker's own arena, whose one slot is for the thread that calls `run`. It needs no thread from TBB's pool,
/// which has none on a small host.
class DeviceArena {
 public:
  DeviceArena();
  DeviceArena(const DeviceArena&) = delete;
  ~DeviceArena();

  /// Runs `task` as a task of the arena. It must not throw.
  void run(FunctionRef<void()> task);

 private:
  struct State;
  State* state_;
};

}  // namespace pullback::arena
