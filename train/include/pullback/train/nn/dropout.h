#pragma once

/// \file
/// Dropout of elements and of channels, as modules and as functions.

#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

struct DropoutOptions {
  DropoutOptions(double p = 0.5) : p_(p) {}
  /// Throws unless `p` is a probability.
  void validate() const;
  TORCH_ARG(double, p);
  TORCH_ARG(bool, inplace) = false;
};
using Dropout2dOptions = DropoutOptions;
using Dropout3dOptions = DropoutOptions;
using AlphaDropoutOptions = DropoutOptions;
using FeatureAlphaDropoutOptions = DropoutOptions;

namespace functional {

template <bool kTrainsByDefault>
struct AnyDropoutFuncOptions {
  TORCH_ARG(double, p) = 0.5;
  TORCH_ARG(bool, training) = kTrainsByDefault;
  TORCH_ARG(bool, inplace) = false;
};
using DropoutFuncOptions = AnyDropoutFuncOptions<true>;
using Dropout2dFuncOptions = DropoutFuncOptions;
using Dropout3dFuncOptions = DropoutFuncOptions;
using AlphaDropoutFuncOptions = AnyDropoutFuncOptions<false>;
using FeatureAlphaDropoutFuncOptions = AlphaDropoutFuncOptions;

/// `dropout` and `alpha_dropout` drop single elements, and the others whole channels (dimension 1).
Tensor dropout(const Tensor& input, const DropoutFuncOptions& options = {});
Tensor dropout2d(const Tensor& input, const Dropout2dFuncOptions& options = {});
Tensor dropout3d(const Tensor& input, const Dropout3dFuncOptions& options = {});
Tensor alpha_dropout(const Tensor& input, const AlphaDropoutFuncOptions& options = {});
Tensor feature_alpha_dropout(const Tensor& input, const FeatureAlphaDropoutFuncOptions& options = {});

}  // namespace functional

PULLBACK_LAYER(Dropout, DropoutOptions);
PULLBACK_LAYER(Dropout2d, Dropout2dOptions);
PULLBACK_LAYER(Dropout3d, Dropout3dOptions);
PULLBACK_LAYER(AlphaDropout, AlphaDropoutOptions);
PULLBACK_LAYER(FeatureAlphaDropout, FeatureAlphaDropoutOptions);

}  // namespace pullback::nn
#pragma GCC visibility pop
