#pragma once

#include <cstdint>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/core/internal/pool.h"
#include "pullback/engine/node.h"

namespace pullback::autograd {

/// Says which nodes a pass may run. The others are its boundary: it can capture their gradients, and goes no further.
using Region = FunctionRef<bool(const Node&)>;

/// The nodes that one call visits, and the one order in which they would run on a single thread: newest first, with
/// each leaf right after the last node that feeds it. Sums follow this order on any number of threads.
class Plan {
 public:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Step {
    Node* node;
    uint32_t first_link;  ///< Its edges are links `first_link` and on.
    uint32_t first_sum;   ///< Its incoming gradients are sums `first_sum` and on.
    uint32_t rank;        ///< Its place in `order`.
    bool is_target;       ///< The caller asked for one of its incoming gradients.
    bool applies;         ///< Its formula runs.
    bool is_boundary;     ///< It lies outside the pass's region.
    bool costly;          ///< Worth another thread's while.
  };

  /// With `targets`, only what leads to one of them is kept. Their own formulas run only on the way to other targets,
  /// or, for leaves, if `accumulate`.
  Plan(Node& root, ArrayRef<Edge> targets, bool accumulate, const Region* region);

  /// `kNone` if the node is not visited.
  uint32_t step_of_target(size_t target) const { return target_steps_[target]; }
  /// Whether some wanted edge leads to that very gradient of the target's node.
  bool reaches(size_t target) const { return reached_[target]; }
  /// Whether a good share of the work lies off the longest chain of nodes, in branches long enough to repay moving
  /// their operands to another core's cache.
  bool has_costly_branches() const;

  pool::Vector<Step> steps;  ///< The root's comes first.
  pool::Vector<uint32_t> order;
  pool::Vector<uint32_t> links;  ///< The step that each edge leads to, or `kNone` if its gradient is not wanted.
  uint32_t num_sums = 0;
  bool leaves_the_cpu = false;
  uint32_t num_costly = 0;

 private:
  void discover(Node& root, ArrayRef<Edge> targets, const Region* region);
  void prune(ArrayRef<Edge> targets, bool accumulate);
  void place_leaves();

  pool::Vector<uint32_t> target_steps_;
  std::vector<bool> reached_;
};

}  // namespace pullback::autograd
