// The way into a mapping and out of it, and the gradient of that.
//
// Note [The gradient of vmap]
// The function records an ordinary graph of one example. Outside, one node stands for all of it, with an edge for each
// place where that graph leaves the mapping: to a mapped argument, or to a tensor that the function captured. The
// node's backward maps a pass over the inner graph, and is recorded in the same way, which gives every order.
#include <set>
#include <unordered_set>

#include "backward/pass.h"
#include "func/forward_mode.h"
#include "func/mapping.h"
#include "graph/gradients.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"
#include "pullback/engine/internal/record.h"

namespace pullback::func {
namespace {

using autograd::Edge;
using autograd::Node;
using autograd::NodeBuilder;

Tensor with_history_of(const Tensor& batch, Tensor example, uint64_t owner) {
  if (!records(batch)) return example;
  auto node = NodeBuilder::make<ExampleNode>(1, 0, owner);
  NodeBuilder::connect(*node, 0, edge_of(batch));
  NodeBuilder::finish(*node, example.geometry());
  impl_of(example).node = std::move(node);
  // A pass runs no hook at its boundary, so the function's own need a node inside.
  return record("AliasBackward0", example, wrt(example, [](const Tensor& grad) { return grad; }));
}

// What a mapped function has returned.
class Stacked {
 public:
  void add(Mapping& mapping, const Tensor& example) {
    roots_.push_back(modes.grad ? edge_of(example) : Edge());
    batches_.push_back(example.defined() ? mapping.batch_of(sparse::ensure_dense(example)) : example);
  }
  /// Once the mapping has ended.
  variable_list recorded(const Ref<Batch>& batch) &&;

 private:
  std::vector<Edge> find_boundary(Batch& batch, bool& runs_user_code) const;

  std::vector<Edge> roots_;
  variable_list batches_;
};

// The graph of one example.
struct InnerGraph {
  Ref<const Batch> batch;
  std::vector<Edge> roots;     // For each result.
  std::vector<Edge> boundary;  // For each edge of the node that stands for it.
};

variable_list pull_examples(Mapping& mapping, const InnerGraph& graph, TensorList grads, ArrayRef<Edge> targets,
                            bool retain_graph) {
  std::vector<Edge> roots;
  variable_list seeds;
  for (size_t i = 0; i < grads.size(); ++i) {
    const Tensor& grad = grads[i];
    if (!grad.defined()) continue;
    // What `sum` sends back is the same for every example.
    const bool is_shared = grad.size(0) > 0 && grad.stride(0) == 0;
    Tensor seed = is_shared ? make_tensor(impl_of(grad).storage,
                                          raw(grad).restrided(grad.sizes().slice(1), grad.strides().slice(1)))
                            : mapping.example_of(grad);
    roots.push_back(graph.roots[i]), seeds.push_back(with_history_of(grad, std::move(seed), graph.batch->owner));
  }
  const SiteScope site(autograd::backward_site());
  return autograd::pull_within([&](const Node& node) { return graph.batch->contains(node); }, roots, seeds, targets,
                               retain_graph, modes.grad);
}

class VmapNode final : public Node {
 public:
  explicit VmapNode(std::shared_ptr<const InnerGraph> graph)
      : Node("VmapBackward", Kind::Formula), graph_(std::move(graph)) {}

  void apply(const autograd::Invocation& call) override {
    const bool retains = !modes.pass || modes.pass->retains_graph();
    const std::shared_ptr<const InnerGraph> graph = held_graph();
    std::vector<Edge> targets;
    for (size_t i = 0; i < num_outputs(); ++i)
      if (call.wanted[i]) targets.push_back(graph->boundary[i]);
    if (targets.empty()) return;

    // The graphs of higher derivatives lead into this one, and their nodes run its formulas too.
    const bool is_shared = modes.grad || graph->batch->earlier || graph->batch->use_count() > 1;
    const auto batch = Ref<Batch>::adopt(new Batch(*graph->batch));
    Mapping* const outer = Mapping::in_own_step();
    Stacked stacked;
    variable_list totals;
    {
      Mapping mapping(*batch);
      mapping.expect_own_pass(outer);
      for (const Tensor& grad : pull_examples(mapping, *graph, call.grads, targets, retains || is_shared))
        stacked.add(mapping, grad);
      for (const Edge& target : targets) totals.push_back(mapping.take_total(target));
    }
    variable_list grads = std::move(stacked).recorded(batch);
    for (size_t i = 0, next = 0; i < num_outputs(); ++i) {
      if (!call.wanted[i]) continue;
      Tensor& grad = call.results[i] = std::move(grads[next]);
      if (grad.defined() && !batch->is_entered_at(*graph->boundary[i].function))
        grad = sum_to(grad, Dims(grad.sizes().slice(1)));
      if (Tensor& total = totals[next++]; total.defined()) autograd::add_to(grad, std::move(total));
    }
    if (!retains) drop_graph();
  }

