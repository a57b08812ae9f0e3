#include "pullback/ops/accessor.h"

#include "pullback/engine/internal/op.h"

namespace pullback {

void* detail::accessible_data(const Tensor& tensor, ScalarType dtype, size_t rank) {
  PULLBACK_OP("accessor", tensor);
  PULLBACK_CHECK(tensor.scalar_type() == dtype, TypeError,
                 "{} cannot be read as {}. Change the accessor's type, or convert the tensor with to.", tensor, dtype);
  PULLBACK_CHECK(tensor.sizes().size() == rank, ShapeError, "{} has {} dimensions, but the accessor has {}.", tensor,
                 tensor.dim(), rank);
  PULLBACK_CHECK(tensor.is_cpu(), DeviceError, "the host cannot read {}. Copy it with .cpu() first.", tensor);
  return tensor.data_ptr();
}

}  // namespace pullback
