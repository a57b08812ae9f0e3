#include "debug/elements.h"

#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/storage.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::debug {
namespace {

StridedView as_bits(const StridedView& view) {
  const ScalarType bits = view.dtype() == kDouble ? kLong : view.dtype() == kFloat ? kInt : kShort;
  return {view.data, Geometry::strided(view.sizes(), view.strides(), bits, view.device())};
}

int64_t poison_bits(ScalarType dtype) {
  return dtype == kDouble ? 0x7ffdeadbeef00000 : dtype == kFloat ? 0x7fdeadbe : dtype == kHalf ? 0x7ead : 0x7fde;
}

}  // namespace

std::vector<double> read_elements(const StridedView& view, IntArrayRef sizes) {
  StridedView copy{nullptr, Geometry::packed(sizes, kDouble, view.device())};
  std::vector<double> values(copy.numel());
  const size_t bytes = values.size() * sizeof(double);
  const Ref<Storage> staging = view.device().is_cpu() ? nullptr : Storage::allocate(bytes, view.device());
  copy.data = staging ? staging->data() : values.data();
  kernels::copy(copy, view);
  if (staging) copy_between_devices({values.data(), kCPU}, {copy.data, view.device()}, bytes, false);
  return values;
}

double read_element(const StridedView& view, IntArrayRef index) {
  int64_t offset = 0;
  for (int64_t dim = 0; dim < view.dim(); ++dim)
    if (view.size(dim) > 1) offset += view.stride(dim) * index[index.size() - view.dim() + dim];
  return read_elements(view.restrided({}, {}, offset), {}).front();
}

std::vector<int64_t> index_of(int64_t position, IntArrayRef sizes) {
  std::vector<int64_t> index(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) index[dim] = position % sizes[dim];
  return index;
}

void poison(const StridedView& view) { kernels::fill(as_bits(view), poison_bits(view.dtype())); }

bool is_poison(const StridedView& view, IntArrayRef index) {
  return read_element(as_bits(view), index) == static_cast<double>(poison_bits(view.dtype()));
}

}  // namespace pullback::debug
