#include <cmath>

#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
#include "train/nn_checks.h"

using namespace pullback;
using namespace testing;
using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
namespace F = nn::functional;

namespace {

struct Comparison {
  const char* name;
  Tensor actual, expected;
};

void compare(std::initializer_list<Comparison> cases) {
  for (const Comparison& entry : cases) {
    INFO(entry.name);
    CHECK((entry.actual.sizes() == entry.expected.sizes() && close(entry.actual, entry.expected, 1e-9)));
  }
}

}  // namespace

TEST_CASE("Activations follow their formulas") {
  const Tensor x = sample({2, 4, 3}, 1, -8, 8), positive = x.clamp_min(0), negative = x.clamp_max(0);
  nn::RReLU random_slope(nn::RReLUOptions().lower(0.1).upper(0.3));
  random_slope->eval();
  compare({{"ReLU", nn::ReLU()(x), positive},
           {"ReLU6", nn::ReLU6()(x), x.clamp(0, 6)},
           {"LeakyReLU", nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.3))(x), positive + 0.3 * negative},
           {"PReLU", nn::PReLU()(x.to(kFloat)), (positive + 0.25 * negative).to(kFloat)},
           {"RReLU", random_slope(x), positive + 0.2 * negative},
           {"ELU", nn::ELU(nn::ELUOptions().alpha(2))(x), positive + 2 * negative.expm1()},
           {"CELU", nn::CELU(nn::CELUOptions().alpha(2))(x), positive + 2 * (negative / 2).expm1()},
           {"SELU", nn::SELU()(x), 1.0507009873554805 * (positive + 1.6732632423543772 * negative.expm1())},
           {"GELU", nn::GELU()(x), x * (1 + (x / std::sqrt(2.0)).erf()) / 2},
           {"GLU", nn::GLU(1)(x), x.narrow(1, 0, 2) * x.narrow(1, 2, 2).sigmoid()},
           {"SiLU", nn::SiLU()(x), x * x.sigmoid()},
           {"Mish", nn::Mish()(x), x * x.exp().log1p().tanh()},
           {"Sigmoid", nn::Sigmoid()(x), 1 / (1 + (-x).exp())},
           {"LogSigmoid", nn::LogSigmoid()(x), x.sigmoid().log()},
           {"Tanhshrink", nn::Tanhshrink()(x) + nn::Tanh()(x), x},
           {"Softsign", nn::Softsign()(x) * (1 + x.abs()), x},
           {"Softplus", nn::Softplus(nn::SoftplusOptions().beta(2))(x), (2 * x).exp().log1p() / 2},
           {"Hardtanh", nn::Hardtanh(nn::HardtanhOptions().max_val(3))(x), x.clamp(-1, 3)},
           {"Hardshrink", nn::Hardshrink(2)(x), x * (x.abs() > 2)},
           {"Softshrink", nn::Softshrink(2)(x), x - x.clamp(-2, 2)},
           {"Threshold", nn::Threshold(1, 9)(x), x.masked_fill(x <= 1, 9)},
           {"Softmax", nn::Softmax(1)(x), x.exp() / x.exp().sum(1, true)},
           {"Softmin", nn::Softmin(1)(x), (-x).softmax(1)},
           {"LogSoftmax", nn::LogSoftmax(2)(x), x.softmax(2).log()},
           {"Softmax2d", nn::Softmax2d()(x), x.softmax(0)}});
  const Tensor written = x.clone();
  CHECK((nn::ReLU(true)(written).is_same(written) && close(written, positive)));
}

TEST_CASE("gumbel_softmax samples each class at its probability") {
  manual_seed(1);
  const Tensor logits = constant({0.2, 0.8}).log().requires_grad_();
  const Tensor samples = F::gumbel_softmax(logits.expand({4000, 2}), F::GumbelSoftmaxFuncOptions().hard(true));
  CHECK(close(samples * samples, samples, 0));
  CHECK(holds(samples.mean(0), {0.2, 0.8}, 0.03));
  samples.select(1, 0).mean().backward();
  CHECK(logits.grad()[0].item<double>() > 0.1);
}

