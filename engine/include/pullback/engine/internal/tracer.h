#pragma once

#include <functional>
#include <optional>

#include "pullback/core/annotation.h"
#include "pullback/engine/internal/op.h"

#pragma GCC visibility push(default)
namespace pullback {

/// What the engine tells a capture or a transform that is running on this thread. The kernel calls themselves go to a
/// `KernelObserver`. While there is either, backward and `parallel_for` stay on the thread.
class Tracer {
 public:
  Tracer() : outer(std::exchange(innermost_tracer, this)) {}
  Tracer(const Tracer&) = delete;
  virtual ~Tracer() { innermost_tracer = outer; }

  /// A new handle. If `is_fresh` its storage is new too, and uninitialised.
  virtual void note_tensor(const Tensor& /*tensor*/, bool /*is_fresh*/) {}
  /// `resize_` is about to move what `old` holds into a larger storage.
  virtual void note_successor(Storage& /*old*/, Storage& /*successor*/) {}
  /// The start of an op, which may be inside another.
  virtual void note_op(ArrayRef<Operands> /*operands*/, bool /*is_outermost*/) {}
  /// A node that has just been recorded, and one that backward is about to run.
  virtual void note_node(autograd::Node& /*node*/) {}
  virtual void note_backward_step(autograd::Node& /*node*/) {}
  /// The tensor's `grad()` is about to be read or changed, or else only dropped.
  virtual void note_grad(const Tensor& /*tensor*/, bool /*only_drops*/) {}
  /// The host is about to reach a tensor's memory by itself. `how` completes "it", as in "reads a value on the host".
  virtual void note_host_access(const Tensor& /*tensor*/, const char* /*how*/) {}
  /// Something with an effect that is no kernel call. `what` completes "it".
  virtual void note_effect(const char* /*what*/) {}

  Tracer* const outer;
};

/// Calls `tell(tracer)` for each of the thread's, from the innermost.
template <class Tell>
void tell_tracers(Tell tell) {
  if (innermost_tracer) [[unlikely]]
    for (Tracer* tracer = innermost_tracer; tracer; tracer = tracer->outer) tell(*tracer);
}

inline void note_effect(const char* what) {
  tell_tracers([=](Tracer& tracer) { tracer.note_effect(what); });
}

/// Not inside a kernel, which has declared its operands.
void note_host_access(const Tensor& tensor, const char* how);

/// What a tracer keeps in `Storage::trace`, which dies with the storage. Each holds those of the tracers further
/// out, so only the outermost may keep its own.
struct StorageNote : Annotation {
  /// A number that no other owner has had.
  static uint64_t new_owner();
  /// Null if the storage has none of that owner's. An alias has those of its original.
  static StorageNote* find(Storage& storage, uint64_t owner);

  void attach(Storage& storage, uint64_t owner);
  /// As for a tracer, but on any thread and even after the tracer has gone.
  virtual void note_host_access(const char* /*how*/) {}

 private:
  friend void note_host_access(const Tensor& tensor, const char* how);

  uint64_t owner_ = 0;
  Ref<Annotation> next_;
};

}  // namespace pullback
#pragma GCC visibility pop
