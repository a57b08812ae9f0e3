// The lines of `memory_report` about graphs.

#include <algorithm>
#include <map>
#include <unordered_set>

#include "debug/report.h"
#include "debug/walk.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"
#include "pullback/allocator/internal/graph_report.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/stack.h"

namespace pullback::debug {
namespace {

using autograd::Node;

// Fewer graphs, or fewer turns of a loop, than these get no advice.
constexpr int64_t kManyGraphs = 8, kManyTurns = 16;

// The graphs that end at one call in the source.
struct GraphPile {
  CallSite site;
  bool ran_backward = false;
  int64_t graphs = 0, bytes = 0;
  int64_t turns = 0;  // The most nodes that the call has added to any one of them.
};

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

// What graphs share is charged to the first that reaches it.
class GraphCensus {
 public:
  explicit GraphCensus(Device device) : device_(device) {
    std::unordered_set<const Node*> operands;
    for (const Ref<Node>& node : nodes_)
      for (const autograd::Edge& edge : node->next_edges()) operands.insert(edge.function.get());
    std::vector<Node*> roots;
    for (const Ref<Node>& node : nodes_)
      if (!operands.contains(node.get())) roots.push_back(node.get());
    std::sort(roots.begin(), roots.end(), [](Node* a, Node* b) { return a->sequence_nr() > b->sequence_nr(); });
    for (Node* root : roots) count(*root);
  }

  std::vector<GraphPile> largest_first() const {
    std::vector<GraphPile> piles;
    for (const auto& entry : piles_)
      if (entry.second.bytes > 0) piles.push_back(entry.second);
    std::stable_sort(piles.begin(), piles.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
    return piles;
  }

 private:
  void count(Node& root) {
    GraphPile graph{root.site()};
    for (std::vector<Node*> waiting{&root}; !waiting.empty();) {
      Node& node = *waiting.back();
      waiting.pop_back();
      charge(node, graph);
      for (const autograd::Edge& edge : node.next_edges())
        if (Node* next = edge.function.get(); next && next->kind() != Node::Kind::Accumulator)
          if (seen_.insert(next).second) waiting.push_back(next);
    }
    const std::vector<const void*> frames = frames_of(graph.site.address);
    GraphPile& pile = piles_[{frames.empty() ? nullptr : frames.front(), graph.ran_backward}];
    pile = {graph.site, graph.ran_backward, pile.graphs + 1, pile.bytes + graph.bytes,
            std::max(pile.turns, graph.turns)};
  }

  void charge(Node& node, GraphPile& graph) {
    graph.turns += node.site().address == graph.site.address && node.site().op == graph.site.op;
    graph.ran_backward |= autograd::live_nodes::has_started_backward(node);
    if (device_.is_cpu()) graph.bytes += autograd::NodeBuilder::bytes_of(node);
    if (node.saved().empty()) return;
    if (!node.hold_saved()) return void(graph.ran_backward = true);
    const std::unique_ptr<Node, void (*)(Node*)> hold(&node, [](Node* held) { held->let_go_of_saved(nullptr); });
    for (const autograd::SavedTensor& saved : node.saved())
      if (Storage* storage = saved.storage(); storage && storage->device() == device_)
        if (seen_.insert(storage).second && !holds_parameter(*storage))
          graph.bytes += static_cast<int64_t>(storage->nbytes());
  }

  const Device device_;
  const std::vector<Ref<Node>> nodes_ = autograd::live_nodes::all();
  std::unordered_set<const void*> seen_;
  std::map<std::pair<const void*, bool>, GraphPile> piles_;
};

std::string sentence_for(const GraphPile& pile) {
  const std::string title = title_of(pile.site), bytes = readable_bytes(static_cast<double>(pile.bytes));
  const bool one = pile.graphs == 1;
  if (pile.turns >= kManyTurns && pile.graphs < kManyGraphs)
    return message(
        "A graph grows at {}, which has added to it {} times, and holds {}. If that is a running total, add "
        "`value.detach()` or `value.item()`.",
        title, with_commas(pile.turns), bytes);
  const char* past = pile.ran_backward ? (one ? "is kept after its backward" : "are kept after their backward")
                     : one             ? "has not run backward"
                                       : "never ran backward";
  const char* advice = pile.graphs < kManyGraphs ? ""
                       : pile.ran_backward       ? " Keep `result.detach()` in place of each result."
                                                 : " Keep `result.detach()`, or compute them under NoGradGuard.";
  return message("{} graph{} from {} {} and hold{} {}.{}", with_commas(pile.graphs), one ? "" : "s", title, past,
                 one ? "s" : "", bytes, advice);
}

std::string describe_graphs(Device device, size_t max_rows) {
  const std::vector<GraphPile> piles = GraphCensus(device).largest_first();
  std::string text;
  for (size_t row = 0; row < std::min(max_rows, piles.size()); ++row) text += "\n" + sentence_for(piles[row]);
  return text;
}

[[maybe_unused]] const bool reports_graphs = (graph_report = describe_graphs);

}  // namespace
}  // namespace pullback::debug
