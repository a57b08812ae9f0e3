#include "pullback/ops/convolution.h"

#include "ops/table/row.h"

namespace table {
namespace {

Tensor weight_gradient(const Tensors& x) {
  const Tensor weight = x[0].new_zeros({2, 2, 2});
  return std::get<1>(torch::convolution_backward(x[0], x[1], weight, {}, 2, 1, 1, false, 0, 1, {false, true, false}));
}

const Rows rows{
    Row("conv1d", {{2, 2, 6}, {3, 2, 2}, {3}}, OF(torch::conv1d(x[0], x[1], x[2], 2, 1, 2)))
        .sweep({{16, 64, 1024}, {64, 64, 3}, {64}})
        .autocast(Lower),
    Row("conv1d/long filter", {{1, 1, 140}, {2, 1, 139}}, OF(torch::conv1d(x[0], x[1])))
        .sweep({{1, 2, 100000}, {2, 2, 99990}})
        .autocast(Lower),
    Row("conv2d", {{1, 2, 3, 4}, {2, 2, 2, 3}, {2}}, OF(torch::conv2d(x[0], x[1], x[2], 1, 1)))
        .also({"convolution"})
        .sweep({{16, 64, 32, 32}, {64, 64, 3, 3}, {64}})
        .autocast(Lower),
    Row("conv2d/same", {{1, 3, 3}, {2, 1, 2, 3}}, OF(torch::conv2d(x[0], x[1], {}, 1, "same"))).autocast(Lower),
    Row("conv2d/strided", {{1, 2, 4, 3}, {2, 2, 3, 3}}, OF(torch::conv2d(x[0], x[1], {}, 2, 1)))
        .sweep({{16, 64, 32, 32}, {128, 64, 3, 3}})
        .autocast(Lower),
    Row("conv2d/pointwise", {{2, 3, 2, 2}, {2, 3, 1, 1}}, OF(torch::conv2d(x[0], x[1])))
        .sweep({{16, 64, 32, 32}, {64, 64, 1, 1}})
        .autocast(Lower),
    Row("conv2d/depthwise", {{1, 2, 3, 3}, {2, 1, 3, 3}}, OF(torch::conv2d(x[0], x[1], {}, 1, 1, 1, x[0].size(1))))
        .sweep({{16, 64, 32, 32}, {64, 1, 3, 3}})
        .autocast(Lower),
    Row("conv3d", {{1, 2, 2, 3, 2}, {4, 1, 2, 2, 1}}, OF(torch::conv3d(x[0], x[1], {}, 1, {1, 0, 0}, 1, 2)))
        .sweep({{2, 16, 32, 32, 32}, {16, 8, 3, 3, 3}})
        .autocast(Lower),
    Row("conv_transpose1d", {{2, 2, 3}, {2, 2, 3}, {2}}, OF(torch::conv_transpose1d(x[0], x[1], x[2], 2, 1, 1)))
        .sweep({{16, 64, 1024}, {64, 64, 3}, {64}})
        .autocast(Lower),
    Row("conv_transpose2d", {{1, 2, 2, 2}, {2, 1, 2, 3}, {1}}, OF(torch::conv_transpose2d(x[0], x[1], x[2], 2, 1)))
        .sweep({{16, 64, 16, 16}, {64, 64, 4, 4}, {64}})
        .autocast(Lower),
    Row("conv_transpose3d", {{1, 2, 1, 2, 2}, {2, 1, 2, 1, 2}}, OF(torch::conv_transpose3d(x[0], x[1], {}, 2, 0, 0, 2)))
        .sweep({{2, 16, 16, 16, 16}, {16, 8, 3, 3, 3}})
        .autocast(Lower),
    Row("convolution_backward", {{2, 2, 3}, {2, 2, 4}}, weight_gradient),
};

}  // namespace
}  // namespace table
