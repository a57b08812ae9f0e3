#pragma once

#include <functional>
#include <string>

#include "pullback/engine/internal/tracer.h"

#pragma GCC visibility push(default)
/// How the layers above let a capture follow the state that they own.
namespace pullback::capturing {

/// Whether this thread's kernel calls go straight onto a tape.
bool is_recording();

/// Makes what this thread does while it lives one step of the tape, for which each replay calls `again` with the
/// `tensors` of that replay. It may change them and their gradients in place. `owner` may be null, and `settings` are
/// the other arguments of `again`, which audits compare. Only while `is_recording()`.
class RepeatedStep {
 public:
  RepeatedStep(const void* owner, TensorList tensors, std::string settings, std::function<void(TensorList)> again);
  RepeatedStep(const RepeatedStep&) = delete;
  ~RepeatedStep();

 private:
  Tracer* recorder_;
};

/// A tape holds only while a flag that it read has the same value, and its replays set those that it wrote.
void note_flag_read(const void* owner, const bool& flag);
void note_flag_written(const void* owner, bool& flag);

/// Likewise while a field refers to the same tensor.
void note_field_read(const void* owner, const Tensor& field);
/// Likewise until `note_end_of` an owner of which it used other state.
void note_owner(const void* owner);

/// For the destructor of an owner, and for a change to what it holds.
void note_end_of(const void* owner) noexcept;

/// For a rare change that could alter what any function does.
void forget_tapes() noexcept;

}  // namespace pullback::capturing
#pragma GCC visibility pop
