#include "pullback/engine/internal/replay.h"

#include "graph/thread_modes.h"
#include "pullback/core/internal/entry.h"

namespace pullback {

ForwardSettings::ForwardSettings()
    : autocast_(modes.autocast), streams_(StreamState::current()), module_(caller.module) {}

void ForwardSettings::replay(FunctionRef<void()> code) const {
  const Setting recording(modes, {.autocast = autocast_, .pass = modes.pass});
  const Setting streams(StreamState::current(), streams_);
  const Setting user(caller, {{}, module_.get()});
  // Whichever node happens to trigger the replay, the nodes that it makes afterwards get the same numbers.
  const Setting clock(node_clock, node_clock);
  code();
}

}  // namespace pullback
