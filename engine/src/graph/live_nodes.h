#pragma once

#include <vector>

#include "pullback/core/internal/pool.h"
#include "pullback/engine/node.h"

/// A table of every recorded node, so that graphs which pile up can be found with no mode on.
namespace pullback::autograd::live_nodes {

/// Lies before each node's edges.
struct Entry {
  /// The node's slot in the table, if it has one. The lowest bit says that a backward has started from it.
  uintptr_t word = 0;
};

// Note [The table of live nodes]
// Each thread fills the empty slots of a page of its own, and whichever thread frees a node empties its slot. So
// listing a node is a load and two stores, and there is no free list to balance between threads.
struct Cursor {
  Node** next;
  Node** end;
};
extern PULLBACK_THREAD_LOCAL Cursor cursor;

/// Points `cursor` at a page that is at least half empty. False if there is no memory for one.
bool turn_page() noexcept;

inline Entry& entry_of(const Node& node) {
  return reinterpret_cast<Entry*>(const_cast<Edge*>(node.next_edges().data()))[-1];
}

/// For a node that is complete.
inline void add(Node& node) {
  Node** slot = nullptr;
  do {
    if (cursor.next == cursor.end && !turn_page()) return;
    slot = cursor.next++;
  } while (__atomic_load_n(slot, __ATOMIC_RELAXED));
  entry_of(node).word = reinterpret_cast<uintptr_t>(slot);
  __atomic_store_n(slot, &node, __ATOMIC_RELEASE);
}

/// For a node that has lost its last owner.
void remove(const Node& node) noexcept;

void note_backward_from(const Node& node);
bool has_started_backward(const Node& node);

/// Every node but the leaves', on all threads.
std::vector<Ref<Node>> all();

}  // namespace pullback::autograd::live_nodes
