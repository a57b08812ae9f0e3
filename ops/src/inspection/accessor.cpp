#include "pullback/ops/accessor.h"

#include <algorithm>

#include "pullback/engine/internal/op.h"

namespace pullback {
namespace {

void check_accessor_fits(const Tensor& tensor, ScalarType dtype, size_t rank) {
  PULLBACK_CHECK(tensor.scalar_type() == dtype, TypeError,
                 "{} cannot be read as {}. Change the accessor's type, or convert the tensor with to.", tensor, dtype);
  PULLBACK_CHECK(tensor.sizes().size() == rank, ShapeError, "{} has {} dimensions, but the accessor has {}.", tensor,
                 tensor.dim(), rank);
}

}  // namespace

void* detail::accessible_data(const Tensor& tensor, ScalarType dtype, size_t rank) {
  PULLBACK_OP("accessor", tensor);
  check_accessor_fits(tensor, dtype, rank);
  PULLBACK_CHECK(tensor.is_cpu(), DeviceError, "the host cannot read {}. Copy it with .cpu() first.", tensor);
  return tensor.data_ptr();
}

void* detail::packable_data(const Tensor& tensor, ScalarType dtype, size_t rank, size_t index_bytes) {
  PULLBACK_OP("accessor", tensor);
  check_accessor_fits(tensor, dtype, rank);
  const int64_t reach = std::max(tensor.numel(), tensor.geometry().span());
  PULLBACK_CHECK(index_bytes >= sizeof reach || reach >> (8 * index_bytes - 1) == 0, ValueError,
                 "{} reaches over {} elements, too many for an index of {} bits. Use packed_accessor64.", tensor, reach,
                 8 * index_bytes);
  return tensor.data_ptr();
}

}  // namespace pullback
