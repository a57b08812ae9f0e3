#include "pullback/allocator/gpu.h"

#include "cuda_backend.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"

namespace pullback {

bool cuda::is_available() { return cuda_backend() != nullptr; }
size_t cuda::device_count() { return pullback::device_count(kCUDA); }
void cuda::synchronize(int64_t device_index) { PULLBACK_FORWARD(pullback::synchronize(Device(kCUDA, device_index))); }
void mps::synchronize() { PULLBACK_FORWARD(pullback::synchronize(kMPS)); }

void Context::setFloat32MatmulPrecision(std::string_view precision) {
  PULLBACK_CHECK(precision == "highest" || precision == "high" || precision == "medium", ValueError,
                 R"(setFloat32MatmulPrecision takes "highest", "high" or "medium", not "{}".)", precision);
  tf32_cublas_ = precision != "highest";
}

Context& globalContext() {
  static constinit Context context;
  return context;
}

}  // namespace pullback
