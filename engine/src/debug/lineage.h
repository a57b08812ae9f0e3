#pragma once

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

struct Lineage final : Annotation, pool::Pooled {
  Ref<const Leaves> leaves;  ///< Those that the tensor's history still reaches.
  pool::Vector<Cut> cuts;    ///< The oldest first.
};

inline const Lineage* lineage_of(const TensorImpl& tensor) { return static_cast<Lineage*>(tensor.annotation.get()); }

/// Gathers what an op's operands know, and hands it on to the results.
class Heritage {
 public:
  void add(const Tensor& operand);
  /// The record for a result of the op at `site`.
  Ref<Lineage> for_result(const TensorImpl& result, CallSite site) const;
  /// The record for a result that has no history, for this reason.
  Ref<Lineage> cut_by(GradExplanation::Cause cause, CallSite site) const;

 private:
  void add(const Lineage& lineage);
  Ref<Lineage> share_or_make(const Ref<const Leaves>& leaves) const;

  Ref<const Leaves> leaves_;
  Ref<Lineage> cuts_from_;  // Its cuts are those of every operand so far.
  uint64_t sequence_nr_ = 0;
};

}  // namespace pullback::debug
