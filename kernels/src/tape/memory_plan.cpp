#include "tape/memory_plan.h"

#include <algorithm>
#include <map>

namespace pullback::kernels {
namespace {

constexpr size_t kMaxArenaBuffer = 4096, kUnused = SIZE_MAX;

}  // namespace

MemoryPlan::MemoryPlan(const Tape& tape, const TapeSchedule& schedule, Device arena_device, Replay::Summary& summary)
    : is_in_arena(tape.buffers.size()), allocated(schedule.stages.size()), freed(schedule.stages.size()) {
  struct Life {
    size_t first = kUnused, last = 0, offset = 0;
    bool needs_storage = false;
  };
  std::vector<Life> lives(tape.buffers.size());
  for (size_t stage = 0; stage < schedule.stages.size(); ++stage)
    for (const TapeStep& step : schedule.stages[stage].steps)
      for (const uint32_t entry : step.entries)
        for (const Tape::Access& access : tape.entries[entry].accesses) {
          Life& life = lives[access.buffer];
          life.first = std::min(life.first, stage), life.last = stage, life.needs_storage |= !access.view;
        }

  for (uint32_t number = 0; number < lives.size(); ++number) {
    const Tape::Buffer& buffer = tape.buffers[number];
    if (buffer.is_given) continue;
    const auto bytes = static_cast<int64_t>(buffer.bytes);
    ++summary.temporaries, summary.temporary_bytes += bytes;
    if (lives[number].first == kUnused || schedule.is_unstored[number]) {
      ++summary.unstored, summary.unstored_bytes += bytes;
      continue;
    }
    is_in_arena[number] = !lives[number].needs_storage && buffer.device == arena_device &&
                          (!arena_device.is_cpu() || buffer.bytes <= kMaxArenaBuffer);
    allocated[lives[number].first].push_back(number), freed[lives[number].last].push_back(number);
  }

  // The place that was freed last is the likeliest to be in the cache.
  std::map<size_t, std::vector<size_t>> free_places;
  const size_t alignment = arena_device.is_cpu() ? 64 : 512;  // As the allocators'.
  const auto room_for = [&](uint32_t number) {
    return (tape.buffers[number].bytes + alignment - 1) / alignment * alignment;
  };
  const auto is_placed = [&](uint32_t number) { return is_in_arena[number]; };
  int64_t held = 0;
  for (size_t stage = 0; stage < allocated.size(); ++stage) {
    for (const uint32_t number : allocated[stage]) {
      held += static_cast<int64_t>(tape.buffers[number].bytes);
      if (!is_placed(number)) continue;
      std::vector<size_t>& places = free_places[room_for(number)];
      if (places.empty()) places.push_back(std::exchange(arena_bytes, arena_bytes + room_for(number)));
      in_arena.push_back({number, lives[number].offset = places.back()});
      places.pop_back();
    }
    summary.peak_bytes = std::max(summary.peak_bytes, held);
    for (const uint32_t number : freed[stage]) {
      held -= static_cast<int64_t>(tape.buffers[number].bytes);
      if (is_placed(number)) free_places[room_for(number)].push_back(lives[number].offset);
    }
    std::erase_if(allocated[stage], is_placed), std::erase_if(freed[stage], is_placed);
  }
}

}  // namespace pullback::kernels
