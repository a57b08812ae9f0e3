#include "pullback/train/nn/dropout.h"

#include "nn/layer.h"
#include "pullback/ops/random.h"

/// Defines the function `name` and the module `Name` over the op `op`.
#define DEFINE_DROPOUT(Name, name, op)                                                                              \
  Tensor functional::name(const Tensor& input, const Name##FuncOptions& options) {                                  \
    PULLBACK_FORWARD(options.inplace() ? pullback::op##_(input, options.p(), options.training())                    \
                                       : pullback::op(input, options.p(), options.training()));                     \
  }                                                                                                                 \
  PULLBACK_DEFINE_LAYER(                                                                                            \
      Name,                                                                                                         \
      functional::name(                                                                                             \
          input,                                                                                                    \
          functional::Name##FuncOptions().p(options.p()).training(this->is_training()).inplace(options.inplace())), \
      .field("p", options.p()).field("inplace", options.inplace()))

namespace pullback::nn {

void DropoutOptions::validate() const { check_probability("Dropout's p", p_); }

DEFINE_DROPOUT(Dropout, dropout, dropout);
DEFINE_DROPOUT(Dropout2d, dropout2d, feature_dropout);
DEFINE_DROPOUT(Dropout3d, dropout3d, feature_dropout);
DEFINE_DROPOUT(AlphaDropout, alpha_dropout, alpha_dropout);
DEFINE_DROPOUT(FeatureAlphaDropout, feature_alpha_dropout, feature_alpha_dropout);

}  // namespace pullback::nn
