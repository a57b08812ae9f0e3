#include "pullback/train/nn/init.h"

#include <algorithm>
#include <cmath>

#include "nn/layer.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/random.h"

/// The first line of a function that fills `tensor`.
#define INITIALISER(name, tensor) \
  PULLBACK_OP(name, tensor);      \
  const NoGradGuard no_grad

namespace pullback::nn {

Tensor add_parameter(Module& module, std::string name, IntArrayRef sizes, bool wanted) {
  return module.register_parameter(std::move(name), wanted ? empty(sizes) : Tensor(), wanted);
}

void fill_by_fan(TensorList tensors, int64_t fan) {
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  for (const Tensor& tensor : tensors)
    if (tensor.defined()) init::uniform_(tensor, -bound, bound);
}

namespace init {
namespace {

using enumtype::Id;

/// Zero for the fan of an empty tensor.
double deviation_for(double gain, double fan) { return fan > 0 ? gain / std::sqrt(fan) : 0; }

double xavier_deviation(const Tensor& tensor, double gain) {
  const auto [fan_in, fan_out] = _calculate_fan_in_and_fan_out(tensor);
  return deviation_for(gain, 0.5 * static_cast<double>(fan_in + fan_out));
}

double kaiming_deviation(const Tensor& tensor, double slope, FanModeType mode, NonlinearityType nonlinearity) {
  const auto [fan_in, fan_out] = _calculate_fan_in_and_fan_out(tensor);
  return deviation_for(calculate_gain(nonlinearity, slope), static_cast<double>(mode == kFanIn ? fan_in : fan_out));
}

Tensor uniform_with_deviation(const Tensor& tensor, double deviation) {
  return tensor.uniform_(-std::sqrt(3.0) * deviation, std::sqrt(3.0) * deviation);
}

void check_matrix(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.dim() == 2, ShapeError, "the tensor must be a matrix, but is {}.", tensor);
}

}  // namespace

double calculate_gain(NonlinearityType nonlinearity, double slope) {
  switch (nonlinearity.id()) {
    case Id::kTanh:
      return 5.0 / 3;
    case Id::kReLU:
      return std::sqrt(2.0);
    case Id::kLeakyReLU:
      return std::sqrt(2 / (1 + slope * slope));
    default:
      return 1;
  }
}

std::tuple<int64_t, int64_t> _calculate_fan_in_and_fan_out(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.dim() >= 2, ShapeError,
                 "only a weight of two or more dimensions has a fan-in and a fan-out, but this is {}. Fill biases with "
                 "zeros_ or uniform_.",
                 tensor);
  const int64_t window = checked_numel(tensor.sizes().slice(2));
  return {tensor.size(1) * window, tensor.size(0) * window};
}

Tensor constant_(const Tensor& tensor, const Scalar& value) {
  INITIALISER("constant_", tensor);
  return tensor.fill_(value);
}

Tensor zeros_(const Tensor& tensor) {
  INITIALISER("zeros_", tensor);
  return tensor.zero_();
}

Tensor ones_(const Tensor& tensor) {
  INITIALISER("ones_", tensor);
  return tensor.fill_(1);
}

Tensor eye_(const Tensor& matrix) {
  INITIALISER("eye_", matrix);
  check_matrix(matrix);
  matrix.zero_().diagonal().fill_(1);
  return matrix;
}

Tensor dirac_(const Tensor& tensor) {
  INITIALISER("dirac_", tensor);
  PULLBACK_CHECK(tensor.dim() >= 3 && tensor.dim() <= 5, ShapeError,
                 "the tensor must be a convolution's weight, of 3 to 5 dimensions, but is {}.", tensor);
  if (tensor.numel() == 0) return tensor;
  Tensor centre = tensor.zero_();
  while (centre.dim() > 2) centre = centre.select(-1, centre.size(-1) / 2);
  centre.diagonal().fill_(1);
  return tensor;
}

Tensor uniform_(const Tensor& tensor, double low, double high) {
  INITIALISER("uniform_", tensor);
  return tensor.uniform_(low, high);
}

Tensor normal_(const Tensor& tensor, double mean, double deviation) {
  INITIALISER("normal_", tensor);
  return tensor.normal_(mean, deviation);
}

Tensor xavier_uniform_(const Tensor& tensor, double gain) {
  INITIALISER("xavier_uniform_", tensor);
  return uniform_with_deviation(tensor, xavier_deviation(tensor, gain));
}

Tensor xavier_normal_(const Tensor& tensor, double gain) {
  INITIALISER("xavier_normal_", tensor);
  return tensor.normal_(0, xavier_deviation(tensor, gain));
}

Tensor kaiming_uniform_(const Tensor& tensor, double slope, FanModeType mode, NonlinearityType nonlinearity) {
  INITIALISER("kaiming_uniform_", tensor);
  return uniform_with_deviation(tensor, kaiming_deviation(tensor, slope, mode, nonlinearity));
}

Tensor kaiming_normal_(const Tensor& tensor, double slope, FanModeType mode, NonlinearityType nonlinearity) {
  INITIALISER("kaiming_normal_", tensor);
  return tensor.normal_(0, kaiming_deviation(tensor, slope, mode, nonlinearity));
}

Tensor orthogonal_(const Tensor& tensor, double gain) {
  INITIALISER("orthogonal_", tensor);
  PULLBACK_CHECK(tensor.dim() >= 2, ShapeError, "the tensor needs two or more dimensions, but is {}.", tensor);
  PULLBACK_CHECK(tensor.is_floating_point(), TypeError, "the tensor must be floating, but is {}.", tensor);
  if (tensor.numel() == 0) return tensor;
  const int64_t rows = tensor.size(0), columns = tensor.numel() / rows;
  const auto [q, r] = linalg_qr(randn({std::max(rows, columns), std::min(rows, columns)}, kDouble));
  // With R's diagonal made positive, Q is uniform over the orthonormal frames.
  const Tensor frame = q.mul(r.diagonal().sign().mul(gain));
  return tensor.copy_((rows < columns ? frame.t() : frame).reshape(tensor.sizes()));
}

Tensor sparse_(const Tensor& matrix, double sparsity, double deviation) {
  INITIALISER("sparse_", matrix);
  check_matrix(matrix);
  check_probability("sparsity", sparsity);
  const auto zeros = static_cast<int64_t>(std::ceil(sparsity * static_cast<double>(matrix.size(0))));
  matrix.normal_(0, deviation);
  const Tensor shuffled_rows = rand(matrix.sizes(), matrix.options().dtype(kDouble)).argsort(0, false);
  return matrix.scatter_(0, shuffled_rows.narrow(0, 0, zeros), 0);
}

}  // namespace init
}  // namespace pullback::nn
