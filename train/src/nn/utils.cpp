#include "pullback/train/nn/utils.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "gradient_lists.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/sparse.h"
#include "pullback/ops/shapes.h"

namespace pullback::nn::utils {
namespace {

std::vector<Tensor> gradients_of(TensorList parameters) {
  std::vector<Tensor> gradients;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters)
    if (parameter.grad().defined() && parameter.numel() > 0 && seen.insert(parameter.unsafeGetTensorImpl()).second)
      gradients.push_back(parameter.grad());
  return gradients;
}

/// Each trained leaf once. Other tensors stay, since in a list of gradients one tensor may serve two parameters.
std::vector<Tensor> without_repeats(TensorList parameters) {
  std::vector<Tensor> kept;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters)
    if (!parameter.requires_grad() || !parameter.is_leaf() || seen.insert(parameter.unsafeGetTensorImpl()).second)
      kept.push_back(parameter);
  return kept;
}

double joint_norm(const std::vector<double>& norms, double p) {
  if (norms.empty()) return 0;
  for (const double norm : norms)
    if (std::isnan(norm)) return norm;
  if (p == 0)
    return static_cast<double>(std::count_if(norms.begin(), norms.end(), [](double norm) { return norm != 0; }));
  const double scale =
      p > 0 ? *std::max_element(norms.begin(), norms.end()) : *std::min_element(norms.begin(), norms.end());
  if (std::isinf(p) || std::isinf(scale) || scale == 0) return scale;
  double sum = 0;
  for (const double norm : norms) sum += std::pow(norm / scale, p);
  return scale * std::pow(sum, 1 / p);
}

}  // namespace

double detail::as_read(double norm) noexcept {
  PULLBACK_OP("clip_grad_norm_");
  note_effect("reads the norm on the host, or was compiled without optimisation, which hides that it does not");
  return norm;
}

double detail::clip_grad_norm(TensorList parameters, double max_norm, double norm_type, bool error_if_nonfinite) {
  PULLBACK_OP("clip_grad_norm_", on_any_device(parameters));
  PULLBACK_CHECK(max_norm >= 0, ValueError, "max_norm must not be negative, but is {}.", max_norm);
  std::optional<capturing::RepeatedStep> repeated;
  if (capturing::is_recording())
    repeated.emplace(nullptr, parameters, message("{} {} {}", max_norm, norm_type, error_if_nonfinite),
                     [=](TensorList again) { clip_grad_norm(again, max_norm, norm_type, error_if_nonfinite); });
  const NoGradGuard no_grad;
  const std::vector<Tensor> gradients = gradients_of(parameters);
  const double total = joint_norm(norm_of_each(gradients, norm_type), norm_type);
  PULLBACK_CHECK(!error_if_nonfinite || std::isfinite(total), AutogradError,
                 "the gradients' norm is {}, so they cannot be clipped. gradient_report shows which are at fault.",
                 total);
  const double factor = max_norm / (total + 1e-6);
  if (factor < 1 || std::isnan(total)) scale_each(gradients, factor);
  return total;
}

void clip_grad_value_(TensorList parameters, double clip_value) {
  PULLBACK_OP("clip_grad_value_", on_any_device(parameters));
  PULLBACK_CHECK(clip_value >= 0, ValueError, "clip_value must not be negative, but is {}.", clip_value);
  const NoGradGuard no_grad;
  for (const Tensor& gradient : gradients_of(parameters)) {
    if (gradient.is_sparse()) sparse::set_rows(gradient, sparse::rows_of(gradient.coalesce()));
    sparse::stored_values(gradient).clamp_(-clip_value, clip_value);
  }
}

Tensor parameters_to_vector(TensorList parameters) {
  PULLBACK_OP("parameters_to_vector", parameters);
  std::vector<Tensor> pieces;
  for (const Tensor& parameter : without_repeats(parameters)) pieces.push_back(parameter.flatten());
  return cat(pieces);
}

void vector_to_parameters(const Tensor& vector, TensorList parameters) {
  PULLBACK_OP("vector_to_parameters", on_any_device(vector), on_any_device(parameters));
  const std::vector<Tensor> targets = without_repeats(parameters);
  int64_t total = 0;
  for (const Tensor& parameter : targets) total += parameter.numel();
  PULLBACK_CHECK(vector.dim() == 1 && vector.numel() == total, ShapeError,
                 "the parameters have {} elements, but the vector is {}.", total, vector);
  const NoGradGuard no_grad;
  int64_t start = 0;
  for (const Tensor& parameter : targets) {
    parameter.copy_(vector.narrow(0, start, parameter.numel()).reshape(parameter.sizes()));
    start += parameter.numel();
  }
}

}  // namespace pullback::nn::utils
