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

/// Lets a waiting thread take pieces of other threads' loops, and never their nodes. Says whether there was one.
bool help_with_loops();

/// Runs `serve` on this thread inside a new arena of its own, as a device's worker. `serve` is given a function that
/// runs its argument as a task of that arena and waits for it; that argument must not throw.
void serve_in_own_arena(FunctionRef<void(FunctionRef<void(FunctionRef<void()>)>)> serve);

}  // namespace pullback::arena
