#pragma once

#include "debug/mode_checks.h"
#include "pullback/engine/explain.h"
#include "tensor/tensor_impl.h"

/// What a tensor remembers of the histories that were cut on the way to it. The records are summaries of bounded size
/// that own no tensor and no node, and an op that adds nothing to its operand's record shares it.
namespace pullback::debug {

/// Some leaves, known by their sinks, which outlive them.
struct Leaves : Counted, pool::Pooled {
  pool::Vector<Ref<autograd::GradSink>> sinks;  ///< In address order.
  bool unknown = false;                         ///< There are too many, or they date from before anomaly mode.

  bool may_hold(const autograd::GradSink* sink) const;
  static void destroy(const Leaves* leaves) noexcept { delete leaves; }
};

/// A place where a tensor with history gave rise to one without.
struct Cut {
  GradExplanation::Cause cause;
  CallSite site;
  Ref<const Leaves> hidden;
  uint64_t sequence_nr;  ///< Of the newest node that it hid.
};

/// What the checks for mistakes send along with a tensor's values.
struct Marks {
  Ref<Suspicion> suspicion;
  /// If the values vary smoothly with an argument of a custom Function, whose forward computed them without history:
  /// the number of that call, and the op.
  uint32_t function_call = 0;
  CallSite intermediate;
};

struct Lineage final : Annotation, pool::Pooled {
  Ref<const Leaves> leaves;  ///< Those that the tensor's history still reaches.
  pool::Vector<Cut> cuts;    ///< The oldest first.
  Marks marks;
};

inline const Lineage* lineage_of(const TensorImpl& tensor) { return static_cast<Lineage*>(tensor.annotation.get()); }

/// Gathers what an op's operands know, and hands it on to the results.
class Heritage {
 public:
  void add(const Tensor& operand);
  /// False if there is nothing new to pass on. One open suspicion stands for any that join it.
  bool suspect(const Ref<Suspicion>& suspicion);
  /// Whether some operand was computed from a gradient that has no history.
  bool comes_from_gradient() const;
  void dismiss_suspicion() const;
  void forget_intermediates() { marks_.function_call = 0; }
  /// The record for a result of the op at `site`.
  Ref<Lineage> for_result(const TensorImpl& result, CallSite site) const;
  /// The record for a result that has no history, for this reason.
  Ref<Lineage> cut_by(GradExplanation::Cause cause, CallSite site) const;

 private:
  void add(const Lineage& lineage);
  Ref<Lineage> history_for(const TensorImpl& result, CallSite site) const;
  Marks marks_for(const TensorImpl& result, CallSite site) const;
  Ref<Lineage> share_or_make(const Ref<const Leaves>& leaves) const;

  Ref<const Leaves> leaves_;
  Ref<Lineage> cuts_from_;  // Its cuts are those of every operand so far.
  uint64_t sequence_nr_ = 0;
  Marks marks_;
};

/// Passes a suspicion, which may be null, to the results of the op that this thread is running.
void suspect_running_op(const Ref<Suspicion>& suspicion);

}  // namespace pullback::debug
