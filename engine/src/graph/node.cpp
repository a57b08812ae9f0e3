#include "pullback/engine/node.h"

#include <mutex>
#include <ostream>

#include "graph/node_builder.h"
#include "graph/saved_tensor.h"

namespace pullback::autograd {
namespace {

// `holders_` counts the runs that hold the saved values; this bit says that no more may.
constexpr uint16_t kFreeing = 0x8000;

struct Graveyard {
  Node* waiting = nullptr;
  bool busy = false;
};
PULLBACK_THREAD_LOCAL Graveyard graveyard{};

}  // namespace

struct Node::Extras {
  SpinLock lock;
  Ref<const NodeHooks> hooks;
  std::atomic<bool> has_hooks{false};
  Ref<Annotation> annotation;
};

void NodeBuilder::finish(Node& node, TensorList results) {
  if (results.size() == 1 && results[0].defined()) return finish(node, results[0].geometry());
  const Geometry** geometries = &node.geometry_;
  if (results.size() > 1) geometries = node.geometries_ = pool::Allocator<const Geometry*>().allocate(results.size());
  node.num_inputs_ = static_cast<uint32_t>(results.size());
  Device device = kCPU;
  for (size_t i = 0; i < results.size(); ++i) {
    geometries[i] = Ref<const Geometry>(raw(results[i]).geometry).release();
    if (geometries[i] && device.is_cpu()) device = geometries[i]->device();
  }
  seal(node, device);
}

Node::~Node() {
  for (uint32_t i = 0; i < num_inputs_; ++i) Ref<const Geometry>::adopt(input_geometry(i)).reset();
  if (num_inputs_ > 1) pool::Allocator<const Geometry*>().deallocate(geometries_, num_inputs_);
  delete extras_;
}

// Note [Graphs die without recursion]
// Whatever a dying node owns (edges, saved tensors, hooks) may own more nodes. Those wait in a list for the outermost
// call on this thread, in place of recursing.
void Node::destroy(Node* node) noexcept {
  live_nodes::remove(*node);
  node->next_to_destroy_ = std::exchange(graveyard.waiting, node);
  if (std::exchange(graveyard.busy, true)) return;
  while ((node = graveyard.waiting)) {
    graveyard.waiting = node->next_to_destroy_;
    Edge* edges = node->edges();
    const uint32_t num_edges = node->num_edges_, bytes = node->block_bytes_;
    void* block = &live_nodes::entry_of(*node);
    node->~Node();
    std::destroy_n(edges, num_edges);
    pool::deallocate(block, bytes);
  }
  graveyard.busy = false;
}

bool Node::hold_saved() {
  if (detail::single_threaded()) return !(holders_ & kFreeing) && ++holders_;
  for (uint16_t seen = __atomic_load_n(&holders_, __ATOMIC_ACQUIRE); !(seen & kFreeing);)
    if (__atomic_compare_exchange_n(&holders_, &seen, seen + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) return true;
  return false;
}

void Node::let_go_of_saved(const void* freeing_call) noexcept {
  const std::span<SavedTensor> values = saved();
  const uint16_t mark = freeing_call ? kFreeing : 0;
  if (freeing_call) values[0].note_freeing_call(freeing_call);
  uint16_t left = 0;
  if (detail::single_threaded()) {
    left = holders_ = (holders_ - 1) | mark;
  } else {
    for (uint16_t seen = __atomic_load_n(&holders_, __ATOMIC_RELAXED); left = (seen - 1) | mark,
                  !__atomic_compare_exchange_n(&holders_, &seen, left, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);) {
    }
  }
  if (left == kFreeing)
    for (SavedTensor& value : values) value.release();
}

Node::Extras& Node::extras() {
  Extras* seen = extras_if_any();
  if (seen) return *seen;
  auto fresh = std::make_unique<Extras>();
  return __atomic_compare_exchange_n(&extras_, &seen, fresh.get(), false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
             ? *fresh.release()
             : *seen;
}

bool Node::has_hooks() const {
  const Extras* extras = extras_if_any();
  return extras && extras->has_hooks;
}

Ref<const NodeHooks> Node::hooks() const {
  if (!has_hooks()) return nullptr;
  const std::lock_guard lock(extras_->lock);
  return extras_->hooks;
}

void Node::edit_hooks(const std::function<void(NodeHooks&)>& edit) {
  Extras& state = extras();
  auto edited = Ref<NodeHooks>::adopt(new NodeHooks);
  Ref<const NodeHooks> replaced;  // Dies after the lock is released, since a hook's destructor is the user's code.
  const std::lock_guard lock(state.lock);
  if (state.hooks) edited->hooks = state.hooks->hooks, edited->retainers = state.hooks->retainers;
  edit(*edited);
  state.has_hooks = !edited->hooks.empty() || !edited->retainers.empty();
  replaced = std::exchange(state.hooks, std::move(edited));
}

Annotation* Node::annotation() const {
  const Extras* extras = extras_if_any();
  return extras ? extras->annotation.get() : nullptr;
}

void Node::annotate(Ref<Annotation> annotation) { extras().annotation = std::move(annotation); }

std::ostream& operator<<(std::ostream& stream, const Ref<Node>& node) { return stream << (node ? node->name() : "0"); }

}  // namespace pullback::autograd
