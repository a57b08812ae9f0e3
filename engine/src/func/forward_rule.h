#pragma once

#include <span>

#include "pullback/engine/tensor.h"

namespace pullback::func {

/// A second base for a node that may know its tangents better than the transpose of its formula does.
class ForwardRule {
 public:
  /// From a tangent for each edge, where undefined means zero, to one for each result of the forward op. False if the
  /// formula is to be used after all.
  virtual bool push_forward(TensorList tangents, std::span<Tensor> results) = 0;

 protected:
  ~ForwardRule() = default;
};

}  // namespace pullback::func
