#pragma once

#include "pullback/allocator/stream.h"
#include "pullback/engine/tensor.h"

namespace pullback::autograd {

/// A few bytes by which to tell whether a tensor that was computed again came out the same. Taking one waits for
/// nothing.
class Fingerprint {
 public:
  explicit Fingerprint(const Tensor& tensor);

  /// Whether one changed bit is noticed. A GPU's kernels need not repeat their bits, so there a sample of the elements
  /// is compared, to within rounding.
  bool is_exact() const;
  const Geometry& geometry() const { return *geometry_; }
  bool matches(const Fingerprint& other) const;

 private:
  Ref<const Geometry> geometry_;
  Stream stream_;
  Tensor summary_;
};

}  // namespace pullback::autograd