TEST_CASE("Dropouts act in training alone") {
  manual_seed(1);
  const Tensor x = ones({4, 16, 2, 2, 2});
  nn::Sequential all{nn::Dropout(), nn::Dropout2d(), nn::Dropout3d(), nn::AlphaDropout(), nn::FeatureAlphaDropout()};
  for (nn::AnyModule& dropout : *all) CHECK_FALSE(dropout.forward(x).equal(x));
  const Tensor channels = nn::Dropout3d()(x).flatten(2);
  CHECK(channels.amax(2).equal(channels.amin(2)));
  all->eval();
  CHECK(all(x).equal(x));
}

TEST_CASE("Linear maps and convolutions use their weights and options") {
  const Tensor x = sample({2, 4, 5}), image = sample({1, 2, 4, 5});
  auto linear = with_sample_weights(nn::Linear(5, 3));
  auto bilinear = with_sample_weights(nn::Bilinear(5, 5, 3));
  auto wrapped = with_sample_weights(nn::Conv1d(nn::Conv1dOptions(4, 2, 4).padding(kSame).padding_mode(kCircular)));
  auto mirrored =
      with_sample_weights(nn::Conv2d(nn::Conv2dOptions(2, 2, 3).padding({1, 2}).padding_mode(kReflect).stride(2)));
  auto volume = with_sample_weights(nn::Conv3d(nn::Conv3dOptions(1, 2, 2).padding(kValid).bias(false)));
  auto up =
      with_sample_weights(nn::ConvTranspose2d(nn::ConvTranspose2dOptions(2, 4, 3).stride(2).dilation(2).groups(2)));
  compare(
      {{"Linear", linear(x), x.matmul(linear->weight.t()) + linear->bias},
       {"Bilinear", bilinear(x, x), einsum("abi,oij,abj->abo", {x, bilinear->weight, x}) + bilinear->bias},
       {"circular", wrapped(x), conv1d(cat({x.slice(2, 4), x, x.slice(2, 0, 2)}, 2), wrapped->weight, wrapped->bias)},
       {"reflect", mirrored(image), conv2d(reflection_pad2d(image, {2, 2, 1, 1}), mirrored->weight, mirrored->bias, 2)},
       {"valid", volume(image), conv3d(image, volume->weight)},
       {"output_size", up->forward(image, IntArrayRef({12, 13})),
        conv_transpose2d(image, up->weight, up->bias, 2, 0, {1, 0}, 2, 2)},
       {"Unflatten", nn::Unflatten(1, Sizes{4, 5})(nn::Flatten()(x)), x}});
  check_derivatives(*wrapped, {x.clone()}, [&](const Tensors& in) { return wrapped(in[0]).tanh(); });

  CHECK_REFUSED(up->forward(image, IntArrayRef({13, 13})), ShapeError, "13", "11 to 12");
  CHECK_REFUSED(nn::Conv2d(nn::Conv2dOptions(6, 4, 1).groups(3)), ValueError, "groups, 3");
  CHECK_REFUSED(nn::Conv1d(nn::Conv1dOptions(1, 1, 3).padding(kSame).stride(2)), ValueError, "kSame");
  CHECK_REFUSED(nn::Conv1d(nn::Conv1dOptions(1, 1, 3).output_padding(1)), ValueError, "output_padding");
  CHECK_REFUSED(nn::ConvTranspose1d(nn::ConvTranspose1dOptions(1, 1, 3).padding_mode(kReflect)), ValueError, "kZeros");
}

