#include "debug/drawn_graph.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "debug/elements.h"
#include "debug/leaf_record.h"
#include "debug/repeats.h"
#include "debug/walk.h"
#include "graph/saved_tensor.h"
#include "pullback/core/internal/stack.h"

namespace pullback::debug {
namespace {

GroupPath groups_in(const std::string& path) {
  GroupPath groups;
  for (size_t start = 0, end = 0; start < path.size(); start = end + 1)
    groups.push_back({path.substr(start, (end = std::min(path.find('.', start), path.size())) - start)});
  return groups;
}

GroupPath path_of_copies(GroupPath first, const GroupPath& last) {
  for (size_t i = 0; i < std::min(first.size(), last.size()); ++i)
    if (first[i] != last[i]) first[i].name += "–" + last[i].name;
  return first;
}

// Layers that differ only in their numbers are alike.
GroupPath without_numbers(GroupPath path) {
  for (Group& group : path) std::erase_if(group.name, [](char c) { return c >= '0' && c <= '9'; });
  return path;
}

double gradient_at(autograd::Node& node) {
  double largest = record_of(node) ? record_of(node)->gradient.load() : -1;
  with_leaf(node, [&](const Tensor&, GradState& state) {
    if (is_differentiable(state.grad)) largest = largest_magnitude(raw(sparse::stored_values(state.grad)));
  });
  return std::isnan(largest) ? INFINITY : largest;
}

}  // namespace

std::string name_of_copies(const std::string& first, const std::string& last) {
  std::string name;
  for (const Group& group : path_of_copies(groups_in(first), groups_in(last))) name += "." + group.name;
  return first == last || name.empty() ? first : name.substr(1);
}

DrawnGraph::DrawnGraph(TensorList outputs) {
  using Nan = NodeRecord::Nan;
  std::vector<autograd::Node*> nodes = nodes_behind(outputs);
  std::stable_sort(nodes.begin(), nodes.end(), [](auto* a, auto* b) { return a->sequence_nr() > b->sequence_nr(); });
  // Leaves have no numbers, and follow in the order of their newest users.
  std::erase_if(nodes, [](auto* node) { return node->kind() == autograd::Node::Kind::Accumulator; });
  std::unordered_set<const autograd::Node*> leaves;
  const auto add_leaf = [&](autograd::Node* node) {
    if (node && node->kind() == autograd::Node::Kind::Accumulator && leaves.insert(node).second) nodes.push_back(node);
  };
  for (size_t user = 0; user < nodes.size(); ++user)
    for (const autograd::Edge& edge : nodes[user]->next_edges()) add_leaf(edge.function.get());
  for (const Tensor& output : outputs) add_leaf(node_of(output));

  std::map<const ModuleLabel*, const GroupPath*> modules;
  std::unordered_set<const Storage*> counted;
  for (autograd::Node* node : nodes) {
    const GroupPath*& path = modules[node->module()];
    if (!path) path = &paths_.emplace_back(groups_in(node->module() ? node->module()->path() : ""));
    const NodeRecord* record = record_of(*node);
    const std::vector<const void*> frames = frames_of(node->site().address);
    Item item{node, path, frames.empty() ? nullptr : frames[0],
              met_latest_anomaly(*node) ? Nan::Made
              : record                  ? record->nan
                                        : Nan::None};
    item.gradient = gradient_at(*node);
    // A buffer that several nodes save is charged to one of them.
    for (const autograd::SavedTensor& saved : node->saved())
      if (saved.storage() && counted.insert(saved.storage()).second && !holds_parameter(*saved.storage()))
        item.saved_bytes += saved.storage()->nbytes();
    position_[node] = items.size();
    items.push_back(item);
  }
  close_gaps_in_nan_path();
  merge_repeats();

  // A leaf is drawn with the first op that used it.
  for (const Item& user : items)
    for (size_t edge = 0; edge < user.node->num_outputs(); ++edge) {
      const autograd::Node* operand = user.node->next_edges()[edge].function.get();
      if (!operand || operand->kind() != autograd::Node::Kind::Accumulator) continue;
      Item& leaf = items[position_.at(operand)];
      leaf.path = user.path, leaf.line = user.line, leaf.identity = {user.identity.first, edge + 1};
    }
  for (const Item& item : items) depth = std::max(depth, item.path->size());
}

// Views, and the inner nodes of a composite op, are not scanned. They are on the path if they lie between its parts.
void DrawnGraph::close_gaps_in_nan_path() {
  using Nan = NodeRecord::Nan;
  std::vector<bool> feeds_nan(items.size());
  for (size_t i = 0; i < items.size(); ++i)
    if (items[i].nan == Nan::Carried || (items[i].nan == Nan::None && feeds_nan[i]))
      for_each_operand(items[i], [&](Item& operand) { feeds_nan[&operand - items.data()] = true; });
  for (size_t i = items.size(); i-- > 0;)
    for_each_operand(items[i], [&](const Item& operand) {
      if (feeds_nan[i] && operand.nan != Nan::None) items[i].nan = std::max(items[i].nan, Nan::Carried);
    });
}

// Repeats are found in the order of the ops, not in the tree of modules: that covers time steps, and the ops of a
// block whose `forward` was called directly, which are in no module. A layer in which a NaN was made stands apart.
void DrawnGraph::merge_repeats() {
  using Kind = std::tuple<std::string, const void*, std::vector<int64_t>, GroupPath, NodeRecord::Nan>;
  std::map<Kind, size_t> known;
  std::vector<Item*> ops;
  std::vector<size_t> kinds;
  for (auto item = items.rbegin(); item != items.rend(); ++item) {
    if (item->is_leaf()) continue;
    const Geometry* result = item->node->num_inputs() > 0 ? item->node->input_geometry(0) : nullptr;
    Kind kind{item->node->name(), item->line, result ? result->sizes().vec() : std::vector<int64_t>(),
              without_numbers(*item->path), item->nan};
    kinds.push_back(known.try_emplace(std::move(kind), known.size()).first->second);
    ops.push_back(&*item);
  }
  size_t number = 0;
  for (const Repeat& repeat : find_repeats(kinds))
    merge({ops.begin() + repeat.first, ops.begin() + repeat.first + repeat.size()}, repeat.period, ++number);
}

void DrawnGraph::merge(const std::vector<Item*>& copies, size_t period, size_t number) {
  const GroupPath& any = *copies[0]->path;
  auto shared_end = any.end();
  for (const Item* item : copies)
    shared_end = std::mismatch(any.begin(), shared_end, item->path->begin(), item->path->end()).first;
  const auto shared = shared_end - any.begin();

  for (size_t i = 0; i < period; ++i) {
    GroupPath& path = paths_.emplace_back(path_of_copies(*copies[i]->path, *copies[copies.size() - period + i]->path));
    path.insert(path.begin() + shared, Group{message("{} times", copies.size() / period), number});
    for (size_t at = i; at < copies.size(); at += period) {
      Item& item = *copies[at];
      item.path = &path, item.identity = copies[i]->identity;
      item.repeat = number, item.copy = at / period;
    }
  }
}

}  // namespace pullback::debug
