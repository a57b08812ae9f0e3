#include "pullback/ops/normalization.h"

#include <optional>

#include "ops/table/row.h"
#include "pullback/ops/attention.h"

namespace table {
namespace {

Tensor channels_last(const Tensor& x) { return x.contiguous(torch::MemoryFormat::ChannelsLast); }

Tensor trained(const Tensor& input, const Tensors& x) {
  return torch::batch_norm(input, x[1], x[2], {}, {}, true, 0.1, 1e-5, false);
}

/// 1, 1.25, 1.5 and so on, one for each element of `like`.
Tensor ramp(const Tensor& like) { return like.new_ones(like.numel()).cumsum(0).add(3).div(4); }

Tensor lower_band(const Tensor& like, int64_t queries, int64_t keys) {
  return like.new_ones({queries, keys}).tril(-1).gt(0);
}

const Shapes kImages{{2, 4, 3, 3}, {4}, {4}}, kLargeImages{{16, 64, 32, 32}, {64}, {64}};
const Shapes kHeads{{2, 2, 3, 4}, {2, 2, 5, 4}, {2, 2, 5, 3}};
const Shapes kLargeHeads{{8, 8, 256, 64}, {8, 8, 256, 64}, {8, 8, 256, 64}};

const Rows rows{
    Row("_weight_norm", {{2, 3, 2}, {1, 3, 1}}, OF(torch::_weight_norm(x[0], x[1], 1))),
    Row("batch_norm", kImages, OF(trained(x[0], x))).sweep(kLargeImages),
    Row("batch_norm/channels_last", kImages, OF(trained(channels_last(x[0]), x))).sweep(kLargeImages),
    Row("batch_norm/features", {{6, 9}, {9}, {9}}, OF(trained(x[0], x))).sweep({{1000, 1000}, {1000}, {1000}}),
    Row("batch_norm/evaluation", kImages,
        OF(torch::batch_norm(x[0], x[1], x[2], ramp(x[1]), ramp(x[1]), false, 0.1, 1e-5, false)))
        .sweep(kLargeImages),
    Row("instance_norm", kImages, OF(torch::instance_norm(x[0], x[1], x[2], {}, {}, true, 0.1, 1e-5, false)))
        .sweep(kLargeImages),
    Row("group_norm", kImages, OF(torch::group_norm(x[0], 2, x[1], x[2]))).sweep(kLargeImages).autocast(Float32),
    Row("group_norm/channels_last", {{2, 4, 3, 2}}, OF(torch::group_norm(channels_last(x[0]), 2)))
        .sweep({{16, 64, 32, 32}})
        .autocast(Float32),
    Row("layer_norm", {{2, 3, 11}, {11}, {11}}, OF(torch::layer_norm(x[0], {x[0].size(-1)}, x[1], x[2])))
        .sweep({{1000, 1000}, {1000}, {1000}})
        .autocast(Float32),
    Row("layer_norm/bias_alone", {{2, 3, 4}, {3, 4}}, OF(torch::layer_norm(x[0], {3, 4}, {}, x[1]))).autocast(Float32),
    Row("rms_norm", {{3, 11}, {11}}, OF(torch::rms_norm(x[0], {x[0].size(-1)}, x[1])))
        .sweep({{1000, 1000}, {1000}})
        .autocast(Float32),
    Row("cosine_similarity", {{3, 5}, {1, 5}}, OF(torch::cosine_similarity(x[0], x[1])))
        .sweep({{1000, 1000}, {1000, 1000}})
        .autocast(Float32),
    Row("pairwise_distance", {{3, 5}, {3, 5}}, OF(torch::pairwise_distance(x[0], x[1])))
        .sweep({{1000, 1000}, {1000, 1000}})
        .autocast(Float32),

    Row("scaled_dot_product_attention", kHeads, OF(torch::scaled_dot_product_attention(x[0], x[1], x[2])))
        .sweep(kLargeHeads)
        .convention("Zero for a query that may attend to nothing.")
        .autocast(Lower),
    Row("scaled_dot_product_attention/causal", kHeads,
        OF(torch::scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true, 0.7)))
        .sweep(kLargeHeads)
        .autocast(Lower),
    Row("scaled_dot_product_attention/mask", kHeads,
        OF(torch::scaled_dot_product_attention(x[0], x[1], x[2], lower_band(x[0], 3, 5))))
        .autocast(Lower),
    Row("scaled_dot_product_attention/bias", {{2, 3, 4}, {5, 4}, {2, 5, 3}, {3, 5}},
        OF(torch::scaled_dot_product_attention(x[0], x[1], x[2], x[3])))
        .autocast(Lower),
    Row("scaled_dot_product_attention/grouped", {{1, 4, 3, 2}, {1, 2, 5, 2}, {1, 2, 5, 3}},
        OF(torch::scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, false, std::nullopt, true)))
        .autocast(Lower),
};

}  // namespace
}  // namespace table