TEST_CASE("Pools reduce their windows") {
  const Tensor x = sample({2, 4, 4, 6}), line = x[0], windows = line.view({4, 4, 3, 2});
  const Tensor squares = x.view({2, 4, 2, 2, 3, 2}), cubes = x.view({2, 2, 2, 2, 2, 3, 2});
  const auto [peaks, places] = nn::MaxPool1d(2)->forward_with_indices(line);
  compare({{"MaxPool1d", peaks, windows.amax(3)},
           {"MaxPool2d", nn::MaxPool2d(2)(x), squares.amax({3, 5})},
           {"MaxPool3d", nn::MaxPool3d(2)(x), cubes.amax({2, 4, 6})},
           {"AvgPool1d", nn::AvgPool1d(nn::AvgPool1dOptions(2).divisor_override(1))(line), windows.sum(3)},
           {"AvgPool2d", nn::AvgPool2d(2)(x), squares.mean({3, 5})},
           {"AvgPool3d", nn::AvgPool3d(2)(x), cubes.mean({2, 4, 6})},
           {"LPPool2d", nn::LPPool2d(2, 2)(x), squares.square().sum({3, 5}).sqrt()},
           {"AdaptiveMaxPool1d", nn::AdaptiveMaxPool1d(3)(line), windows.amax(3)},
           {"AdaptiveAvgPool2d", F::adaptive_avg_pool2d(x, F::AdaptiveAvgPool2dFuncOptions({std::nullopt, 1})),
            x.mean(3, true)},
           {"MaxUnpool1d", nn::MaxUnpool1d(2)(peaks, places), zeros_like(line).scatter(2, places, peaks)},
           {"output_size", nn::MaxUnpool1d(2)(peaks, places, Sizes{7}),
            line.new_zeros({4, 4, 7}).scatter(2, places, peaks)}});
  CHECK_REFUSED(nn::MaxUnpool1d(2)(peaks, places, Sizes{9}), ShapeError, "9", "4 to 8");

  const Tensor flat = zeros({1, 4}, requires_grad());
  nn::LPPool1d(2, 2)(flat).sum().backward();
  CHECK(holds(flat.grad(), {0, 0, 0, 0}));
}

TEST_CASE("Fractional pools place their windows by each channel's samples") {
  // Of the 7 places for a window, three at steps of 3 start at 0, 3, 6; four of 6 at steps of 5/3 depend on the sample.
  const Tensor x = sample({1, 2, 8, 7});
  const auto options = nn::FractionalMaxPool2dOptions(2)
                           .output_size(ExpandingArray<2>({3, 4}))
                           ._random_samples(constant({0, 0.5, 0.5, 0}, {1, 2, 2}));
  const auto [values, places] = F::fractional_max_pool2d_with_indices(x, options);
  const int64_t columns[2][4] = {{0, 1, 3, 5}, {0, 2, 4, 5}};
  Values expected;
  for (int64_t channel = 0; channel < 2; ++channel)
    for (const int64_t row : {0, 3, 6})
      for (const int64_t column : columns[channel])
        expected.push_back(x[0][channel].narrow(0, row, 2).narrow(1, column, 2).max().item<double>());
  CHECK(holds(values, expected));
  CHECK(holds(x.flatten(2).gather(2, places.flatten(2)), expected));

  nn::FractionalMaxPool3d volume(nn::FractionalMaxPool3dOptions(2).output_ratio(0.5));
  CHECK(volume(sample({2, 4, 5, 6})).sizes() == IntArrayRef({2, 2, 2, 3}));
  check_derivatives(*volume, {sample({1, 4, 5, 4})}, [&](const Tensors& in) { return volume(in[0]).sin(); });
  CHECK_REFUSED(nn::FractionalMaxPool2d(2)(x), ValueError, "exactly one");
  CHECK_REFUSED(F::fractional_max_pool2d(x, nn::FractionalMaxPool2dOptions(2).output_size(8)), ShapeError, "[8, 8]");
}

