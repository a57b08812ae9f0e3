#pragma once

#include <utility>

#include "pullback/kernels/internal/batch.h"

namespace pullback::kernels {

/// Turns the operands of a kept call, in place, from one example's into the whole batch's. Absent ones stay absent.
/// Where the memory does not allow the layout that is asked for, the operand is copied: before the call if it is read,
/// and by `dispatch` if it is written.
class BatchLayout {
 public:
  BatchLayout(KeptCall& call, const Examples& examples);

  int64_t count() const { return examples_.count; }
  bool is_mapped(const View& operand) const { return operand && use_of(operand).step != 0; }
  View allocate(IntArrayRef sizes, ScalarType dtype, Device device) const;

  /// A new first dimension, after which ones pad the example to `rank` dimensions. It never copies.
  void stack(View& operand, int64_t rank = 0) const;
  /// The same for an operand that may broadcast along that dimension.
  void stack_if_mapped(View& operand, int64_t rank) const {
    if (is_mapped(operand)) stack(operand, rank);
  }
  /// A new first dimension, and contiguous.
  void pack(View& operand);
  /// The examples one after another along `dim`, and dense: in the operand's own order if `dim` is outermost in that.
  void fold(View& operand, int64_t dim = 0);
  /// One dimension, in the memory order of `like`, which is dense. The operand has that geometry or a single element.
  void flatten(View& operand, const Geometry& like);

  void dispatch();

 private:
  struct Use {
    const View* view;
    Role role;
    int64_t step;  ///< In elements.
  };

  const Use& use_of(const View& operand) const;
  /// Gives the operand the geometry `whole`, in which an example has `strides` and lies `step` after the last.
  void lay_out(View& operand, Ref<const Geometry> whole, IntArrayRef strides, int64_t step);

  KeptCall& call_;
  const Examples& examples_;
  pool::Vector<Use> uses_;
  pool::Vector<std::pair<View, View>> copies_back_;  // To, and from.
};

/// Dispatches the call as one of a batch, or returns false having changed nothing. No operand is empty.
bool apply_batching_rule(KeptCall& call, BatchLayout& batch);

}  // namespace pullback::kernels
