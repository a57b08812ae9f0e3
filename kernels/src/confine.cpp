#include "pullback/kernels/internal/confine.h"

#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/launch.h"

namespace pullback::kernels {

void confine_positions(const View& out, const View& index, int64_t size, bool wraps) {
  PULLBACK_RETURN_ON_CUDA(out, confine_positions, out, index, size, wraps);
  fail<DeviceError>("indices on {} are checked at once, not confined.", out.device());
}

void confine_labels(const View& out, const View& count, const View& labels, int64_t classes, int64_t ignored) {
  PULLBACK_RETURN_ON_CUDA(out, confine_labels, out, count, labels, classes, ignored);
  fail<DeviceError>("labels on {} are checked at once, not confined.", out.device());
}

}  // namespace pullback::kernels
