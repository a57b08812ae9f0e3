#pragma once

#include <vector>

#include "pullback/engine/tensor.h"
#include "pullback/kernels/internal/optimizers.h"

namespace pullback::optim {

/// Whether the step changes neither an element whose gradient is zero nor its state.
bool ignores_zeros(const kernels::ParameterUpdate& update);

/// Steps that cost only the rows that have a gradient. The dense kernel takes them, on copies of those rows.
class RowSteps {
 public:
  /// Gives `update` its gradient, and turns its other operands into copies of the rows that are listed in that or, if
  /// it is dense, not zero.
  void confine(kernels::ParameterUpdate& update, const Tensor& gradient);
  /// For after the kernel. It takes no memory of a device's.
  void write_back() const;

 private:
  struct Copy {
    kernels::View table;
    kernels::View origins, index;  ///< As `gather` and `scatter` take them.
    Tensor rows;
    bool adds;  ///< The rows are changes, and may be repeated.
  };

  std::vector<Copy> copies_;
  std::vector<Tensor> gradients_;
};

}  // namespace pullback::optim
