#pragma once

#include <functional>
#include <iosfwd>
#include <span>
#include <string>

#include "pullback/core/annotation.h"
#include "pullback/core/module_label.h"
#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

class SavedTensor;
struct NodeHooks;

/// Where a gradient goes: to the `input_nr`th gradient that `function` receives.
struct Edge {
  Ref<Node> function;
  uint32_t input_nr = 0;

  bool is_valid() const { return function != nullptr; }
};

/// One run of a node's formula.
struct Invocation {
  std::span<Tensor> grads;    ///< One for each result of the forward op; undefined means zero.
  std::span<Tensor> results;  ///< One for each edge.
  const bool* wanted;         ///< One for each edge: whether this call of backward needs it.
};

/// The backward of one op. As in libtorch, its inputs are the gradients of the op's results, and its outputs go along
/// its edges. Its edges never change, and it holds no scheduling state, so any number of calls may walk it at once.
class Node : public Counted {
 public:
  /// Receives the incoming gradients, and returns replacements or an empty list.
  using PreHook = std::function<variable_list(const variable_list& grads)>;
  /// Receives the formula's results and the incoming gradients, and returns replacement results or an empty list.
  using PostHook = std::function<variable_list(const variable_list& results, const variable_list& grads)>;

  /// Such as `MulBackward0`.
  std::string name() const { return name_; }
  /// The op, and the user's call of it.
  CallSite site() const { return site_; }
  /// The module that was running, if any.
  const ModuleLabel* module() const { return module_.get(); }
  /// Above that of every node that this one leads to, and of every earlier node of its thread. Zero for a leaf's.
  uint64_t sequence_nr() const { return sequence_nr_; }

  ArrayRef<Edge> next_edges() const { return {edges(), num_edges_}; }
  const Edge& next_edge(size_t index) const { return next_edges().at(index); }
  uint32_t num_outputs() const { return num_edges_; }
  uint32_t num_inputs() const { return num_inputs_; }
  /// The geometry of the forward op's result; null where that was undefined.
  const Geometry* input_geometry(size_t index) const { return (num_inputs_ == 1 ? &geometry_ : geometries_)[index]; }
  /// The stream on which the forward op ran.
  Stream stream() const { return Stream(device_, stream_id_); }

  /// These return an id for `remove_hook`.
  unsigned add_pre_hook(PreHook hook);
  unsigned add_post_hook(PostHook hook);
  void remove_hook(unsigned id);

  // The rest is for the engine.

  enum class Kind : uint8_t { Formula, Part, Accumulator, Function };

  Kind kind() const { return kind_; }
  virtual void apply(const Invocation& call) = 0;
  virtual std::span<SavedTensor> saved() { return {}; }
  /// Whether running it may call the user's code that has not been declared thread-safe.
  bool runs_user_code() const { return user_code_ || has_hooks(); }
  void mark_as_user_code() { user_code_ = true; }

  /// A run holds the saved values, so that another thread's cannot free them under it. False if they are gone.
  bool hold_saved();
  /// The last run to let go frees them, if any run asked for that.
  void let_go_of_saved(const void* freeing_call) noexcept;

  bool has_hooks() const;
  Ref<const NodeHooks> hooks() const;
  void edit_hooks(const std::function<void(NodeHooks&)>& edit);

  /// What the debugging tools know of this node. Set it before another thread can see the node.
  Annotation* annotation() const;
  void annotate(Ref<Annotation> annotation);

  /// Frees a graph of any depth in constant stack.
  static void destroy(Node* node) noexcept;

 protected:
  Node(const char* name, Kind kind) : name_(name), kind_(kind) {}
  virtual ~Node();

 private:
  friend class NodeBuilder;
  struct Extras;

  // The edges lie just before the node, in the same block.
  Edge* edges() const { return reinterpret_cast<Edge*>(const_cast<Node*>(this)) - num_edges_; }
  Extras& extras();
  Extras* extras_if_any() const { return __atomic_load_n(&extras_, __ATOMIC_ACQUIRE); }

  uint32_t num_edges_ = 0;
  union {
    uint64_t sequence_nr_ = 0;
    Node* next_to_destroy_;
  };
  const char* name_;
  CallSite site_;
  Ref<const ModuleLabel> module_;
  union {
    const Geometry* geometry_ = nullptr;
    const Geometry** geometries_;
  };
  Extras* extras_ = nullptr;
  uint32_t num_inputs_ = 0;
  uint32_t block_bytes_ = 0;
  uint16_t holders_ = 0;
  Device device_ = kCPU;
  uint8_t stream_id_ = 0;
  Kind kind_;
  bool user_code_ = false;
};

std::ostream& operator<<(std::ostream& stream, const Ref<Node>& node);

}  // namespace pullback::autograd
#pragma GCC visibility pop
