#include "pullback/train/nn/linear.h"

#include "nn/layer.h"

namespace pullback::nn {
namespace {

std::string braced(IntArrayRef sizes) {
  std::string text = describe(sizes);
  text.front() = '{';
  text.back() = '}';
  return text;
}

}  // namespace

PULLBACK_DEFINE_CONSTRUCTOR(Linear);

void LinearImpl::reset() {
  PULLBACK_OP("Linear");
  check_at_least("in_features", options.in_features(), 0);
  check_at_least("out_features", options.out_features(), 0);
  weight = add_parameter(*this, "weight", {options.out_features(), options.in_features()});
  bias = add_parameter(*this, "bias", options.out_features(), options.bias());
  reset_parameters();
}

void LinearImpl::reset_parameters() { PULLBACK_FORWARD(fill_by_fan({weight, bias}, weight.size(1))); }

PULLBACK_DEFINE_MODULE(Linear, linear(input, weight, bias),
                       .field("in_features", options.in_features())
                           .field("out_features", options.out_features())
                           .field("bias", options.bias()));

PULLBACK_DEFINE_CONSTRUCTOR(Bilinear);

void BilinearImpl::reset() {
  PULLBACK_OP("Bilinear");
  weight = add_parameter(*this, "weight", {options.out_features(), options.in1_features(), options.in2_features()});
  bias = add_parameter(*this, "bias", options.out_features(), options.bias());
  reset_parameters();
}

void BilinearImpl::reset_parameters() { PULLBACK_FORWARD(fill_by_fan({weight, bias}, weight.size(1))); }

Tensor BilinearImpl::forward(Tensor input1, Tensor input2) {
  PULLBACK_CALL(input1, input2);
  return call.finish(bilinear(input1, input2, weight, bias));
}

PULLBACK_DEFINE_PRINT(Bilinear, .field("in1_features", options.in1_features())
                                    .field("in2_features", options.in2_features())
                                    .field("out_features", options.out_features())
                                    .field("bias", options.bias()));

PULLBACK_DEFINE_LAYER(Identity, std::move(input));
PULLBACK_DEFINE_LAYER(Flatten, input.flatten(options.start_dim(), options.end_dim()),
                      .field("start_dim", options.start_dim()).field("end_dim", options.end_dim()));
PULLBACK_DEFINE_LAYER(Unflatten, input.unflatten(options.dim(), options.sizes()),
                      .field("dim", options.dim()).field("unflattened_size", braced(options.sizes())));

}  // namespace pullback::nn
