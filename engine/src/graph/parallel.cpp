#include "pullback/engine/parallel.h"

#include <algorithm>
#include <atomic>

#include "graph/thread_modes.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback {
namespace {
constexpr int kOutsideLoop = -1;
PULLBACK_THREAD_LOCAL int running_piece = kOutsideLoop;
}  // namespace

int get_thread_num() { return std::max(running_piece, 0); }
bool in_parallel_region() { return running_piece != kOutsideLoop; }

// Note [Numbers in a loop]
// Gradients are summed in the order of their nodes' numbers. Each piece numbers its nodes from a point that rises with
// its first item, so the nodes of a loop stand in the order of their items, as on one thread, however it was cut.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (begin >= end) return;
  // Hooks on saved tensors, a checkpoint's among them, are called on one thread and in order. So are tracers.
  if ((modes.grad && modes.saved_tensor_hooks) || innermost_tracer) grain = INT64_MAX;

  // Programs keep a partial result under each `get_thread_num()`, which a second piece would overwrite.
  const int64_t count = end - begin;
  const int64_t pieces = std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, kernels::available_threads());
  const auto start_of = [&](int64_t piece) { return begin + count / pieces * piece + std::min(piece, count % pieces); };

  constexpr double kNumbersPerLoop = 1LL << 32;
  constexpr uint64_t kRestartAt = uint64_t{1} << 63;  // An operand's number still lifts its node's above it.
  const ThreadModes callers_modes = modes;
  const StreamState callers_streams = StreamState::current();
  const uint64_t start = node_clock < kRestartAt ? node_clock : 0;
  std::atomic<uint64_t> latest{start};
  kernels::parallel_for(0, pieces, 1, [&](int64_t piece, int64_t next_piece) {
    const int64_t first = start_of(piece), last = start_of(next_piece);
    const Setting numbered(running_piece, pieces > 1 ? static_cast<int>(piece) : running_piece);
    const Setting in_modes(modes, callers_modes);
    const Setting on_streams(StreamState::current(), callers_streams);
    const double share = static_cast<double>(first - begin) / static_cast<double>(count);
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