TEST_CASE("Padding, resizing and rearranging") {
  const Tensor line = constant({1, 2, 3}, {1, 1, 3}), image = sample({1, 4, 2, 4});
  const auto row = [](const Values& values) { return constant(values).view({1, 1, -1}); };
  const auto resize = [](auto mode) { return nn::UpsampleOptions().mode(mode); };
  const Tensor identity = eye(2, 3, kDouble).unsqueeze(0);
  compare(
      {{"ZeroPad1d", nn::ZeroPad1d(1)(line), row({0, 1, 2, 3, 0})},
       {"ConstantPad1d", nn::ConstantPad1d(Sizes{2, -1}, 7)(line), row({7, 7, 1, 2})},
       {"ReflectionPad1d", nn::ReflectionPad1d(1)(line), row({2, 1, 2, 3, 2})},
       {"ReplicationPad1d", nn::ReplicationPad1d(1)(line), row({1, 1, 2, 3, 3})},
       {"circular", F::pad(line, F::PadFuncOptions({1, 0}).mode(kCircular)), row({3, 1, 2, 3})},
       {"nearest", nn::Upsample(resize(kNearest).size(Sizes{4}))(line), row({1, 1, 2, 3})},
       {"exact", F::interpolate(line, resize(kNearestExact).size(Sizes{4})), row({1, 2, 2, 3})},
       {"linear", F::interpolate(line, resize(kLinear).size(Sizes{5}).align_corners(true)), row({1, 1.5, 2, 2.5, 3})},
       {"area", F::interpolate(image, resize(kArea).scale_factor(Values{0.5, 0.5})), avg_pool2d(image, 2)},
       {"recomputed", F::interpolate(line, resize(kLinear).scale_factor(Values{1.5}).recompute_scale_factor(true)),
        F::interpolate(line, resize(kLinear).size(Sizes{4}))},
       {"grid", F::grid_sample(image, F::affine_grid(identity, image.sizes())), image},
       {"folds", nn::Fold(Sizes{2, 4}, 2)(nn::Unfold(2)(image)), image * constant({1, 2, 2, 1})},
       {"shuffles", nn::PixelUnshuffle(2)(nn::PixelShuffle(2)(image)), image}});
  CHECK_REFUSED(F::interpolate(line), ValueError, "exactly one");
  CHECK_REFUSED(F::interpolate(line, resize(kBilinear).size(Sizes{4})), ShapeError, "kBilinear", "kLinear");
  CHECK_REFUSED(F::interpolate(image, resize(kNearest).size(Sizes{4})), ShapeError, "1 entries");
  CHECK_REFUSED(F::interpolate(line, resize(kArea).scale_factor(Values{NAN})), ValueError, "nan");
  CHECK_REFUSED(F::pad(line, F::PadFuncOptions({1, 1}).mode(kReflect).value(2)), ValueError, "kConstant");
}

TEST_CASE("Normalisations standardise their own groups of elements") {
  const Tensor x = sample({3, 4, 5});
  const auto standard = [](const Tensor& t, IntArrayRef dims) {
    return (t - t.mean(dims, true)) / (t.var(dims, false, true) + 1e-5).sqrt();
  };
  auto batch = with_sample_weights(nn::BatchNorm1d(4));
  auto layer = with_sample_weights(nn::LayerNorm(Sizes{5}));
  const Tensor squares = x.square(), neighbours = squares + constant_pad_nd(squares, {0, 0, 1, -1});
  nn::LocalResponseNorm response(nn::LocalResponseNormOptions(2).alpha(3).beta(0.5).k(2));
  compare({{"BatchNorm1d", batch(x), standard(x, {0, 2}) * batch->weight.unsqueeze(1) + batch->bias.unsqueeze(1)},
           {"running_var", batch->running_var, 0.9 + 0.1 * x.var({0, 2}, true)},
           {"InstanceNorm1d", nn::InstanceNorm1d(4)(x), standard(x, 2)},
           {"unbatched", nn::InstanceNorm2d(3)(x), standard(x, {1, 2})},
           {"LayerNorm", layer(x), standard(x, 2) * layer->weight + layer->bias},
           {"GroupNorm", nn::GroupNorm(nn::GroupNormOptions(2, 4).affine(false))(x),
            standard(x.view({3, 2, 10}), 2).view_as(x)},
           {"LocalResponseNorm", response(x), x / (2 + 1.5 * neighbours).sqrt()},
           {"normalize", F::normalize(x, F::NormalizeFuncOptions().p(1).dim(2)), x / x.abs().sum(2, true)}});
  check_derivatives(*response, {x.clone()}, [&](const Tensors& in) { return response(in[0]); });
  CHECK_REFUSED(nn::BatchNorm2d(4)(x), ShapeError, "BatchNorm2d", "4 dimensions");
  CHECK_REFUSED(nn::GroupNorm(3, 4), ValueError, "num_groups, 3");
}

