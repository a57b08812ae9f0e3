#include "pullback/ops/pooling.h"

#include "ops/table/row.h"
#include "pullback/ops/factories.h"

namespace {

using namespace table;

constexpr const char* kFirstWins = "The first of equal elements in a window gets the whole gradient.";

Tensor unpooled2d(const Tensor& x) {
  const auto [values, indices] = torch::max_pool2d_with_indices(x, 2);
  return torch::max_unpool2d(values, indices, {x.size(-2), x.size(-1)});
}

Tensor unpooled3d(const Tensor& x) {
  const auto [values, indices] = torch::max_pool3d_with_indices(x, 2);
  return torch::max_unpool3d(values, indices, {x.size(-3), x.size(-2), x.size(-1)}, {2, 2, 2}, {0, 0, 0});
}

// Random samples that every dtype holds.
Tensor shifts(const Tensor& x) {
  return torch::full({x.size(0), x.size(1), x.dim() - 2}, 0.375, x.options().requires_grad(false));
}

const Rows rows{
    Row("fractional_max_pool2d", {{1, 2, 7, 6}},
        OF(std::get<0>(torch::fractional_max_pool2d(x[0], {2, 2}, {4, 3}, shifts(x[0])))))
        .convention(kFirstWins)
        .autocast(Float32),
    Row("fractional_max_pool3d", {{1, 1, 4, 5, 6}},
        OF(std::get<0>(torch::fractional_max_pool3d(x[0], {2, 2, 2}, {2, 3, 3}, shifts(x[0])))))
        .convention(kFirstWins)
        .autocast(Float32),
    Row("max_pool1d", {{2, 2, 9}}, OF(torch::max_pool1d(x[0], 3, 2, 1, 1, true)))
        .convention(kFirstWins)
        .sweep({{16, 64, 1024}}),
    Row("max_pool2d", {{2, 2, 4, 19}}, OF(torch::max_pool2d(x[0], 2))).convention(kFirstWins).sweep({{32, 32, 32, 32}}),
    Row("max_pool2d/overlapping", {{1, 3, 5, 6}}, OF(torch::max_pool2d(x[0], 3, 2, 1))).sweep({{8, 32, 64, 64}}),
    Row("max_pool2d/dilated", {{2, 6, 9}}, OF(torch::max_pool2d(x[0], {2, 3}, {1, 3}, {1, 1}, {3, 2}, true))),
    Row("max_pool3d", {{1, 2, 3, 4, 5}}, OF(torch::max_pool3d(x[0], 2, 1, {1, 0, 1})))
        .convention(kFirstWins)
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("max_pool1d_with_indices", {{2, 7}}, OF(std::get<0>(torch::max_pool1d_with_indices(x[0], 2))))
        .convention(kFirstWins)
        .sweep({{16, 64, 1024}}),
    Row("max_pool2d_with_indices", {{1, 2, 5, 4}}, OF(std::get<0>(torch::max_pool2d_with_indices(x[0], 3, 1, 1))))
        .convention(kFirstWins)
        .sweep({{32, 32, 32, 32}}),
    Row("max_pool3d_with_indices", {{1, 2, 2, 4, 3}}, OF(std::get<0>(torch::max_pool3d_with_indices(x[0], 2))))
        .convention(kFirstWins)
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("avg_pool1d", {{2, 3, 10}}, OF(torch::avg_pool1d(x[0], 3, 2, 1))).sweep({{16, 64, 1024}}),
    Row("avg_pool2d", {{2, 2, 4, 19}}, OF(torch::avg_pool2d(x[0], 2))).sweep({{32, 32, 32, 32}}),
    Row("avg_pool2d/overlapping", {{1, 3, 6, 7}}, OF(torch::avg_pool2d(x[0], 3, 2, 1, true, false)))
        .sweep({{8, 32, 64, 64}}),
    Row("avg_pool3d", {{1, 2, 3, 4, 5}}, OF(torch::avg_pool3d(x[0], 2, 1, 1, false, true, 3)))
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("adaptive_avg_pool1d", {{2, 3, 11}}, OF(torch::adaptive_avg_pool1d(x[0], 4))).sweep({{16, 64, 1024}}),
    Row("adaptive_avg_pool2d", {{1, 2, 7, 3}}, OF(torch::adaptive_avg_pool2d(x[0], {3, 5}))).sweep({{32, 32, 32, 32}}),
    Row("adaptive_avg_pool2d/global", {{2, 3, 3, 4}}, OF(torch::adaptive_avg_pool2d(x[0], {1, 1})))
        .sweep({{64, 256, 8, 8}}),
    Row("adaptive_avg_pool3d", {{1, 2, 3, 4, 5}}, OF(torch::adaptive_avg_pool3d(x[0], {2, 2, 3})))
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("adaptive_max_pool1d", {{2, 3, 8}}, OF(std::get<0>(torch::adaptive_max_pool1d(x[0], 4))))
        .convention(kFirstWins)
        .sweep({{16, 64, 1024}}),
    Row("adaptive_max_pool2d", {{1, 2, 7, 3}}, OF(std::get<0>(torch::adaptive_max_pool2d(x[0], {3, 5}))))
        .convention(kFirstWins)
        .sweep({{32, 32, 32, 32}}),
    Row("adaptive_max_pool3d", {{1, 2, 3, 4, 5}}, OF(std::get<0>(torch::adaptive_max_pool3d(x[0], {2, 2, 3}))))
        .convention(kFirstWins)
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("max_unpool2d", {{1, 2, 4, 5}}, OF(unpooled2d(x[0]))).sweep({{32, 32, 32, 32}}).autocast(Float32),
    Row("max_unpool3d", {{1, 2, 2, 4, 3}}, OF(unpooled3d(x[0]))).sweep({{2, 16, 32, 32, 32}}).autocast(Float32),
};

}  // namespace