  void drop_graph() {
    std::shared_ptr<const InnerGraph> dropped;  // Freeing it may run the user's code, so it outlives the lock.
    const std::lock_guard lock(lock_);
    dropped.swap(graph_), freed_by_ = autograd::backward_site();
  }

 private:
  std::shared_ptr<const InnerGraph> held_graph() {
    const std::lock_guard lock(lock_);
    if (!graph_) autograd::fail_as_freed(*this, freed_by_.address);
    return graph_;
  }

  std::mutex lock_;
  std::shared_ptr<const InnerGraph> graph_;
  CallSite freed_by_;
};

// A leaf that was made inside counts as captured if it is still there and the examples share it.
bool outlives_mapping(Node& accumulator, const Batch& batch) {
  const Tensor leaf = autograd::leaf_of(accumulator);
  return leaf.defined() && !batch.has_mapped(leaf.storage());
}

std::vector<Edge> Stacked::find_boundary(Batch& batch, bool& runs_user_code) const {
  std::vector<Edge> boundary;
  std::set<std::pair<const Node*, uint32_t>> crossed;
  std::unordered_set<const Node*> seen;
  std::vector<const Edge*> waiting;
  for (const Edge& root : roots_) waiting.push_back(&root);
  while (!waiting.empty()) {
    const Edge& edge = *waiting.back();
    waiting.pop_back();
    Node* const node = edge.function.get();
    if (!node) continue;
    if (node->kind() == Node::Kind::Accumulator && outlives_mapping(*node, batch)) batch.nodes.erase(node);
    if (!batch.contains(*node)) {
      if (crossed.emplace(node, edge.input_nr).second) boundary.push_back(edge);
    } else if (seen.insert(node).second) {
      runs_user_code |= node->runs_user_code();
      for (const Edge& next : node->next_edges()) waiting.push_back(&next);
    }
  }
  return boundary;
}

variable_list Stacked::recorded(const Ref<Batch>& batch) && {
  bool runs_user_code = false;
  const std::vector<Edge> boundary = find_boundary(*batch, runs_user_code);
  if (boundary.empty()) return std::move(batches_);
  variable_list differentiable(batches_.size());
  for (size_t i = 0; i < batches_.size(); ++i)
    if (roots_[i].is_valid()) differentiable[i] = batches_[i];

  auto graph = std::make_shared<const InnerGraph>(InnerGraph{batch, std::move(roots_), boundary});
  const auto node = NodeBuilder::make<VmapNode>(boundary.size(), 0, std::move(graph));
  for (size_t i = 0; i < boundary.size(); ++i) {
    const Node& end = *boundary[i].function;
    NodeBuilder::connect(*node, i, batch->is_entered_at(end) ? end.next_edge(0) : boundary[i]);
  }
  if (runs_user_code) node->mark_as_user_code();
  NodeBuilder::finish(*node, differentiable);
  for (uint32_t i = 0; i < differentiable.size(); ++i)
    if (differentiable[i].defined()) replace_history(impl_of(differentiable[i]), {node, i});
  return std::move(batches_);
}

}  // namespace

void drop_inner_graph(Node& node) {
  if (typeid(node) == typeid(VmapNode)) static_cast<VmapNode&>(node).drop_graph();
}

variable_list map_examples(ListFunction function, TensorList batches, Draws draws, int64_t first) {
  ForwardMode::catch_up_all();
  for (const Tensor& each : batches) node_of(each);  // A view's new node belongs outside.
  const auto batch = Ref<Batch>::adopt(new Batch(first, batches[0].size(0), draws));
  Stacked stacked;
  std::vector<size_t> written;
  {
    Mapping mapping(*batch);
    variable_list examples;
    for (const Tensor& each : batches)
      examples.push_back(with_history_of(each, mapping.example_of(each), batch->owner));
    const variable_list results = [&] {
      const SiteScope users_own_sites;
      return function(examples);
    }();
    for (const Tensor& result : results) stacked.add(mapping, result);
    for (size_t i = 0; i < examples.size(); ++i)
      if (mapping.has_written(examples[i])) written.push_back(i), stacked.add(mapping, examples[i]);
  }
  variable_list results = std::move(stacked).recorded(batch);
  // A write into an argument reaches the batch, as it would in a loop.
  for (; !written.empty(); written.pop_back(), results.pop_back()) batches[written.back()].copy_(results.back());
  return results;
}

}  // namespace pullback::func
