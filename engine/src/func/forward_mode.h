#pragma once

#include <unordered_map>

#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/modes.h"
#include "pullback/engine/node.h"

// Note [How forward mode works]
// The function is recorded as usual, and before each op the nodes of the last one get their tangents. A formula is
// linear in its incoming gradient, so running it on a *probe* and differentiating the results by that probe, with the
// operands' tangents as seeds, gives the result's tangent. Only outer levels see that work, so tangents never mix.
//
// A node that backward can never need is then *spent*: it drops its saved values and its edges, so memory does not
// grow.
namespace pullback::func {

/// One call of `jvp`.
class ForwardMode final : public Tracer {
 public:
  /// The innermost from `tracer` outwards, or null.
  static ForwardMode* find(Tracer* tracer = innermost_tracer);

  /// Computes the tangents that each level has still to.
  static void catch_up_all();
  /// Says that backward may be asked for the gradient at this node, so nothing that is computed from it may be spent.
  static void keep_history_from(autograd::Node& node);
  /// Before a backward pass. Throws if the way to one of its inputs has been spent, and says whether the pass must be
  /// recorded.
  static bool prepare_backward(TensorList inputs);

  void start_at(const Tensor& variable, Tensor tangent, bool has_history);
  /// Undefined means zero.
  Tensor tangent_of(const autograd::Edge& edge) const;

 private:
  struct Entry {
    Ref<autograd::Node> node;
    variable_list tangents;
    bool is_kept = false;
  };

  void note_op(ArrayRef<Operands> operands, bool is_outermost) override;
  void note_node(autograd::Node& node) override;

  ForwardMode* next_out() const { return find(outer); }
  bool is_hidden() const;
  bool is_kept(const autograd::Node& node) const;
  Entry& entry_for(autograd::Node& node);
  void catch_up();
  void visit(autograd::Node& node);
  variable_list push(autograd::Node& node, const variable_list& tangents, bool create_graph);
  variable_list transpose_formula(autograd::Node& node, const variable_list& tangents, bool create_graph);
  Tensor probe_for(const Geometry& geometry);
  void sweep();

  /// Whether the caller records, in which case backward may need whatever leads to a node from outside.
  const bool caller_records_ = GradMode::is_enabled();
  std::vector<Ref<autograd::Node>> waiting_;
  std::unordered_map<const autograd::Node*, Entry> entries_;
  size_t sweep_at_ = 0;
  variable_list ones_;
  /// Whether an inner level is working, on nodes that must not be spent under it.
  bool is_held_ = false;
};

/// Gives each defined tensor a history that starts at one new node, which leads nowhere.
void start_history(const char* name, TensorList tensors);

}  // namespace pullback::func
