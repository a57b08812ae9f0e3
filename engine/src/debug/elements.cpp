#include "debug/elements.h"

#include <cmath>

#include "func/mapping.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/storage.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/reduce.h"

namespace pullback::debug {
namespace {

StridedView as_bits(const StridedView& view) {
  const ScalarType bits = view.dtype() == kDouble ? kLong : view.dtype() == kFloat ? kInt : kShort;
  return {view.data, Geometry::strided(view.sizes(), view.strides(), bits, view.device())};
}

int64_t poison_bits(ScalarType dtype) {
  return dtype == kDouble ? 0x7ffdeadbeef00000 : dtype == kFloat ? 0x7fdeadbe : dtype == kHalf ? 0x7ead : 0x7fde;
}

// The numbers that `write` leaves in a contiguous view on the device.
std::vector<double> fetched(IntArrayRef sizes, Device device, FunctionRef<void(const StridedView&)> write) {
  StridedView out{nullptr, Geometry::packed(sizes, kDouble, device)};
  std::vector<double> values(out.numel());
  const size_t bytes = values.size() * sizeof(double);
  const Ref<Storage> staging = device.is_cpu() ? nullptr : Storage::allocate(bytes, device);
  out.data = staging ? staging->data() : values.data();
  write(out);
  if (staging) copy_between_devices({values.data(), kCPU}, {out.data, device}, bytes, false);
  return values;
}

// Over every dimension but `kept`, or over all if that is negative.
std::vector<double> reduced(kernels::ReduceOp fold, const StridedView& view, int64_t kept) {
  const kernels::DimMask all = view.dim() == 0 ? 0 : ~kernels::DimMask{0} >> (64 - view.dim());
  const kernels::DimMask dims = kept < 0 ? all : all & ~(kernels::DimMask{1} << kept);
  return fetched(kept < 0 ? Dims() : Dims{view.size(kept)}, view.device(),
                 [&](const StridedView& out) { kernels::reduce(fold, out, view, dims, kernels::Finish{}); });
}

}  // namespace

kernels::Census census_of(const StridedView& view) {
  const StridedView all = func::all_examples(view);
  const kernels::Census census = kernels::take_census(all);
  const int64_t first = census.nans.count > 0 ? census.nans.first : census.infinities.first;
  if (all.storage == view.storage || first < 0) return census;
  func::focus_on(view, first);
  return kernels::take_census(func::focused_example(view));
}

std::vector<double> read_elements(const StridedView& view, IntArrayRef sizes) {
  if (isComplexType(view.dtype())) {
    std::vector<double> values = read_elements(part_of(view, kernels::ComplexPart::Real), sizes);
    const std::vector<double> others = read_elements(part_of(view, kernels::ComplexPart::Imaginary), sizes);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = std::isnan(values[i]) || std::isnan(others[i]) ? NAN : std::hypot(values[i], others[i]);
    return values;
  }
  return fetched(sizes, view.device(),
                 [&](const StridedView& out) { kernels::copy(out, func::focused_example(view)); });
}

double read_element(const StridedView& view, IntArrayRef index) {
  int64_t offset = 0;
  for (int64_t dim = 0; dim < view.dim(); ++dim)
    if (view.size(dim) > 1) offset += view.stride(dim) * index[index.size() - view.dim() + dim];
  return read_elements(view.restrided({}, {}, offset), {}).front();
}

double largest_magnitude(const StridedView& view) {
  const StridedView all = func::all_examples(kernels::pairs_of(view));
  return all && all.numel() > 0 ? reduced(kernels::ReduceOp::AbsMax, all, -1).front() : 0;
}

std::vector<double> peaks_along(const StridedView& view, int64_t dim) {
  const StridedView all = func::all_examples(view);
  return reduced(kernels::ReduceOp::Max, kernels::pairs_of(all), dim + all.dim() - view.dim());
}

std::vector<int64_t> index_of(int64_t position, IntArrayRef sizes) {
  std::vector<int64_t> index(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) index[dim] = position % sizes[dim];
  return index;
}

void poison(const StridedView& view) {
  kernels::fill(as_bits(kernels::pairs_of(view)), poison_bits(toRealValueType(view.dtype())));
}

bool is_poison(const StridedView& view, IntArrayRef index) {
  if (isComplexType(view.dtype()))
    return is_poison(part_of(view, kernels::ComplexPart::Real), index) ||
           is_poison(part_of(view, kernels::ComplexPart::Imaginary), index);
  return read_element(as_bits(func::focused_example(view)), index) == static_cast<double>(poison_bits(view.dtype()));
}

}  // namespace pullback::debug
