#pragma once

#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"

namespace pullback::nn::detail {

/// Makes `Module::to` all or nothing on a device that fills up. It spans the outermost call, since that reaches the
/// children through their overrides.
class Conversion {
 public:
  /// Calls `convert_all`. If that throws, each tensor that was converted gets its earlier data and gradient back.
  static void run(FunctionRef<void()> convert_all);
  /// Within `run`.
  static void convert(const Tensor& tensor, Device device, ScalarType dtype, bool non_blocking);

 private:
  struct Earlier {
    Tensor tensor, data, grad;
    Device home;
  };

  bool make_room_on(Device device);
  void undo();

  std::vector<Earlier> earlier_;
};

}  // namespace pullback::nn::detail
