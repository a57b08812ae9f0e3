#include "debug/borrowed.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "backward/thread_stack.h"
#include "debug/origin.h"
#include "debug/report.h"
#include "pullback/allocator/storage.h"

// Present whenever the program runs under AddressSanitizer, even if this library was built without it.
extern "C" [[gnu::weak]] void* __asan_region_is_poisoned(void* start, size_t bytes);

namespace pullback::debug {
namespace {

bool is_unmapped(uintptr_t start, size_t bytes) {
  const uintptr_t lead = start % static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return msync(reinterpret_cast<void*>(start - lead), bytes + lead, MS_ASYNC) != 0 && errno == ENOMEM;
}

// Stacks grow downwards, so what lies below this frame belonged to functions that have returned.
[[gnu::noinline]] bool is_in_dead_frame(uintptr_t start) {
  // Under an unlimited stack size, the reported range can take in the heap.
  constexpr uintptr_t kNear = 8 << 20;
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto [lowest, size] = own_stack();
  return frame - lowest < size && start >= lowest && start < frame && frame - start < kNear;
}

}  // namespace

void check_borrowed(const Tensor& tensor) {
  if (!tensor.is_cpu()) return;
  const Storage& storage = tensor.storage();
  if (!storage.is_borrowed() || storage.nbytes() == 0) return;
  const auto start = reinterpret_cast<uintptr_t>(storage.data());
  const char* fate = is_in_dead_frame(start)                ? "lie in the stack frame of a function that has returned"
                     : is_unmapped(start, storage.nbytes()) ? "are not all mapped"
                     : __asan_region_is_poisoned && __asan_region_is_poisoned(storage.data(), storage.nbytes())
                         ? "are freed or out of bounds, by AddressSanitizer's account"
                         : nullptr;
  if (!fate) return;
  const CallSite lender = lender_of(storage);
  fail<ValueError>(
      "an operand, {}, is over {} bytes that {}. They were borrowed by from_blob ({}), which does not own them. Keep "
      "the buffer alive and check its size, or take ownership with clone(), a deleter or from_vector.{}",
      tensor, storage.nbytes(), fate, lender, callers_of(lender));
}

}  // namespace pullback::debug
