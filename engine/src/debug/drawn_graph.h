#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "debug/node_record.h"

namespace pullback::debug {

/// A module, or a repeat. Drawn as a cluster.
struct Group {
  std::string name;
  size_t repeat = 0;  ///< Tells apart repeats of one name. Zero for a module.

  bool operator==(const Group&) const = default;
  bool operator<(const Group& other) const { return name != other.name ? name < other.name : repeat < other.repeat; }
};
using GroupPath = std::vector<Group>;

/// The dotted name for the copies from `first` to `last`, such as `layers.0–29.weight`.
std::string name_of_copies(const std::string& first, const std::string& last);

/// The nodes behind some tensors, newest first, with what a picture shows of them.
class DrawnGraph {
 public:
  struct Item {
    autograd::Node* node;
    const GroupPath* path;
    const void* line;
    NodeRecord::Nan nan;
    size_t saved_bytes = 0;
    double gradient = -1;  ///< Its largest magnitude, or negative if that is not known.
    /// Equal for the items that are copies of each other. A leaf's is that of its first user, and the edge.
    std::pair<const autograd::Node*, size_t> identity{node, 0};
    size_t repeat = 0, copy = 0;  ///< Zero outside a repeat.

    bool is_leaf() const { return node->kind() == autograd::Node::Kind::Accumulator; }
  };

  explicit DrawnGraph(TensorList outputs);

  template <class Visitor>
  void for_each_operand(const Item& item, Visitor visit) {
    for (const autograd::Edge& edge : item.node->next_edges())
      if (edge.is_valid()) visit(items[position_.at(edge.function.get())]);
  }

  std::vector<Item> items;
  size_t depth = 0;

 private:
  void close_gaps_in_nan_path();
  void merge_repeats();
  void merge(const std::vector<Item*>& copies, size_t period, size_t number);

  std::unordered_map<const autograd::Node*, size_t> position_;
  std::deque<GroupPath> paths_;
};

}  // namespace pullback::debug
