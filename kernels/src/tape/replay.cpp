#include <algorithm>
#include <map>

#include "pullback/core/internal/entry.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/launch_graphs.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/tape.h"
#include "tape/memory_plan.h"

namespace pullback::kernels {

std::unique_ptr<LaunchGraphs> (*launch_graphs_for)(Device) = nullptr;

namespace {

// A graph holds addresses, and those of arguments, results and gradients take turns.
constexpr size_t kMaxGraphsOfSegment = 8;

Device first_accelerator_of(const Tape& tape) {
  const auto found =
      std::ranges::find_if(tape.buffers, [](const Tape::Buffer& buffer) { return !buffer.device.is_cpu(); });
  return found == tape.buffers.end() ? kCPU : found->device;
}

/// Stages that a GPU runs as one graph.
struct Segment {
  size_t end;
  std::vector<uint32_t> moving_buffers{};
  std::map<std::vector<char*>, size_t> graphs{};
};

}  // namespace

struct Replay::State {
  explicit State(const Tape& recorded)
      : tape(recorded),
        schedule(tape, summary),
        graphs(launch_graphs_for ? launch_graphs_for(accelerator) : nullptr),
        memory(tape, schedule, graphs ? accelerator : kCPU, summary),
        arena(Storage::allocate(memory.arena_bytes, graphs ? accelerator : kCPU)),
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

  void allocate_for(size_t stage) {
    for (const uint32_t buffer : memory.allocated[stage]) {
      stand_at(schedule.stages[stage].steps[0]);
      storages[buffer] = Storage::allocate(tape.buffers[buffer].bytes, tape.buffers[buffer].device);
      addresses[buffer] = static_cast<char*>(storages[buffer]->data());
    }
  }

  void free_after(size_t stage) {
    for (const uint32_t buffer : memory.freed[stage]) storages[buffer].reset();
  }

  void run_stage(size_t number, Host& host) {
    const TapeSchedule::Stage& stage = schedule.stages[number];
    allocate_for(number);
    if (stage.is_parallel)
      parallel_for(0, std::ssize(stage.steps), 1, [&](int64_t first, int64_t last) {
        const SiteScope site;
        const ModuleScope module(nullptr);
        for (int64_t step = first; step < last; ++step) run_step(stage.steps[step], host);
      });
    else
      for (const TapeStep& step : stage.steps) run_step(step, host);
    free_after(number);
  }

  /// A first run, which finds the stages that only launch on the accelerator. A draw's launch holds its Philox state.
  void run_and_find_segments(Host& host) {
    std::map<size_t, Segment> found;
    for (size_t stage = 0; stage < schedule.stages.size(); ++stage) {
      const Tape::Entry& entry = tape.entries[schedule.stages[stage].steps[0].entries[0]];
      const auto is_there = [&](const Tape::Access& access) {
        return tape.buffers[access.buffer].device == accelerator;
      };
      const bool only_launches = graphs->try_out([&] { run_stage(stage, host); });
      if (!only_launches || !entry.call || entry.call->philox_state() || entry.call->arguments_of(verify) ||
          !std::ranges::all_of(entry.accesses, is_there))
        continue;
      if (found.empty() || found.rbegin()->second.end != stage) found.emplace(stage, Segment{stage});
      Segment& segment = found.rbegin()->second;
      ++segment.end;
      for (const Tape::Access& access : entry.accesses)
        if (!memory.is_in_arena[access.buffer]) segment.moving_buffers.push_back(access.buffer);
    }
    std::erase_if(found, [](const auto& segment) { return segment.second.end - segment.first < 2; });
    segments = std::move(found);
  }

  void run_segment(size_t first, Segment& segment, Host& host) {
    for (size_t stage = first; stage < segment.end; ++stage) allocate_for(stage);
    const auto make_calls = [&] {
      for (size_t stage = first; stage < segment.end; ++stage) run_step(schedule.stages[stage].steps[0], host);
    };
    std::vector<char*> places;
    for (const uint32_t buffer : segment.moving_buffers) places.push_back(addresses[buffer]);
    auto graph = segment.graphs.find(places);
    if (graph == segment.graphs.end() && segment.graphs.size() < kMaxGraphsOfSegment)
      graph = segment.graphs.emplace(std::move(places), graphs->record(make_calls)).first;
    stand_at(schedule.stages[first].steps[0]);
    graph == segment.graphs.end() ? make_calls() : graphs->launch(graph->second);
    for (size_t stage = first; stage < segment.end; ++stage) free_after(stage);
  }

  void run(Host& host) {
    if (graphs && !segments) return run_and_find_segments(host);
    size_t stage = 0;
    if (segments && !host.is_timed)
      for (auto& [first, segment] : *segments) {
        while (stage < first) run_stage(stage++, host);
        run_segment(first, segment, host);
        stage = segment.end;
      }
    while (stage < schedule.stages.size()) run_stage(stage++, host);
  }

  const Tape& tape;
  Summary summary;
  const TapeSchedule schedule;
  const Device accelerator = first_accelerator_of(tape);
  const std::unique_ptr<LaunchGraphs> graphs;
  std::optional<std::map<size_t, Segment>> segments;  // By their first stages.
  const MemoryPlan memory;
  const Ref<Storage> arena;
  std::vector<char*> addresses;
  std::vector<Ref<Storage>> storages;
};

Replay::Replay(const Tape& tape) : state_(std::make_unique<State>(tape)) {}
Replay::~Replay() = default;

void Replay::give(uint32_t buffer, void* address) { state_->addresses[buffer] = static_cast<char*>(address); }
const Ref<Storage>& Replay::storage_of(uint32_t buffer) const { return state_->storages[buffer]; }
bool Replay::holds_device_memory() const { return state_->graphs != nullptr; }
const Replay::Summary& Replay::summary() const { return state_->summary; }

void Replay::run(Host& host) {
  const SiteScope site;
  const ModuleScope module(nullptr);
  try {
    state_->run(host);
  } catch (...) {
    std::ranges::fill(state_->storages, nullptr);
    throw;
  }
}

}  // namespace pullback::kernels
