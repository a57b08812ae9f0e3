#include "pullback/allocator/gpu.h"

#include "cuda_backend.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/core/internal/entry.h"

namespace pullback {

bool cuda::is_available() { return cuda_backend() != nullptr; }
size_t cuda::device_count() { return pullback::device_count(kCUDA); }
void cuda::synchronize(int64_t device_index) { PULLBACK_FORWARD(pullback::synchronize(Device(kCUDA, device_index))); }
void mps::synchronize() { PULLBACK_FORWARD(pullback::synchronize(kMPS)); }

Context& globalContext() {
  static constinit Context context;
  return context;
}

}  // namespace pullback
