#pragma once

#include <string_view>

#include "pullback/engine/internal/op_notes.h"

namespace pullback::debug {

/// What is known of an op: its own notes, and what the form of its name says.
class OpFacts {
 public:
  OpFacts(const char* name);

  const OpNotes& notes() const { return *notes_; }
  bool has(OpNotes::Trait trait) const { return notes_->traits & trait; }

  bool is_in_place() const { return in_place_; }
  bool is_optimizer_step() const { return base_.ends_with("::step"); }
  /// It reads only the shape and type of its operand.
  bool ignores_values() const { return base_.ends_with("_like") || base_.starts_with("new_"); }
  /// It reads only the shape and type of every operand but the first.
  bool ignores_later_values() const { return base_ == "to" || base_.ends_with("_as"); }

 private:
  std::string_view base_;  // Without the mark of an in-place or `_out` form.
  bool in_place_;
  const OpNotes* notes_;
};

}  // namespace pullback::debug
