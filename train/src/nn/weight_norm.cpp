#include "pullback/train/nn/weight_norm.h"

#include "nn/computed_field.h"
#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/normalization.h"
#include "pullback/ops/random.h"
#include "pullback/ops/reductions.h"
#include "pullback/train/nn/conv.h"

namespace pullback::nn {
namespace {

// Random vectors would give a weight of any size to a module that is evaluated before it is trained.
constexpr int64_t kFirstPowerIterations = 15;

Tensor rows_along(const Tensor& weight, int64_t dim) { return weight.movedim(dim, 0).reshape({weight.size(dim), -1}); }

void iterate_power(const Tensor& matrix, const Tensor& u, const Tensor& v, int64_t iterations, double eps) {
  const NoGradGuard no_grad;
  const auto unit = [eps](const Tensor& vector) { return vector / vector.norm().clamp_min(eps); };
  for (int64_t i = 0; i < iterations; ++i) {
    v.copy_(unit(matrix.t().mv(u)));
    u.copy_(unit(matrix.mv(v)));
  }
}

}  // namespace

void detail::add_weight_norm(ModuleRef module, const std::string& name, std::optional<int64_t> given_dim) {
  PULLBACK_OP("weight_norm");
  const Tensor weight = ComputedField::parameter_of(*module, name);
  const int64_t dim = given_dim.value_or(-1);
  const AutocastGuard weights_keep_their_dtype(kBFloat16, /*enabled=*/false);
  const Tensor v = weight.detach().clone(), g = norm_except_dim(v, 2, dim);
  PULLBACK_CHECK(!g.eq(0).any().item<bool>(), ValueError,
                 "a slice of '{}' along dimension {} is all zeros, so it has no direction. Initialise it otherwise.",
                 name, dim);
  ComputedField::add(*module, "weight_norm", name,
                     {{name + "_g", g.requires_grad_(weight.requires_grad())},
                      {name + "_v", v.requires_grad_(weight.requires_grad())}},
                     [dim](TensorList sources, bool) { return _weight_norm(sources[1], sources[0], dim); });
}

void detail::add_spectral_norm(ModuleRef module, const std::string& name, int64_t iterations, double eps,
                               std::optional<int64_t> given_dim) {
  PULLBACK_OP("spectral_norm");
  check_at_least("n_power_iterations", iterations, 1);
  PULLBACK_CHECK(eps >= 0, ValueError, "eps must be zero or more, not {}.", eps);
  const Tensor weight = ComputedField::parameter_of(*module, name);
  const bool is_transposed = weight.dim() > 1 && (module->as<ConvTranspose1d>() || module->as<ConvTranspose2d>() ||
                                                  module->as<ConvTranspose3d>());
  const int64_t dim = given_dim.value_or(is_transposed ? 1 : 0);
  const AutocastGuard weights_keep_their_dtype(kBFloat16, /*enabled=*/false);
  const Tensor matrix = rows_along(weight.detach(), dim);
  PULLBACK_CHECK(matrix.any().item<bool>(), ValueError,
                 "'{}' is all zeros, so it has no singular value to divide by. Initialise it otherwise.", name);
  const Tensor u = randn(matrix.size(0), matrix.options()), v = matrix.new_empty(matrix.size(1));
  iterate_power(matrix, u, v, kFirstPowerIterations, eps);
  ComputedField::add(
      *module, "spectral_norm", name,
      {{name + "_orig", weight}, {name + "_u", u, /*is_buffer=*/true}, {name + "_v", v, /*is_buffer=*/true}},
      [=](TensorList sources, bool trains) {
        const Tensor rows = rows_along(sources[0], dim);
        if (trains) iterate_power(rows, sources[1], sources[2], iterations, eps);
        // Copies, since a GAN calls its critic twice before backward.
        return sources[0] / sources[1].clone().dot(rows.mv(sources[2].clone()));
      });
}

void utils::remove_weight_norm(ModuleRef module, const std::string& name) {
  PULLBACK_OP("remove_weight_norm");
  nn::detail::ComputedField::remove(*module, "weight_norm", name);
}

void utils::remove_spectral_norm(ModuleRef module, const std::string& name) {
  PULLBACK_OP("remove_spectral_norm");
  nn::detail::ComputedField::remove(*module, "spectral_norm", name);
}

}  // namespace pullback::nn
