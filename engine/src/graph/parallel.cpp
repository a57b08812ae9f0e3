#include "pullback/engine/parallel.h"

#include <atomic>

#include "graph/thread_modes.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback {

// Note [Numbers in a loop]
// Gradients are summed in the order of their nodes' numbers. Each piece numbers its nodes from a point that rises with
// its first item, so the nodes of a loop stand in the order of their items, as on one thread, however it was cut.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  // Hooks on saved tensors, a checkpoint's among them, are called on one thread and in order. So are tracers.
  if ((modes.grad && modes.saved_tensor_hooks) || innermost_tracer) grain = INT64_MAX;

  constexpr double kNumbersPerLoop = 1LL << 32;
  constexpr uint64_t kRestartAt = uint64_t{1} << 63;  // An operand's number still lifts its node's above it.
  const ThreadModes callers_modes = modes;
  const StreamState callers_streams = StreamState::current();
  const uint64_t start = node_clock < kRestartAt ? node_clock : 0;
  std::atomic<uint64_t> latest{start};
  kernels::parallel_for(begin, end, grain, [&](int64_t first, int64_t last) {
    const Setting in_modes(modes, callers_modes);
    const Setting on_streams(StreamState::current(), callers_streams);
    const double share = static_cast<double>(first - begin) / static_cast<double>(end - begin);
    const uint64_t own_start = start + static_cast<uint64_t>(share * kNumbersPerLoop);
    const Setting clock(node_clock, own_start);
    modes.open_step = ThreadModes().open_step;
    body(first, last);
    if (node_clock == own_start) return;
    for (uint64_t seen = latest; seen < node_clock && !latest.compare_exchange_weak(seen, node_clock);) {
    }
  });
  node_clock = latest;
}

}  // namespace pullback
