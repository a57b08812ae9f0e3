#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pullback/kernels/internal/tape.h"
#include "tape/fused_loop.h"

namespace pullback::kernels {

/// One entry of a tape, or several that are fused.
struct TapeStep {
  std::vector<uint32_t> entries;
  std::unique_ptr<FusedLoop> loop;
};

/// The order in which a tape runs. The steps of a stage do not depend on one another.
struct TapeSchedule {
  struct Stage {
    std::vector<TapeStep> steps;
    bool is_parallel = false;
  };

  TapeSchedule(const Tape& tape, Replay::Summary& summary);

  std::vector<Stage> stages;
  /// For each buffer, whether it lives in a fused loop's registers and has no memory.
  std::vector<bool> is_unstored;
};

}  // namespace pullback::kernels
