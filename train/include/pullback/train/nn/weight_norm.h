#pragma once

/// \file
/// Weight and spectral normalisation. Each replaces a parameter by others, from which its field is computed at every
/// call of the module. So apply them before making the optimizer.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "pullback/train/nn/module.h"

#pragma GCC visibility push(default)
namespace pullback::nn {
namespace detail {
void add_weight_norm(ModuleRef module, const std::string& name, std::optional<int64_t> dim);
void add_spectral_norm(ModuleRef module, const std::string& name, int64_t iterations, double eps,
                       std::optional<int64_t> dim);
}  // namespace detail

namespace utils {

/// Replaces `name` by a direction `name_v` and the norms `name_g` of its slices along `dim`. With `std::nullopt` or -1,
/// there is one norm for the whole. Returns the module.
template <class AnyModuleRef>
[[gnu::always_inline]] inline AnyModuleRef weight_norm(AnyModuleRef&& module, const std::string& name = "weight",
                                                       std::optional<int64_t> dim = 0) {
  nn::detail::add_weight_norm(module, name, dim);
  return std::forward<AnyModuleRef>(module);
}

/// Replaces `name` by `name_orig` over its largest singular value, as a matrix whose rows are along `dim`: by default
/// the output's channels. The buffers `name_u` and `name_v` estimate the singular vectors, and each call in training
/// mode improves them. Returns the module.
template <class AnyModuleRef>
[[gnu::always_inline]] inline AnyModuleRef spectral_norm(AnyModuleRef&& module, const std::string& name = "weight",
                                                         int64_t n_power_iterations = 1, double eps = 1e-12,
                                                         std::optional<int64_t> dim = std::nullopt) {
  nn::detail::add_spectral_norm(module, name, n_power_iterations, eps, dim);
  return std::forward<AnyModuleRef>(module);
}

/// These make the normalised value a plain parameter again.
void remove_weight_norm(ModuleRef module, const std::string& name = "weight");
void remove_spectral_norm(ModuleRef module, const std::string& name = "weight");

}  // namespace utils
}  // namespace pullback::nn
#pragma GCC visibility pop
