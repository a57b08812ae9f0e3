#include <algorithm>

#include "pullback/core/internal/entry.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/tape.h"
#include "tape/memory_plan.h"

namespace pullback::kernels {

struct Replay::State {
  explicit State(const Tape& recorded)
      : tape(recorded),
        schedule(tape, summary),
        memory(tape, schedule, summary),
        arena(Storage::allocate(memory.arena_bytes, kCPU)),
        addresses(tape.buffers.size()),
        storages(tape.buffers.size()) {
    for (const auto [buffer, offset] : memory.in_arena) addresses[buffer] = static_cast<char*>(arena->data()) + offset;
  }

  void stand_at(const TapeStep& step) const {
    const Tape::Entry& entry = tape.entries[step.entries[0]];
    caller = {entry.site, entry.module.get()};
  }

  void run_entry(const Tape::Entry& entry, Host& host) const {
    if (!entry.call) return host.take_step(entry.number);
    for (const Tape::Access& access : entry.accesses) access.view->data = addresses[access.buffer] + access.offset;
    if (PhiloxState* const state = host.draws.empty() ? nullptr : entry.call->philox_state())
      *state = {host.draws[entry.number].seed ^ entry.seed_change, host.draws[entry.number].number};
    entry.call->dispatch();
  }

  void run_step(const TapeStep& step, Host& host) const {
    stand_at(step);
    const Host::Instant start = host.is_timed ? Host::Instant::clock::now() : Host::Instant();
    step.loop ? step.loop->run(addresses.data()) : run_entry(tape.entries[step.entries[0]], host);
    if (host.is_timed) host.note_time(step.entries, start, Host::Instant::clock::now());
  }

  void run_stage(size_t number, Host& host) {
    const std::vector<TapeStep>& steps = schedule.stages[number].steps;
    stand_at(steps[0]);
    for (const uint32_t buffer : memory.allocated[number]) {
      storages[buffer] = Storage::allocate(tape.buffers[buffer].bytes, tape.buffers[buffer].device);
      addresses[buffer] = static_cast<char*>(storages[buffer]->data());
    }
    const auto run_steps = [&](int64_t first, int64_t last) {
      const SiteScope site;
      const ModuleScope module(nullptr);
      for (int64_t step = first; step < last; ++step) run_step(steps[step], host);
    };
    schedule.stages[number].is_parallel ? parallel_for(0, std::ssize(steps), 1, run_steps)
                                        : run_steps(0, std::ssize(steps));
    for (const uint32_t buffer : memory.freed[number]) storages[buffer].reset();
  }

  const Tape& tape;
  Summary summary;
  const TapeSchedule schedule;
  const MemoryPlan memory;
  const Ref<Storage> arena;
  std::vector<char*> addresses;
  std::vector<Ref<Storage>> storages;
};

Replay::Replay(const Tape& tape) : state_(std::make_unique<State>(tape)) {}
Replay::~Replay() = default;

void Replay::give(uint32_t buffer, void* address) { state_->addresses[buffer] = static_cast<char*>(address); }
const Ref<Storage>& Replay::storage_of(uint32_t buffer) const { return state_->storages[buffer]; }
const Replay::Summary& Replay::summary() const { return state_->summary; }

void Replay::run(Host& host) {
  const SiteScope site;
  const ModuleScope module(nullptr);
  try {
    for (size_t stage = 0; stage < state_->schedule.stages.size(); ++stage) state_->run_stage(stage, host);
  } catch (...) {
    std::ranges::fill(state_->storages, nullptr);
    throw;
  }
}

}  // namespace pullback::kernels
