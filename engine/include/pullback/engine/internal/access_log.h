#pragma once

#include <memory>
#include <string>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"

namespace pullback {

/// What some forward code did to the tensors that it did not make itself: the version of each that it read, and the
/// earlier values of each that it wrote. With that, the code can run a second time and leave no trace.
class AccessLog {
 public:
  AccessLog();
  AccessLog(const AccessLog&) = delete;
  ~AccessLog();

  /// Runs `code`, and notes what its ops on this thread do.
  void record(FunctionRef<void()> code);
  /// Runs `code` with what the recorded code wrote as that found it, and then undoes all of its writes, also if it
  /// throws.
  void rerun(FunctionRef<void()> code) const;

  /// Whether the recorded code wrote into the tensor's memory.
  bool wrote(const Tensor& tensor) const;
  /// Names a tensor that was read and has since been overwritten by other code. Empty if there is none.
  std::string describe_change() const;

  /// Whether some log may rewind tensors, which no other thread may then be reading.
  static bool any_may_rewind();

  // For the engine, while `watch::active()`.
  static void note_made(const Tensor& tensor);
  static void note_read(const Tensor& tensor);
  static void note_write(const Tensor& tensor);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback
