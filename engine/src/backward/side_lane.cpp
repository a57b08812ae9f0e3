#include "backward/side_lane.h"

#include "gradients.h"
#include "node_builder.h"
#include "pullback/core/internal/spin_lock.h"
#include "watch.h"

namespace pullback::autograd {
namespace {

constexpr int64_t kLeastJobs = 16;

// Below this range the hand-over costs more than the work, and above it the kernels divide the work themselves.
bool is_middling(const Node& node, const Node& leaf) {
  const int64_t elements = cost_of(node) + leaf.input_geometry(0)->numel();
  return elements >= 1 << 12 && elements < 1 << 17;
}

bool is_leaf(const Plan& plan, uint32_t step) {
  return step != Plan::kNone && plan.steps[step].node->kind() == Node::Kind::Accumulator;
}

}  // namespace

bool SideLane::suits(const Pass& pass) {
  // The debugging tools follow one whole node at a time.
  if (pass.creates_graph() || watch::active()) return false;
  const Plan& plan = pass.plan();
  std::vector<bool> fed(plan.steps.size());
  int64_t jobs = 0;
  for (const uint32_t index : plan.order) {
    const Plan::Step& step = plan.steps[index];
    bool has_job = false;
    for (const uint32_t next : std::span(plan.links).subspan(step.first_link, step.node->num_outputs())) {
      if (!is_leaf(plan, next) || !is_middling(*step.node, *plan.steps[next].node)) continue;
      has_job |= fed[next];
      fed[next] = true;
    }
    if (has_job && has_separate_formulas(*step.node) && ++jobs == kLeastJobs) return true;
  }
  return false;
}

SideLane::SideLane(Pass& pass) : pass_(pass), plan_(pass.plan()), feeds_(plan_.steps.size()) {
  offer_.emplace(*this, arena::Grain::Nodes);
}

SideLane::~SideLane() {
  offer_.reset();
  retire(posted_.load(std::memory_order_relaxed));
}

void SideLane::prepare(uint32_t index) {
  const Plan::Step& step = plan_.steps[index];
  Node& node = *step.node;
  // A leaf writes into its `grad()`, which an earlier node may have saved.
  if (is_leaf(plan_, index) || node.runs_user_code()) return finish();
  bool took = false;
  for (uint32_t link = step.first_link; link < step.first_link + node.num_outputs(); ++link) {
    const uint32_t next = plan_.links[link];
    if (!is_leaf(plan_, next)) continue;
    if (!has_separate_formulas(node)) {
      if (feeds_[next]) finish();
      continue;
    }
    // The caller makes each sum and the lane only adds to it, so neither thread frees the other's memory.
    if (!feeds_[next]) {
      const Tensor& sum = pass_.first_sum_of(next);
      if (!sum.defined() || !is_middling(node, *plan_.steps[next].node) || !take_over(sum)) continue;
      feeds_[next] = true;
    }
    pass_.set_aside(link);
    took = true;
  }
  if (took) post(index);
}

void SideLane::post(uint32_t step) {
  const uint32_t posted = posted_.load(std::memory_order_relaxed);
  if (posted - retired_ == kMostJobs) wait_until(retired_ + 1);
  retire(done_.load(std::memory_order_acquire));
  Node& node = *plan_.steps[step].node;
  const Tensor& grad = pass_.first_sum_of(step);
  // If the saved values are gone, the caller's part of the step says so.
  if (!grad.defined() || (!node.saved().empty() && !node.hold_saved())) return;
  jobs_[posted % kMostJobs] = {step, grad};
  posted_.store(posted + 1, std::memory_order_release);
  arena::summon(1);
}

bool SideLane::help() noexcept {
  if (done_.load(std::memory_order_relaxed) == posted_.load(std::memory_order_relaxed)) return false;
  if (working_.exchange(true, std::memory_order_acquire)) return false;
  const Pass::Scope scope(pass_);
  Pass::Results results;
  for (uint32_t next = done_.load(std::memory_order_relaxed); next != posted_.load(std::memory_order_acquire);) {
    Job& job = jobs_[next % kMostJobs];
    try {
      if (!error_) pass_.run_aside(job.step, job.grad, results);
    } catch (...) {
      error_ = std::current_exception();
      failed_.store(true, std::memory_order_release);
    }
    done_.store(++next, std::memory_order_release);
  }
  working_.store(false, std::memory_order_release);
  return true;
}

void SideLane::wait_until(uint32_t done) {
  for (int idle = 0; done_.load(std::memory_order_acquire) < done; ++idle) {
    if (help() || arena::help_with_loops()) idle = 0;
    relax(idle / 16);
  }
  if (failed_.load(std::memory_order_acquire)) std::rethrow_exception(error_);
}

void SideLane::retire(uint32_t done) noexcept {
  for (; retired_ < done; ++retired_) {
    Job& job = jobs_[retired_ % kMostJobs];
    job.grad.reset();
    if (Node& node = *plan_.steps[job.step].node; !node.saved().empty()) node.let_go_of_saved(nullptr);
  }
}

void SideLane::finish() {
  const uint32_t posted = posted_.load(std::memory_order_relaxed);
  wait_until(posted);
  // The user's code may fork, and a child could never take the lane over from a helper.
  for (int attempt = 0; working_.load(std::memory_order_relaxed); ++attempt) relax(attempt / 16);
  retire(posted);
}

}  // namespace pullback::autograd
