#pragma once

#include <memory>
#include <vector>

#include "pullback/engine/tensor.h"

namespace pullback::serialize::detail {

/// The values of some tensors, in a temporary file that has no name and that only this process can read.
class Spill {
 public:
  /// Null if the disk of `TMPDIR`, or else of /var/tmp, has no room to spare.
  static std::unique_ptr<Spill> of(const std::vector<Tensor>& tensors);
  Spill(const Spill&) = delete;
  ~Spill();

  /// Writes the values back. That counts as no write.
  void restore() const;

 private:
  explicit Spill(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
  std::vector<Tensor> pieces_;  // In the file's order.
};

}  // namespace pullback::serialize::detail
