#include "tape/schedule.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "pullback/kernels/internal/contraction.h"
#include "pullback/kernels/internal/convolution.h"

namespace pullback::kernels {
namespace {

// Work counts cheap operations on one element. A step of medium work is too small to fill the threads by itself, and
// large enough to be worth a task.
constexpr int64_t kMinMediumWork = 1 << 12, kMaxMediumWork = 1 << 18, kMinSharedWork = 1 << 15;
// How far a step may be brought forward, and how many at once. Both bound the memory that this holds.
constexpr size_t kLookahead = 512, kMaxStageSteps = 16;

/// The entries whose results reach a given buffer or a barrier.
std::vector<uint32_t> live_entries(const Tape& tape) {
  std::vector<bool> is_needed;
  for (const Tape::Buffer& buffer : tape.buffers) is_needed.push_back(buffer.is_given);
  const auto writes_needed = [&](const Tape::Access& access) {
    return access.role != Role::Read && is_needed[access.buffer];
  };
  std::vector<uint32_t> live;
  for (auto number = static_cast<uint32_t>(tape.entries.size()); number-- > 0;) {
    const Tape::Entry& entry = tape.entries[number];
    if (!entry.is_barrier && std::ranges::none_of(entry.accesses, writes_needed)) continue;
    live.push_back(number);
    for (const Tape::Access& access : entry.accesses)
      if (access.role != Role::Written) is_needed[access.buffer] = true;
  }
  std::ranges::reverse(live);
  return live;
}

std::vector<TapeStep> fused_steps(const Tape& tape, const std::vector<uint32_t>& live, std::vector<bool>& is_unstored) {
  std::vector<uint32_t> uses(tape.buffers.size());
  for (const uint32_t number : live)
    for (const Tape::Access& access : tape.entries[number].accesses) ++uses[access.buffer];
  const auto is_local = [&](const FusedGroup::Value& value) {
    return !tape.buffers[value.buffer].is_given && value.starts_written && value.uses == uses[value.buffer];
  };

  std::vector<TapeStep> steps;
  FusedGroup group;
  const auto close_group = [&] {
    if (group.calls.empty()) return;
    TapeStep& step = steps.emplace_back();
    for (const ElementwiseCall& call : group.calls) step.entries.push_back(call.entry);
    if (group.calls.size() > 1) {
      step.loop = std::make_unique<FusedLoop>(group, is_local);
      for (const FusedGroup::Value& value : group.values)
        if (is_local(value)) is_unstored[value.buffer] = true;
    }
    group = {};
  };
  for (const uint32_t number : live) {
    const Tape::Entry& entry = tape.entries[number];
    const std::optional<ElementwiseCall> call = ElementwiseCall::of(tape, number);
    if (call && !group.calls.empty() && group.try_add(*call)) continue;
    // A fill, such as the zeros of a padding, need not end a group that it does not depend on.
    const bool goes_first = call && entry.accesses.size() == 1 && !group.calls.empty() && !group.must_precede(entry);
    if (!goes_first) close_group();
    if (!call || goes_first || !group.try_add(*call)) steps.push_back({{number}, nullptr});
  }
  close_group();
  return steps;
}

/// Zero for a step that must stay in its place.
int64_t work_of(const Tape& tape, const TapeStep& step) {
  if (step.loop) return step.loop->work();
  const Tape::Entry& entry = tape.entries[step.entries[0]];
  if (entry.is_barrier || entry.accesses.size() < 2 || !entry.accesses[0].view->device().is_cpu()) return 0;
  int64_t elements = 0;
  for (const Tape::Access& access : entry.accesses) elements += access.view->numel();
  KeptCall& call = *entry.call;
  if (call.arguments_of(convolve) || call.arguments_of(convolve_for_input) || call.arguments_of(convolve_for_weight))
    return 0;
  if (!call.arguments_of(contract) && !call.arguments_of(add_contraction)) return elements;
  // The three sizes of a product multiply to the square of its multiplications, of which several cost as one element.
  constexpr double kProductsPerElement = 8;
  double square = 1;
  for (int i = 0; i < 3; ++i) square *= static_cast<double>(entry.accesses[i].view->numel());
  return elements + static_cast<int64_t>(std::sqrt(square) / kProductsPerElement);
}

/// Which steps wait for which. All steps wait for a barrier before them, and a barrier for all before it, by their
/// order.
struct Dependencies {
  Dependencies(const Tape& tape, const std::vector<TapeStep>& steps) : waits(steps.size()), followers(steps.size()) {
    constexpr size_t kNone = SIZE_MAX;
    std::vector<size_t> writer(tape.buffers.size(), kNone);
    std::vector<std::vector<size_t>> readers(tape.buffers.size());
    for (size_t step = 0; step < steps.size(); ++step) {
      const auto follow = [&](size_t earlier) {
        if (earlier == kNone || earlier == step || (!followers[earlier].empty() && followers[earlier].back() == step))
          return;
        followers[earlier].push_back(step), ++waits[step];
      };
      for (const uint32_t entry : steps[step].entries)
        for (const Tape::Access& access : tape.entries[entry].accesses) {
          follow(writer[access.buffer]);
          if (access.role == Role::Read) {
            readers[access.buffer].push_back(step);
            continue;
          }
          std::ranges::for_each(readers[access.buffer], follow);
          readers[access.buffer].clear(), writer[access.buffer] = step;
        }
    }
  }

