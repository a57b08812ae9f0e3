#pragma once

#include <memory>
#include <mutex>

#include "backward/plan.h"
#include "graph/hooks.h"
#include "graph/thread_modes.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/entry.h"

namespace pullback::autograd {

/// One call of `backward` or `grad`: its plan, its partial sums, and how a single step runs. Which thread runs a step,
/// and when, is the executor's business.
class Pass {
 public:
  struct Options {
    bool retain_graph;
    bool create_graph;
    bool accumulate;  ///< Fill `grad()`, as opposed to returning the targets' gradients.
    const Region* region = nullptr;
  };

  /// What a step sends along its edges.
  struct Results {
    pool::Vector<Tensor> grads;
    /// Set if `grads[0]` is for just the part of the next sum that this node's view covers.
    const Node* part = nullptr;
  };

  /// Makes this thread work for the pass, in the caller's modes and on the caller's streams.
  class Scope {
   public:
    explicit Scope(Pass& pass);

   private:
    Setting<ThreadModes> modes_;
    Setting<Caller> caller_;
    Setting<uint64_t> clock_;
    Setting<StreamState> streams_;
  };

  Pass(Node& root, ArrayRef<Edge> targets, Options options);

  const Plan& plan() const { return plan_; }
  CallSite site() const { return site_; }
  bool creates_graph() const { return options_.create_graph; }
  bool accumulates() const { return options_.accumulate; }
  bool retains_graph() const { return options_.retain_graph; }
  bool has_region() const { return options_.region != nullptr; }
  /// The pass that was running when this one started, if any.
  const Pass* outer() const { return outer_; }
  bool uses_accelerators() const { return !streams_used_.empty(); }
  /// Whether some node runs on another stream than the caller's for that device.
  bool mixes_streams() const { return mixes_streams_; }

  /// Promises that steps run in the plan's order, each delivering before the next starts.
  void keep_order() { in_order_ = true; }
  /// Runs a step whose sums are complete.
  void run(uint32_t step, Results& results);
  /// The sum at the end of a running step's edge, if it is that edge's turn and nothing else can see the sum.
  const Tensor* open_sum(uint32_t step, uint32_t edge);
  /// Adds what `producer` sent along one of its edges to the sum at the other end.
  void deliver(const Plan::Step& producer, size_t edge, Tensor grad, const Node* part);
  /// Delivers what a step sent along each of its edges, in their order.
  void deliver_all(uint32_t step, Results& results);

  /// Makes the caller's streams wait for those that the pass used, and moves its node clock past the pass.
  void join();
  void add_callback(std::function<void()> callback);
  void run_callbacks();
  variable_list take_captured() { return std::move(captured_); }

  /// What the debugging tools know of this pass.
  Ref<Annotation> annotation;

 private:
  void enter(const Plan::Step& step);
  void capture(uint32_t step, std::span<Tensor> grads);
  void apply(const Plan::Step& step, const NodeHooks* hooks, std::span<Tensor> grads, Results& results, bool watched);
  void fit(const Plan::Step& step, const bool* wanted, Results& results) const;
  Stream stream_of(const Node& node, Device device) const;

  const Plan plan_;
  const ArrayRef<Edge> targets_;
  const Options options_;
  const Pass* const outer_ = modes.pass;
  const CallSite site_ = caller.site;
  ThreadModes modes_ = modes;
  const StreamState caller_streams_ = StreamState::current();
  const uint64_t first_sequence_nr_;

  pool::Vector<Tensor> sums_;
  std::unique_ptr<bool[]> wanted_;  // For each link.
  std::vector<std::pair<uint32_t, size_t>> targets_by_step_;
  variable_list captured_;
  std::vector<Stream> streams_used_;
  bool mixes_streams_ = false;
  bool in_order_ = false;
  std::mutex callbacks_mutex_;
  std::vector<std::function<void()>> callbacks_;
};

/// Runs every step, on as many threads as pays. When it returns or throws, no thread is working on the pass.
void execute(Pass& pass);

/// `grad` for the transforms: from `roots` to `targets` on the boundary of `region`, on this thread. An undefined
/// gradient is zero. The caller keeps the seeds, so that nothing writes into them.
variable_list pull_within(Region region, ArrayRef<Edge> roots, const variable_list& seeds, ArrayRef<Edge> targets,
                          bool retain_graph, bool create_graph);

}  // namespace pullback::autograd
