#include "pullback/ops/activations.h"

#include "ops/table/row.h"

namespace table {
namespace {

const Shapes kSmall{{2, 4}}, kLarge{{1000, 1000}};

#define ACTIVATION(name, ...) \
  Row(#name, kSmall, OF(torch::name(x[0] __VA_OPT__(, ) __VA_ARGS__))).within(-4, 4).sweep(kLarge)

const Rows rows{
    ACTIVATION(relu).convention("zero at zero"),
    Row("relu/in place", kSmall, OF(x[0].clone().relu_())),
    ACTIVATION(relu6).within(-2, 8).convention("zero at 0 and 6"),
    ACTIVATION(leaky_relu, 0.2).convention("the negative slope at zero"),
    Row("prelu", {{2, 3, 2}, {3}}, OF(torch::prelu(x[0], x[1])))
        .convention("the weight at zero")
        .sweep({{16, 64, 1024}, {64}})
        .autocast(Lower),
    Row("prelu/one slope", {{4}, {1}}, OF(torch::prelu(x[0], x[1]))).autocast(Lower),
    ACTIVATION(rrelu).convention("the negative slope at zero"),
    ACTIVATION(elu, 1.5, 0.7, 1.2).convention("the slope from below at zero"),
    ACTIVATION(selu).convention("the slope from below at zero"),
    ACTIVATION(celu, 0.7),
    ACTIVATION(gelu),
    Row("gelu/tanh", kSmall, OF(torch::gelu(x[0], "tanh"))).within(-4, 4).sweep(kLarge),
    ACTIVATION(silu),
    ACTIVATION(mish),
    ACTIVATION(softplus, 2, 5).autocast(Float32),
    ACTIVATION(log_sigmoid),
    Row("softsign", {{2, 4}}, OF(torch::softsign(x[0]))).within(-4, 4).sweep({{1000, 1000}}),
    ACTIVATION(softshrink, 1).convention("zero at plus and minus lambda"),
    ACTIVATION(hardshrink, 1).convention("zero at plus and minus lambda"),
    ACTIVATION(hardtanh, -2, 1).convention("zero at the bounds"),
    // libtorch rounds the slope of 1/6 to float32, whatever the dtype.
    ACTIVATION(hardsigmoid).like_libtorch(Likeness::ResultOnly).convention("zero at -3 and 3"),
    ACTIVATION(hardswish).convention("zero at -3 and one at 3"),
    ACTIVATION(threshold, 0.5, -1).convention("zero at the threshold"),
    ACTIVATION(glu),
};

}  // namespace
}  // namespace table
