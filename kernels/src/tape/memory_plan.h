#pragma once

#include <cstdint>
#include <vector>

#include "tape/schedule.h"

namespace pullback::kernels {

/// Where a tape's temporaries live. Small ones have fixed offsets in one arena. The others come from the allocator for
/// just the stages that use them, so a replay shares its memory with the eager steps between and never holds more. But
/// an arena on a GPU holds all of that GPU's, since its graphs need addresses that stay.
struct MemoryPlan {
  struct Placed {
    uint32_t buffer;
    size_t offset;
  };

  MemoryPlan(const Tape& tape, const TapeSchedule& schedule, Device arena_device, Replay::Summary& summary);

  std::vector<Placed> in_arena;
  std::vector<bool> is_in_arena;  ///< For each buffer.
  size_t arena_bytes = 0;
  /// For each stage, the buffers to allocate before it and to free after it.
  std::vector<std::vector<uint32_t>> allocated, freed;
};

}  // namespace pullback::kernels
