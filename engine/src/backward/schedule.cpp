// Chooses how a pass runs, and runs it if one thread will do.
#include <algorithm>
#include <exception>
#include <thread>

#include "backward/concurrent_run.h"
#include "backward/pass.h"
#include "backward/side_lane.h"
#include "pullback/engine/internal/access_log.h"
#include "pullback/kernels/internal/arena.h"
#include "pullback/kernels/parallel.h"
#include "thread_stack.h"

namespace pullback::autograd {
namespace {

void run_in_order(Pass& pass, SideLane* lane = nullptr) {
  const Pass::Scope scope(pass);
  Pass::Results results;
  pass.keep_order();
  for (const uint32_t step : pass.plan().order) {
    if (lane) lane->prepare(step);
    pass.run(step, results);
    pass.deliver_all(step, results);
  }
}

void run_with_side_lane(Pass& pass) {
  SideLane lane(pass);
  try {
    run_in_order(pass, &lane);
  } catch (...) {
    lane.finish();  // Its work comes earlier in the order, and so does an error in it.
    throw;
  }
  lane.finish();
}

// Whether a good share of the work lies off the longest chain of nodes, in branches long enough to repay moving their
// operands to another core's cache.
bool has_costly_branches(const Plan& plan) {
  constexpr int64_t kLeastPerBranch = 1 << 14;
  if (plan.num_costly < 2) return false;
  pool::Vector<int64_t> start(plan.steps.size());
  int64_t total = 0, longest = 0, branches = 0;
  for (const uint32_t index : plan.order) {
    const Plan::Step& step = plan.steps[index];
    const int64_t cost = step.costly ? cost_of(*step.node) : 0, end = start[index] + cost;
    total += cost;
    longest = std::max(longest, end);
    int64_t costly_edges = 0;
    for (uint32_t edge = 0; edge < step.node->num_outputs(); ++edge) {
      const uint32_t next = plan.links[step.first_link + edge];
      if (next == Plan::kNone) continue;
      start[next] = std::max(start[next], end);
      costly_edges += plan.steps[next].costly;
    }
    branches += std::max<int64_t>(0, costly_edges - 1);
  }
  return total - longest > std::max(total / 4, (branches + 1) * kLeastPerBranch);
}

bool stack_is_low() {
  constexpr size_t kReserve = 512 << 10;
  const auto [lowest, size] = own_stack();
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < lowest + std::min(kReserve, size / 2);
}

void run_on_fresh_stack(Pass& pass) {
  std::exception_ptr error;
  std::thread([&] {
    try {
      run_in_order(pass);
    } catch (...) {
      error = std::current_exception();
    }
  }).join();
  if (error) std::rethrow_exception(error);
}

}  // namespace

void schedule(Pass& pass) {
  // A nested pass stays on its thread, for every device: the user may hold a lock, and two workers that waited for
  // each other's devices would deadlock.
  if (modes.pass) return stack_is_low() ? run_on_fresh_stack(pass) : run_in_order(pass);
  const bool shareable =
      pass.uses_accelerators() || (pass.plan().num_costly > 0 && get_num_threads() > 1 && !AccessLog::any_may_rewind());
  if (!shareable || arena::forked()) return run_in_order(pass);
  if (pass.uses_accelerators() || has_costly_branches(pass.plan())) return run_concurrently(pass);
  SideLane::suits(pass) ? run_with_side_lane(pass) : run_in_order(pass);
}

}  // namespace pullback::autograd
