#pragma once

/// \file
/// Linear and bilinear layers, and the modules that only reshape.

#include <cstdint>
#include <utility>
#include <vector>

#include "pullback/ops/products.h"
#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

namespace functional {
using pullback::bilinear;
using pullback::linear;
}  // namespace functional

struct LinearOptions {
  LinearOptions(int64_t in_features, int64_t out_features) : in_features_(in_features), out_features_(out_features) {}
  TORCH_ARG(int64_t, in_features);
  TORCH_ARG(int64_t, out_features);
  TORCH_ARG(bool, bias) = true;
};

/// `input @ weight.T + bias`, along the last dimension.
class LinearImpl : public Cloneable<LinearImpl> {
 public:
  PULLBACK_CONSTRUCTORS(LinearImpl, LinearOptions);
  void reset_parameters();
  Tensor forward(Tensor input);
  void pretty_print(std::ostream& stream) const override;

  LinearOptions options;
  Tensor weight;  ///< [out_features, in_features]
  Tensor bias;
};
using Linear = ModuleHolder<LinearImpl>;

struct BilinearOptions {
  BilinearOptions(int64_t in1_features, int64_t in2_features, int64_t out_features)
      : in1_features_(in1_features), in2_features_(in2_features), out_features_(out_features) {}
  TORCH_ARG(int64_t, in1_features);
  TORCH_ARG(int64_t, in2_features);
  TORCH_ARG(int64_t, out_features);
  TORCH_ARG(bool, bias) = true;
};

/// `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`.
class BilinearImpl : public Cloneable<BilinearImpl> {
 public:
  PULLBACK_CONSTRUCTORS(BilinearImpl, BilinearOptions);
  void reset_parameters();
  Tensor forward(Tensor input1, Tensor input2);
  void pretty_print(std::ostream& stream) const override;

  BilinearOptions options;
  Tensor weight;  ///< [out_features, in1_features, in2_features]
  Tensor bias;
};
using Bilinear = ModuleHolder<BilinearImpl>;

struct FlattenOptions {
  TORCH_ARG(int64_t, start_dim) = 1;
  TORCH_ARG(int64_t, end_dim) = -1;
};

struct UnflattenOptions {
  UnflattenOptions(int64_t dim, std::vector<int64_t> sizes) : dim_(dim), sizes_(std::move(sizes)) {}
  TORCH_ARG(int64_t, dim);
  TORCH_ARG(std::vector<int64_t>, sizes);
};

PULLBACK_LAYER(Identity, detail::NoOptions);
PULLBACK_LAYER(Flatten, FlattenOptions);
PULLBACK_LAYER(Unflatten, UnflattenOptions);

}  // namespace pullback::nn
#pragma GCC visibility pop