  std::vector<uint32_t> waits;
  std::vector<std::vector<size_t>> followers;
};

/// Keeps the steps' order, but for bringing forward those of medium work that can run beside one.
std::vector<TapeSchedule::Stage> stages_of(const Tape& tape, std::vector<TapeStep> steps) {
  Dependencies graph(tape, steps);
  std::vector<int64_t> work;
  std::set<size_t> ready, barriers{steps.size()};
  const auto is_medium = [&](size_t step) { return work[step] >= kMinMediumWork && work[step] < kMaxMediumWork; };
  for (size_t step = 0; step < steps.size(); ++step) {
    work.push_back(work_of(tape, steps[step]));
    if (graph.waits[step] == 0 && is_medium(step)) ready.insert(step);
    if (tape.entries[steps[step].entries[0]].is_barrier) barriers.insert(step);
  }

  std::vector<TapeSchedule::Stage> stages;
  for (size_t first = 0; first < steps.size(); ++first) {
    if (steps[first].entries.empty()) continue;
    std::vector<size_t> members{first};
    if (ready.erase(first)) {
      const size_t end = std::min(first + kLookahead, *barriers.lower_bound(first));
      while (members.size() < kMaxStageSteps && !ready.empty() && *ready.begin() < end)
        members.push_back(ready.extract(ready.begin()).value());
    }
    TapeSchedule::Stage& stage = stages.emplace_back();
    int64_t total = 0, most = 0;
    for (const size_t member : members) {
      stage.steps.push_back(std::exchange(steps[member], {}));
      total += work[member], most = std::max(most, work[member]);
      for (const size_t follower : graph.followers[member])
        if (--graph.waits[follower] == 0 && is_medium(follower)) ready.insert(follower);
    }
    stage.is_parallel = total - most >= kMinSharedWork;
  }
  return stages;
}

}  // namespace

TapeSchedule::TapeSchedule(const Tape& tape, Replay::Summary& summary) : is_unstored(tape.buffers.size()) {
  const std::vector<uint32_t> live = live_entries(tape);
  stages = stages_of(tape, fused_steps(tape, live, is_unstored));
  summary.calls = std::ranges::count_if(tape.entries, [](const Tape::Entry& entry) { return entry.call != nullptr; });
  summary.dead_calls = std::ssize(tape.entries) - std::ssize(live);
  for (const Stage& stage : stages)
    for (const TapeStep& step : stage.steps) {
      if (step.loop) summary.fused_calls += std::ssize(step.entries), ++summary.fused_loops;
      if (stage.is_parallel) summary.parallel_calls += std::ssize(step.entries);
    }
}

}  // namespace pullback::kernels
