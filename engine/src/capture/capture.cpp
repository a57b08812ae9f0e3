// Decides, for each call of a captured function, whether to replay it, to record it or just to run it.
#include "pullback/engine/capture.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <list>
#include <unordered_set>

#include "capture/recorder.h"
#include "graph/saved_tensor.h"
#include "graph/thread_modes.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/anomaly.h"

namespace pullback {
namespace {

using capturing::Recording;
using Match = Recording::Match;
using Function = FunctionRef<std::vector<Tensor>()>;

constexpr size_t kMaxTapes = 16;
constexpr int64_t kAuditPeriod = 256, kFirstAudits = 4;
// After so many recordings in a row that could not be replayed, or that were not, it records only now and then.
constexpr int64_t kMaxObstacles = 3, kMaxFruitless = 96, kRetries = 8;

bool is_audited(int64_t call) {
  return call <= kFirstAudits || call % kAuditPeriod == 0 ||
         (call < kAuditPeriod && std::has_single_bit(static_cast<uint64_t>(call)));
}

bool has_freed_graph(const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_leaf()) return false;
  std::vector<autograd::Node*> waiting{node_of(tensor)};
  for (std::unordered_set<const autograd::Node*> seen; !waiting.empty();) {
    autograd::Node& node = *waiting.back();
    waiting.pop_back();
    if (!node.saved().empty() && node.saved()[0].freeing_call()) return true;
    for (const autograd::Edge& edge : node.next_edges())
      if (edge.function && seen.insert(edge.function.get()).second) waiting.push_back(edge.function.get());
  }
  return false;
}

std::vector<Tensor> run_function(Function function) {
  const SiteScope users_code;
  std::vector<Tensor> results = function();
  for (Tensor& result : results)
    if (has_freed_graph(result)) result = alias_of(result);
  return results;
}

std::string in_mebibytes(int64_t bytes) { return message("{:.3g} MiB", static_cast<double>(bytes) / (1 << 20)); }

struct KeptTape {
  void replace(std::unique_ptr<Recording> later) { replay.reset(), recording = std::move(later); }

  std::unique_ptr<Recording> recording;
  std::unique_ptr<kernels::Replay> replay{};
  int64_t calls = 1, replays = 0;
  /// The first run may differ from the rest, as when it fills a cache.
  bool is_first_run = true;
  bool is_confirmed = false;
};

}  // namespace

struct detail::Tapes::State {
  std::vector<Tensor> call(const CapturedArguments& arguments, Function function) {
    capturing::CallSettings settings(arguments.numbers);
    std::vector<Tensor> tensors;
    const auto [tape, match] = find(settings, arguments.tensors, tensors);
    if (tape && match == Match::Yes && tape->is_confirmed && !is_audited(tape->calls + 1)) {
      if (!tape->replay) tape->replay = std::make_unique<kernels::Replay>(tape->recording->tape);
      ++tape->calls, ++tape->replays, ++replays, fruitless = 0;
      return tape->recording->play(*tape->replay, tensors);
    }
    tensors.clear();
    const bool is_hopeless = obstacles >= kMaxObstacles || fruitless >= kMaxFruitless;
    if (is_hopeless && !(tape && match == Match::Yes) && calls % kAuditPeriod >= kRetries)
      return run_function(function);

    if (tape && tape->replay && tape->replay->holds_device_memory()) tape->replay.reset();
    std::vector<Tensor> results;
    std::unique_ptr<Recording> recording;
    {
      capturing::Recorder recorder(std::move(settings), arguments.tensors);
      results = run_function(function);
      recording = recorder.finish(results);
      if (!recording) obstacle = recorder.obstacle();
    }
    obstacles = recording ? 0 : obstacles + 1;
    if (recording && tape) {
      audit(*tape, std::move(recording), match);
    } else if (recording) {
      tapes.push_front({std::move(recording)});
      if (tapes.size() > kMaxTapes) tapes.pop_back();
    } else if (tape) {
      tapes.pop_front();
    }
    if (obstacles == kMaxObstacles) warn(obstacle->site, message("it {}", obstacle->what));
    if (obstacles == 0 && ++fruitless == kMaxFruitless)
      warn(caller.site,
           "its arguments' shapes, its numbers or the tensors that it uses keep changing. Pad the shapes to a few, and "
           "pass "
           "numbers that change as tensors");
    return results;
  }

  /// The tape that fits best, which is moved to the front.
  std::pair<KeptTape*, Match> find(const capturing::CallSettings& settings, TensorList arguments,
                                   std::vector<Tensor>& tensors) {
    auto best = tapes.end();
    Match match = Match::No;
    for (auto tape = tapes.begin(); tape != tapes.end() && match != Match::Yes;) {
      const Match own = tape->recording->match(settings, arguments, tensors);
      if (own == Match::Yes || (own == Match::ButForAMove && match == Match::No)) best = tape, match = own;
      tape = own == Match::Never ? tapes.erase(tape) : std::next(tape);
    }
    if (match == Match::No) return {nullptr, match};
    tapes.splice(tapes.begin(), tapes, best);
    return {&tapes.front(), match};
  }

