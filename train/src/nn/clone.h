#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "pullback/train/nn/module.h"

namespace pullback::nn::detail {

/// Deep copies of modules. Cloneable makes a shallow copy, which is hollowed and then rebuilt by its `reset`.
///
/// Each submodule is cloned apart, so what two of them share is joined again afterwards, in their registries and in the
/// fields that they show. The other fields of a user's class are out of reach: the tensors in those are the ones to
/// keep.
class Cloner {
 public:
  static void rebuild(const Module& original, Module& copy, FunctionRef<void()> reset,
                      const std::optional<Device>& device);
  /// Makes `copy`, whose parts are clones, share tensors and submodules as `original` does.
  static void copy_ties(const Module& original, Module& copy, const std::optional<Device>& device);

  static bool is_resetting(const Module& module);
  /// For `register_parameter` and `register_buffer`. In a clone's `reset`, a tensor that is also a submodule's is
  /// exchanged for the one in that submodule's clone.
  static void substitute(const Module& module, const std::string& name, Tensor& tensor);

 private:
  using Pairs = std::vector<std::pair<const Module*, Module*>>;

  static void pair_modules(const Module& original, Module& copy,
                           std::map<const Module*, std::shared_ptr<Module>>& first_clones, Pairs& pairs);
};

}  // namespace pullback::nn::detail