TEST_CASE("Batch norm without a momentum averages the batches that it accepted") {
  nn::BatchNorm1d norm(nn::BatchNormOptions(1).momentum(std::nullopt));
  norm->to(kDouble);
  norm(constant({0, 2}, {2, 1}));
  CHECK_THROWS_AS(norm(constant({9}, {1, 1})), Error);
  norm(constant({}, {0, 1}));
  norm(constant({3, 7}, {2, 1}));
  CHECK((holds(norm->running_mean, {3}) && holds(norm->running_var, {5}) && holds(norm->num_batches_tracked, {2})));
  norm->eval();
  CHECK(holds(norm(constant({4}, {1, 1})), {1 / std::sqrt(5 + 1e-5)}));
}

TEST_CASE("Embeddings look up, pad, shrink and pool rows") {
  nn::Embedding padded(nn::EmbeddingOptions(3, 2).padding_idx(-1));
  padded(tensor({0, 2, 0})).sum().backward();
  CHECK((holds(padded->weight[2], {0, 0}) && holds(padded->weight.grad(), {2, 2, 0, 0, 0, 0})));

  const Tensor table = constant({3, 4, 6, 8, 0, 1}, {3, 2}), bags = tensor({{0, 1}, {2, 2}});
  auto limited = nn::Embedding::from_pretrained(table.clone(), nn::EmbeddingFromPretrainedOptions().max_norm(1));
  CHECK((holds(limited(tensor({0})), {0.6, 0.8}, 1e-6) && holds(limited->weight[1], {6, 8})));
  CHECK_FALSE(limited->weight.requires_grad());

  auto sums = nn::EmbeddingBag::from_pretrained(table, nn::EmbeddingBagFromPretrainedOptions().mode(kSum));
  CHECK(holds(F::embedding_bag(bags, table), {4.5, 6, 0, 1}));
  CHECK(holds(sums(bags.flatten(), tensor({0, 1}), constant({2, 1, 1, 3})), {6, 8, 6, 12}));
  CHECK_REFUSED(sums(bags.flatten()), ShapeError, "offsets");
  CHECK_REFUSED(nn::Embedding(nn::EmbeddingOptions(3, 2).padding_idx(3)), IndexError, "padding_idx 3");
  CHECK_REFUSED(nn::Embedding(nn::EmbeddingOptions(2, 2)._weight(table)), ShapeError, "[2, 2]");
}

