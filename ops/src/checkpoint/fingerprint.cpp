#include "checkpoint/fingerprint.h"

#include "pullback/allocator/accelerator.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/digest.h"

namespace pullback::autograd {
namespace {

constexpr int64_t kSampleSize = 1021;          // A prime, so that the sample does not keep to one column.
constexpr double kSampleTolerance = 1.0 / 32;  // A few roundings of bfloat16.

// The tensor's elements in the order of memory, with those that `expand` repeats taken once.
Tensor elements_of(const Tensor& tensor) {
  Dims sizes = tensor.sizes();
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    if (tensor.stride(dim) == 0) sizes[dim] = std::min<int64_t>(sizes[dim], 1);
  Tensor dense = tensor.detach().as_strided(sizes, tensor.strides());
  if (!dense.geometry().is_dense()) dense = dense.contiguous();
  return dense.as_strided({dense.numel()}, {1});
}

}  // namespace

Fingerprint::Fingerprint(const Tensor& tensor)
    : geometry_(raw(tensor).geometry), stream_(current_stream(tensor.device())) {
  const Tensor elements = elements_of(tensor.is_complex() ? as_pairs(tensor.detach()) : tensor);
  if (is_exact()) {
    summary_ = allocate(IntArrayRef(), kLong, tensor.device());
    kernels::digest(raw(summary_), raw(elements));
  } else {
    const Tensor sample = elements.slice(0, 0, elements.numel(), elements.numel() / kSampleSize | 1);
    summary_ = sample.to(kFloat).nan_to_num(0, 0, 0);
  }
}

bool Fingerprint::is_exact() const { return kernels::digest.runs_on(geometry_->device()); }

bool Fingerprint::matches(const Fingerprint& other) const {
  if (!geometry_->same_sizes(*other.geometry_) || geometry_->dtype() != other.geometry_->dtype() ||
      stream_ != other.stream_ || summary_.sizes() != other.summary_.sizes())
    return false;
  const StreamGuard guard(stream_);
  if (is_exact()) return summary_.item<int64_t>() == other.summary_.item<int64_t>();
  return !summary_.sub(other.summary_).abs().sum().gt(summary_.abs().sum().mul(kSampleTolerance)).item<bool>();
}

}  // namespace pullback::autograd
