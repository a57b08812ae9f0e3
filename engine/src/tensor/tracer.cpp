#include "pullback/engine/internal/tracer.h"

#include <atomic>

#include "pullback/allocator/storage.h"
#include "pullback/kernels/internal/dispatch.h"

namespace pullback {

PULLBACK_THREAD_LOCAL Tracer* innermost_tracer = nullptr;

void note_host_access(const Tensor& tensor, const char* how) {
  for (Annotation* next = tensor.storage().original().trace.get(); next;) {
    auto& note = static_cast<StorageNote&>(*next);
    note.note_host_access(how), next = note.next_.get();
  }
  if (kernels::KernelObserver::innermost) tell_tracers([&](Tracer& tracer) { tracer.note_host_access(tensor, how); });
}

uint64_t StorageNote::new_owner() {
  static std::atomic<uint64_t> owners{0};
  return ++owners;
}

StorageNote* StorageNote::find(Storage& storage, uint64_t owner) {
  auto* note = static_cast<StorageNote*>(storage.original().trace.get());
  while (note && note->owner_ != owner) note = static_cast<StorageNote*>(note->next_.get());
  return note;
}

void StorageNote::attach(Storage& storage, uint64_t owner) {
  owner_ = owner;
  Ref<Annotation>* last = &storage.original().trace;
  while (*last) last = &static_cast<StorageNote&>(**last).next_;
  *last = Ref<Annotation>(this);
}

}  // namespace pullback