TEST_CASE("Losses pass on their options") {
  const Tensor x = sample({3, 4}, 1), y = sample({3, 4}, 2), z = sample({3, 4}, 3), p = y.softmax(1), gap = x - y;
  const Tensor classes = tensor({0, 3, 1}), weight = constant({1, 2, 3, 4}), signs = y.sign(),
               hot = one_hot(classes, 4);
  const Tensor picked = -(x.log_softmax(1) * hot).sum(1), logistic = x.exp().log1p() - p * x;
  const auto distance = [](const Tensor& a, const Tensor& b) { return (a - b).abs().sum(1); };
  const Tensor near = distance(x, y), far = distance(x, z), cosines = (x * y).sum(1) / x.norm(2, 1) / y.norm(2, 1);
  const Tensor huber = where(gap.abs() < 0.5, gap * gap / 2, (gap.abs() - 0.25) / 2);
  const Tensor margins = (1 - (x * hot).sum(1, true) + x).relu() * (1 - hot);
  compare(
      {{"MSE", nn::MSELoss(kSum)(x, y), gap.square().sum()},
       {"L1", nn::L1Loss(kNone)(x, y), gap.abs()},
       {"SmoothL1", nn::SmoothL1Loss(nn::SmoothL1LossOptions().beta(0.5))(x, y), 2 * huber.mean()},
       {"Huber", nn::HuberLoss(nn::HuberLossOptions().delta(0.5))(x, y), huber.mean()},
       {"KLDiv", nn::KLDivLoss(kBatchMean)(x, p), (p * (p.log() - x)).sum() / 3},
       {"Poisson", nn::PoissonNLLLoss()(x, p), (x.exp() - p * x).mean()},
       {"NLL", nn::NLLLoss(nn::NLLLossOptions(kSum).ignore_index(3))(x.log_softmax(1), classes), picked[0] + picked[2]},
       {"CrossEntropy", nn::CrossEntropyLoss(nn::CrossEntropyLossOptions().weight(weight))(x, classes),
        picked.dot(constant({1, 4, 2})) / 7},
       {"BCE", nn::BCELoss(nn::BCELossOptions().weight(weight))(x.sigmoid(), p), (logistic * weight).mean()},
       {"BCEWithLogits", nn::BCEWithLogitsLoss(kNone)(x, p), logistic},
       {"MultiLabelSoftMargin", nn::MultiLabelSoftMarginLoss(kNone)(x, p), logistic.mean(1)},
       {"SoftMargin", nn::SoftMarginLoss()(x, signs), (-signs * x).exp().log1p().mean()},
       {"Hinge", nn::HingeEmbeddingLoss(kNone)(x, signs), where(signs > 0, x, 1 - x)},
       {"MultiMargin", nn::MultiMarginLoss()(x, classes), margins.mean()},
       {"MultiLabelMargin", nn::MultiLabelMarginLoss()(x, constant_pad_nd(classes.unsqueeze(1), {0, 3}, -1)),
        margins.mean()},
       {"MarginRanking", nn::MarginRankingLoss(kNone)(x, y, signs), (-signs * gap).relu()},
       {"CosineEmbedding", nn::CosineEmbeddingLoss(kNone)(x, y, ones({3}, kDouble)), 1 - cosines},
       {"Triplet", nn::TripletMarginLoss(nn::TripletMarginLossOptions().p(1).eps(0))(x, y, z),
        (near - far + 1).relu().mean()},
       {"TripletWithDistance",
        nn::TripletMarginWithDistanceLoss(
            nn::TripletMarginWithDistanceLossOptions(kNone).distance_function(distance).swap(true))(x, y, z),
        (near - far.minimum(distance(y, z)) + 1).relu()},
       {"CTC",
        nn::CTCLoss(nn::CTCLossOptions(kNone).blank(2))(x.log_softmax(1).unsqueeze(0), classes.unsqueeze(1),
                                                        ones({3}, kLong), ones({3}, kLong)),
        picked},
       {"CosineSimilarity", nn::CosineSimilarity()(x, y), cosines},
       {"PairwiseDistance", nn::PairwiseDistance(nn::PairwiseDistanceOptions().p(1).eps(0))(x, y), near}});
  CHECK_REFUSED(F::binary_cross_entropy_with_logits(x, weight), ShapeError, "[3, 4]", "[4]");
}

TEST_CASE("The adaptive softmax is a distribution, whose targets' entries forward gives") {
  auto softmax = with_sample_weights(
      nn::AdaptiveLogSoftmaxWithLoss(nn::AdaptiveLogSoftmaxWithLossOptions(8, 9, {2, 5}).div_value(2)));
  const Tensor x = sample({5, 8}), targets = tensor({0, 4, 8, 1, 5}), all = softmax->log_prob(x);
  const nn::ASMoutput result = softmax(x, targets);
  compare({{"total", all.exp().sum(1), ones({5}, kDouble)},
           {"output", result.output, all.gather(1, targets.unsqueeze(1)).squeeze(1)},
           {"predict", softmax->predict(x), all.argmax(1)}});
  CHECK(holds(-result.output.mean(), {result.loss}));
  check_derivatives(*softmax, {x.clone()}, [&](const Tensors& in) { return softmax(in[0], targets).output; });
  CHECK_REFUSED(softmax(x, targets + 1), IndexError, "target 9");
  CHECK_REFUSED(nn::AdaptiveLogSoftmaxWithLoss(8, 9, Sizes{5, 2}), ValueError, "[5, 2]");
}
