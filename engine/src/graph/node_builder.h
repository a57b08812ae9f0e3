#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "debug/watch.h"
#include "graph/live_nodes.h"
#include "graph/thread_modes.h"
#include "pullback/core/internal/entry.h"
#include "pullback/engine/internal/tracer.h"
#include "tensor/tensor_impl.h"

namespace pullback::autograd {

/// Makes a node in one block: its entry in the table of live nodes, its edges, the node, then whatever its class keeps
/// after itself.
class NodeBuilder {
 public:
  /// `NodeType`'s constructor must not throw.
  template <class NodeType, class... Arguments>
  static Ref<NodeType> make(size_t num_edges, size_t trailing_bytes, Arguments&&... arguments) {
    const size_t bytes = sizeof(live_nodes::Entry) + num_edges * sizeof(Edge) + sizeof(NodeType) + trailing_bytes;
    PULLBACK_CHECK(bytes <= UINT32_MAX, ValueError, "an op cannot record {} operands.", num_edges);
    auto* edges = reinterpret_cast<Edge*>(new (pool::allocate(bytes)) live_nodes::Entry + 1);
    for (size_t i = 0; i < num_edges; ++i) new (edges + i) Edge;
    auto* made = new (edges + num_edges) NodeType(std::forward<Arguments>(arguments)...);
    Node& node = *made;
    node.num_edges_ = static_cast<uint32_t>(num_edges);
    node.block_bytes_ = static_cast<uint32_t>(bytes);
    node.site_ = {caller.site.op ? caller.site.op : node.name_, caller.site.address};
    if (caller.module) node.module_ = Ref(caller.module);
    return Ref<NodeType>::adopt(made);
  }

  static uint32_t bytes_of(const Node& node) { return node.block_bytes_; }

  static void connect(Node& node, size_t index, Edge edge) { node.edges()[index] = std::move(edge); }

  /// Notes the results of the forward op, and numbers the node. Its edges are connected by now.
  static void finish(Node& node, const Geometry& result) {
    result.add_owner();
    node.geometry_ = &result;
    node.num_inputs_ = 1;
    seal(node, result.device());
  }
  static void finish(Node& node, TensorList results);

 private:
  // Note [Numbers fall along every edge]
  // The numbers are a Lamport clock: a node's is above its thread's last one and above its operands'. So newest first
  // is a valid order even for a graph that several threads built, and `grad` can stop at its oldest input's number.
  static void seal(Node& node, Device device) {
    if (node.kind_ != Node::Kind::Accumulator) {
      uint64_t latest = node_clock;
      for (const Edge& edge : node.next_edges())
        if (edge.function) latest = std::max(latest, edge.function->sequence_nr_);
      node.sequence_nr_ = node_clock = latest + 1;
    }
    node.device_ = device;
    if (!device.is_cpu()) node.stream_id_ = current_stream(device).id();
    if (watch::active()) watch::recorded(node);
    tell_tracers([&](Tracer& tracer) { tracer.note_node(node); });
    if (node.kind_ != Node::Kind::Accumulator) live_nodes::add(node);
  }
};

}  // namespace pullback::autograd
