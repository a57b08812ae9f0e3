#include "pullback/ops/losses.h"

#include "ops/table/row.h"
#include "pullback/ops/factories.h"

namespace table {
namespace {

using torch::Reduction::Mean;
using torch::Reduction::None;
using torch::Reduction::Sum;

/// Class numbers that count up and start again.
Tensor labels(const Tensor& like, torch::IntArrayRef sizes, int64_t classes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return torch::arange(count, like.options().dtype(torch::kLong)).remainder(classes).view(sizes);
}

Tensor labels_for(const Tensor& scores) { return labels(scores, scores.select(1, 0).sizes(), scores.size(1)); }

Tensor signs(const Tensor& like) { return labels(like, like.size(0), 2).mul(2).sub(1).type_as(like); }

Tensor aligned(const Tensor& scores) {
  const int64_t steps = scores.size(0), batch = scores.size(1), length = steps / 5;
  return torch::ctc_loss(scores, labels(scores, {batch, length}, scores.size(2) - 1).add(1), std::vector(batch, steps),
                         std::vector(batch, length));
}

const Shapes kPair{{3, 5}, {3, 5}}, kLargePair{{1000, 1000}, {1000, 1000}}, kLarge{{1000, 1000}};
const char* const kHinge = "At the margin, that of the side where the loss grows.";
const char* const kFlatHinge = "Zero at the margin.";

const Rows rows{
    Row("nll_loss", {{5, 3}}, OF(torch::nll_loss(x[0], labels_for(x[0]))))
        .also({"nll_loss_nd"})
        .sweep(kLarge)
        .autocast(Float32),
    Row("nll_loss/weighted", {{5, 3}}, OF(torch::nll_loss(x[0], labels_for(x[0]), x[0].new_ones(3).cumsum(0), Mean, 1)))
        .autocast(Float32),
    Row("nll_loss2d", {{2, 3, 2, 2}}, OF(torch::nll_loss2d(x[0], labels_for(x[0]), {}, None, 2)))
        .sweep({{16, 64, 32, 32}})
        .autocast(Float32),
    Row("cross_entropy_loss", {{5, 3}}, OF(torch::cross_entropy_loss(x[0], labels_for(x[0]))))
        .sweep(kLarge)
        .convention("Zero for an ignored target, whatever its row holds.")
        .autocast(Float32),
    Row("cross_entropy_loss/smoothed", {{2, 3, 4}, {3}},
        OF(torch::cross_entropy_loss(x[0], labels_for(x[0]), x[1], Mean, 1, 0.2)))
        .like_libtorch(Likeness::ResultOnly)
        .within(0.5, 2)
        .sweep({{1000, 1000}, {1000}})
        .autocast(Float32),
    Row("cross_entropy_loss/probabilities", {{4, 3}, {4, 3}, {3}},
        OF(torch::cross_entropy_loss(x[0], x[1], x[2], Sum, -100, 0.1)))
        .within(0, 1)
        .sweep({{1000, 1000}, {1000, 1000}, {1000}})
        .autocast(Float32),

    Row("mse_loss", kPair, OF(torch::mse_loss(x[0], x[1]))).sweep(kLargePair).autocast(Float32),
    Row("mse_loss/terms", kPair, OF(torch::mse_loss(x[0], x[1], None))).autocast(Float32),
    Row("l1_loss", kPair, OF(torch::l1_loss(x[0], x[1])))
        .sweep(kLargePair)
        .convention("Zero at the target.")
        .autocast(Float32),
    Row("smooth_l1_loss", kPair, OF(torch::smooth_l1_loss(x[0], x[1], Mean, 0.5))).sweep(kLargePair).autocast(Float32),
    Row("huber_loss", kPair, OF(torch::huber_loss(x[0], x[1], None, 0.6))).sweep(kLargePair).autocast(Float32),
    Row("binary_cross_entropy", kPair, OF(torch::binary_cross_entropy(x[0], x[1])))
        .within(0.1, 0.9)
        .sweep(kLargePair)
        .convention("Finite at 0 and 1: the divisor p (1 - p) stops at 1e-12.")
        .autocast(Float32),
    Row("binary_cross_entropy_with_logits", kPair, OF(torch::binary_cross_entropy_with_logits(x[0], x[1])))
        .sweep(kLargePair)
        .autocast(Float32),
    Row("binary_cross_entropy_with_logits/weighted", {{3, 5}, {3, 5}, {3, 1}, {5}},
        OF(torch::binary_cross_entropy_with_logits(x[0], x[1], x[2], x[3], Sum)))
        .like_libtorch(Likeness::ResultOnly)
        .autocast(Float32),
    Row("kl_div", kPair, OF(torch::kl_div(x[0], x[1]))).within(0.1, 0.9).sweep(kLargePair).autocast(Float32),
    Row("kl_div/log_target", kPair, OF(torch::kl_div(x[0], x[1], Sum, true))).sweep(kLargePair).autocast(Float32),
    Row("poisson_nll_loss", kPair, OF(torch::poisson_nll_loss(x[0], x[1], true, false, 1e-8, Mean)))
        .sweep(kLargePair)
        .autocast(Float32),
    Row("poisson_nll_loss/full", kPair, OF(torch::poisson_nll_loss(x[0], x[1], false, true, 1e-8, None)))
        .within(0.3, 3)
        .autocast(Float32),

    Row("soft_margin_loss", kPair, OF(torch::soft_margin_loss(x[0], x[1])))
        .like_libtorch(Likeness::ResultOnly)
        .sweep(kLargePair)
        .autocast(Float32),
    Row("hinge_embedding_loss", {{8}}, OF(torch::hinge_embedding_loss(x[0], signs(x[0]), 0.3)))
        .convention(kHinge)
        .sweep({{1000000}})
        .autocast(Float32),
    Row("margin_ranking_loss", {{8}, {8}}, OF(torch::margin_ranking_loss(x[0], x[1], signs(x[0]), 0.1)))
        .convention(kHinge)
        .sweep({{1000000}, {1000000}})
        .autocast(Float32)
        .with_jumps(),
    Row("cosine_embedding_loss", {{6, 4}, {6, 4}}, OF(torch::cosine_embedding_loss(x[0], x[1], signs(x[0]), -0.2)))
        .convention(kHinge)
        .sweep(kLargePair)
        .autocast(Float32),
    Row("triplet_margin_loss", {{4, 3}, {4, 3}, {4, 3}},
        OF(torch::triplet_margin_loss(x[0], x[1], x[2], 0.5, 2, 1e-6, true)))
        .convention(kHinge)
        .sweep(Shapes(3, {1000, 1000}))
        .autocast(Float32)
        .with_jumps(),
    Row("multi_margin_loss", {{5, 3}}, OF(torch::multi_margin_loss(x[0], labels_for(x[0]), 2, 0.5)))
        .convention(kFlatHinge)
        .sweep(kLarge)
        .autocast(Float32),
    Row("multilabel_margin_loss", {{3, 4}},
        OF(torch::multilabel_margin_loss(x[0], labels(x[0], x[0].sizes(), 5).neg().add(3))))
        .sweep(kLarge)
        .convention(kFlatHinge)
        .autocast(Float32),
    Row("ctc_loss/whole", {{5, 2, 3}}, OF(aligned(x[0].log_softmax(2)))).sweep({{250, 64, 64}}).autocast(Float32),
    Row("ctc_loss", {{5, 2, 3}},
        OF(torch::ctc_loss(x[0].log_softmax(2), labels(x[0], {2, 3}, 2).add(1), {5, 4}, {3, 1})))
        .convention("Zero for a sequence that no alignment can produce.")
        .autocast(Float32),
};

}  // namespace
}  // namespace table