  /// `tape` is the front one.
  void audit(KeptTape& tape, std::unique_ptr<Recording> later, Match match) {
    ++tape.calls;
    const bool may_differ = std::exchange(tape.is_first_run, false) || match == Match::ButForAMove;
    const std::optional<size_t> difference = tape.recording->first_difference(*later);
    if (difference && !may_differ) {
      const std::unique_ptr<Recording> earlier = std::move(tape.recording);
      tapes.pop_front();
      throw_stale(*earlier, *later, *difference);
    }
    tape.is_confirmed = !difference;
    if (difference) return tape.calls = std::min<int64_t>(tape.calls, 2), tape.replace(std::move(later));
    for (size_t i = 0; i < std::min(later->known.size(), tape.recording->known.size()); ++i) {
      Recording::Known &before = tape.recording->known[i], &now = later->known[i];
      before.has_moved = now.has_moved = before.has_moved || before.address != now.address;
    }
    if (!tape.recording->knows_the_same(*later)) tape.replace(std::move(later));
  }

  [[noreturn]] static void throw_stale(const Recording& earlier, const Recording& later, size_t place) {
    CallSite site = caller.site;
    for (const Recording* recording : {&earlier, &later})
      if (const auto& entries = recording->tape.entries; place < entries.size() && entries[place].site.op)
        site = entries[place].site;
    const SiteScope culprit(site);
    fail<ValueError>(
        "the captured function did something else here than in its last run, though its arguments and all that the "
        "library can see were alike. This call has run, but replays since the last run may be stale. If it reads a "
        "number or a tensor's handle that changes, pass that as an argument, or keep it in a tensor and write into "
        "that.");
  }

  void warn(CallSite site, const std::string& reason) {
    if (std::exchange(has_warned, true)) return;
    const SiteScope culprit(site);
    logging::warn_here(message("the captured function runs as it is, without replays, because {}.", reason));
  }

  std::list<KeptTape> tapes;  // The latest used first.
  std::optional<capturing::Obstacle> obstacle;
  int64_t replays = 0, obstacles = 0, fruitless = 0;
  bool has_warned = false;
  std::atomic<int64_t> calls{0};
  std::atomic<bool> is_busy{false};
};

detail::Tapes::Tapes() : state_(std::make_unique<State>()) {}
detail::Tapes::~Tapes() = default;

std::vector<Tensor> detail::Tapes::call(const CapturedArguments& arguments, Function function) {
  const SiteScope site({"capture", caller.site.address ? caller.site.address : __builtin_return_address(0)});
  ++state_->calls;
  // Under these something else must see every op. So does a call that finds another thread's under way.
  const bool is_watched = innermost_tracer || kernels::KernelObserver::innermost || modes.pass ||
                          modes.saved_tensor_hooks || autograd::AnomalyMode::is_enabled();
  if (is_watched || state_->is_busy.exchange(true)) return run_function(function);
  const std::unique_ptr<State, void (*)(State*)> busy(state_.get(), [](State* state) { state->is_busy = false; });
  return state_->call(arguments, function);
}

std::string detail::Tapes::report() const {
  const State& state = *state_;
  std::string text = message("{} calls, of which {} were replays.\n", state.calls.load(), state.replays);
  if (state.obstacles > 0)
    text += message("The last recording cannot be replayed: at {} it {}.\n", state.obstacle->site.location(),
                    state.obstacle->what);
  for (const KeptTape& tape : state.tapes) {
    std::string shapes;
    for (size_t i = 0; i < tape.recording->arguments; ++i)
      if (const auto& geometry = tape.recording->known[i].state.geometry)
        shapes += message("{}{}", shapes.empty() ? " for " : ", ", *geometry);
    const kernels::Replay::Summary summary =
        tape.replay ? tape.replay->summary() : kernels::Replay(tape.recording->tape).summary();
    text += message("A tape{}, replayed {} times:\n", shapes, tape.replays);
    text +=
        message("  {} kernel calls: {} dropped as dead, {} fused into {} loops, {} run beside others\n", summary.calls,
                summary.dead_calls, summary.fused_calls, summary.fused_loops, summary.parallel_calls);
    text += message("  {} temporaries of {}: {} of {} are never stored, and the rest take at most {} at once\n",
                    summary.temporaries, in_mebibytes(summary.temporary_bytes), summary.unstored,
                    in_mebibytes(summary.unstored_bytes), in_mebibytes(summary.peak_bytes));
  }
  return text;
}

}  // namespace pullback
