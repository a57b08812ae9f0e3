#include "backward/plan.h"

#include <algorithm>

#include "pullback/core/internal/check.h"

namespace pullback::autograd {
namespace {

// Below this, handing a node to another core costs more than running it.
constexpr int64_t kCostlyElements = 4096;

// Finds the step of a node that more than one edge may lead to, by open addressing.
class SharedNodes {
 public:
  uint32_t& operator[](const Node* node) {
    if (2 * ++insertions_ > entries_.size()) grow();
    Entry& entry = find(node);
    insertions_ -= entry.node != nullptr;
    entry.node = node;
    return entry.step;
  }

 private:
  struct Entry {
    const Node* node = nullptr;
    uint32_t step = Plan::kNone;
  };

  Entry& find(const Node* node) {
    for (size_t i = reinterpret_cast<uintptr_t>(node) * 0x9E3779B97F4A7C15 >> 32;; ++i)
      if (Entry& entry = entries_[i & (entries_.size() - 1)]; !entry.node || entry.node == node) return entry;
  }

  void grow() {
    const pool::Vector<Entry> old =
        std::exchange(entries_, pool::Vector<Entry>(std::max<size_t>(64, 4 * entries_.size())));
    for (const Entry& entry : old)
      if (entry.node) find(entry.node) = entry;
  }

  pool::Vector<Entry> entries_;
  size_t insertions_ = 0;
};

bool is_leaf(const Node& node) { return node.kind() == Node::Kind::Accumulator; }

// Forward mode has dropped its edges and its saved values.
bool is_spent(const Node& node) { return !is_leaf(node) && std::ranges::none_of(node.next_edges(), &Edge::is_valid); }

// A guess at a node's work, in elements.
int64_t cost_of(const Node& node) {
  if (is_leaf(node) || node.num_inputs() == 0 || !node.input_geometry(0)) return 0;
  return node.input_geometry(0)->numel();
}

}  // namespace

Plan::Plan(Node& root, ArrayRef<Edge> targets, bool accumulate, const Region* region) {
  discover(root, targets, region);
  if (!targets.empty()) prune(targets, accumulate);
  place_leaves();
}

void Plan::discover(Node& root, ArrayRef<Edge> targets, const Region* region) {
  // Sequence numbers fall along every edge, so nothing below the oldest target can lead to a target.
  uint64_t oldest = targets.empty() ? 0 : UINT64_MAX;
  for (const Edge& target : targets) oldest = std::min(oldest, target.function->sequence_nr());

  struct Waiting {
    uint64_t sequence_nr;
    uint32_t step;
    // Nodes of different threads may share a number; the one found first goes first.
    bool operator<(const Waiting& other) const {
      return sequence_nr != other.sequence_nr ? sequence_nr < other.sequence_nr : step > other.step;
    }
  };
  pool::Vector<Waiting> frontier;
  SharedNodes shared;
  const auto add = [&](Node& node) {
    PULLBACK_CHECK(links.size() < INT32_MAX && num_sums < INT32_MAX, AutogradError, "the graph has over 2^31 edges.");
    const auto step = static_cast<uint32_t>(steps.size());
    const bool is_boundary = region && step != 0 && !(*region)(node);
    steps.push_back({&node, 0, num_sums, kNone, false, !is_spent(node), is_boundary, cost_of(node) >= kCostlyElements});
    num_costly += steps.back().costly;
    leaves_the_cpu |= !node.stream().device().is_cpu();
    num_sums += node.num_inputs();
    if (!is_leaf(node) && !is_boundary) {
      frontier.push_back({node.sequence_nr(), step});
      if (frontier.size() > 1) std::push_heap(frontier.begin(), frontier.end());
    }
    return step;
  };
  const auto step_of = [&](Node* node) {
    if (!node || node->sequence_nr() < oldest) return kNone;
    if (node->use_count() == 1) return add(*node);  // This edge is its only owner.
    uint32_t& known = shared[node];
    return known != kNone ? known : known = add(*node);
  };

  for (add(root); !frontier.empty();) {
    if (frontier.size() > 1) std::pop_heap(frontier.begin(), frontier.end());
    const uint32_t step = frontier.back().step;
    frontier.pop_back();
    order.push_back(step);
    steps[step].first_link = static_cast<uint32_t>(links.size());
    for (const Edge& edge : steps[step].node->next_edges()) links.push_back(step_of(edge.function.get()));
  }
  for (size_t step = 0; region && step < steps.size(); ++step) {
    if (!steps[step].is_boundary) continue;
    steps[step].first_link = static_cast<uint32_t>(links.size());
    links.resize(links.size() + steps[step].node->num_outputs(), kNone);
  }
  for (const Edge& target : targets) target_steps_.push_back(shared[target.function.get()]);
}

void Plan::prune(ArrayRef<Edge> targets, bool accumulate) {
  for (Step& step : steps) step.applies = false;
  for (const uint32_t step : target_steps_)
    if (step != kNone) steps[step].is_target = true, steps[step].applies = accumulate && is_leaf(*steps[step].node);

  std::vector<bool> fed(num_sums);
  for (auto position = order.rbegin(); position != order.rend(); ++position) {
    Step& step = steps[*position];
    const ArrayRef<Edge> edges = step.node->next_edges();
    for (size_t i = 0; i < edges.size(); ++i) {
      uint32_t& link = links[step.first_link + i];
      if (link == kNone) continue;
      const Step& next = steps[link];
      if (next.is_target) fed[next.first_sum + edges[i].input_nr] = true;
      if (next.is_target || next.applies)
        step.applies = true;
      else
        link = kNone;
    }
  }
  std::erase_if(order, [&](uint32_t step) { return !steps[step].applies && !steps[step].is_target; });
  for (size_t i = 0; i < targets.size(); ++i)
    reached_.push_back(target_steps_[i] != kNone && fed[steps[target_steps_[i]].first_sum + targets[i].input_nr]);
}

// Walking backwards, the first edge that meets a leaf is the last one to feed it.
void Plan::place_leaves() {
  const size_t inner = order.size();
  order.resize(steps.size());
  size_t next = order.size();
  for (size_t position = inner; position-- > 0;) {
    const uint32_t step = order[position];
    for (uint32_t i = steps[step].node->num_outputs(); i-- > 0;)
      if (const uint32_t link = links[steps[step].first_link + i]; link != kNone && steps[link].rank == kNone)
        steps[order[--next] = link].rank = 0;
    steps[order[--next] = step].rank = 0;
  }
  order.erase(order.begin(), order.begin() + static_cast<ptrdiff_t>(next));
  for (uint32_t rank = 0; rank < order.size(); ++rank) steps[order[rank]].rank = rank;
}

bool Plan::has_costly_branches() const {
  constexpr int64_t kMinPerBranch = 1 << 14;
  pool::Vector<int64_t> start(steps.size());
  int64_t total = 0, longest = 0, branches = 0;
  for (const uint32_t index : order) {
    const Step& step = steps[index];
    const int64_t cost = step.costly ? cost_of(*step.node) : 0, end = start[index] + cost;
    total += cost;
    longest = std::max(longest, end);
    int64_t costly_edges = 0;
    for (uint32_t edge = 0; edge < step.node->num_outputs(); ++edge) {
      const uint32_t next = links[step.first_link + edge];
      if (next == kNone) continue;
      start[next] = std::max(start[next], end);
      costly_edges += steps[next].costly;
    }
    branches += std::max<int64_t>(0, costly_edges - 1);
  }
  return total - longest > std::max(total / 4, (branches + 1) * kMinPerBranch);
}

}  // namespace pullback::autograd
