// Fast paths and formulas on data that makes a careless one cancel: outliers, large offsets and near points.
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/engine/autograd.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
using Op = std::function<Tensor(const Tensors&)>;
#define OF(...) Op([&](const Tensors& x) -> Tensor { return __VA_ARGS__; })

constexpr double kInf = std::numeric_limits<double>::infinity(), kNan = std::numeric_limits<double>::quiet_NaN();

Tensor floats(IntArrayRef sizes, uint64_t seed = 1) { return sample(sizes, seed).to(kFloat); }
Tensor listed(const Values& values) { return constant(values).to(kFloat); }
double largest(const Tensor& x) { return x.abs().max().item<double>(); }

/// The largest error in the value or a gradient, relative to that tensor's largest element, against float64. It covers
/// both the fused and the differentiable gradients.
double error_against_float64(const Op& op, const Tensors& inputs) {
  const auto results = [&](ScalarType dtype, bool create_graph) {
    Tensors leaves;
    for (const Tensor& input : inputs) leaves.push_back(input.to(dtype).detach().requires_grad_());
    const Tensor y = op(leaves);
    Tensors all = autograd::grad({y}, leaves, {floats(y.sizes(), 9).to(dtype)}, false, create_graph);
    all.push_back(y);
    return all;
  };
  const Tensors expected = results(kDouble, false);
  Tensors errors;
  for (const bool create_graph : {false, true}) {
    const Tensors actual = results(inputs[0].scalar_type(), create_graph);
    for (size_t i = 0; i < actual.size(); ++i)
      errors.push_back((actual[i] - expected[i]).abs().max() / expected[i].abs().max());
  }
  return stack(errors).max().item<double>();
}

struct Convolution {
  Sizes input, weight;
  int64_t stride = 1, padding = 1, groups = 1;
  bool transposed = false;

  /// The output, and the gradients of the input and of the weight.
  Tensors run(const Tensor& given, const Tensor& filters, const Tensor& grad = {}) const {
    const Tensor x = given.detach().requires_grad_(), w = filters.detach().requires_grad_();
    const auto each = [&](int64_t value) { return Sizes(input.size() - 2, value); };
    const Tensor y = convolution(x, w, {}, each(stride), each(padding), each(1), transposed, each(0), groups);
    if (!grad.defined()) return {y.detach()};
    const Tensors grads = autograd::grad({y}, {x, w}, {grad});
    return {y.detach(), grads[0], grads[1]};
  }
};

// One for each method: Winograd's, with streamed weights too, direct, depthwise, narrow, pointwise and overlap-add.
const std::vector<Convolution> kConvolutions{{{2, 64, 13, 15}, {48, 64, 3, 3}},
                                             {{2, 32, 20, 19}, {32, 32, 5, 5}, 1, 2},
                                             {{2, 32, 18, 19}, {32, 32, 3, 3}, 1, 0},
                                             {{2, 32, 18, 19}, {32, 32, 3, 3}, 1, 3},
                                             {{2, 48, 13, 11}, {48, 64, 3, 3}, 1, 0, 1, true},
                                             {{2, 32, 12, 12}, {32, 32, 6, 6}, 2, 2, 1, true},
                                             {{2, 160, 11, 11}, {144, 160, 3, 3}},
                                             {{2, 32, 12, 12}, {32, 32, 4, 4}},
                                             {{2, 32, 12, 12}, {32, 32, 2, 2}},
                                             {{1, 64, 3, 12, 12}, {48, 64, 1, 3, 3}},
                                             {{1, 9, 6, 7, 8}, {17, 9, 3, 3, 3}},
                                             {{2, 17, 70}, {33, 17, 5}, 2},
                                             {{2, 20, 12, 12}, {20, 1, 3, 3}, 1, 1, 20},
                                             {{2, 3, 20, 33}, {2, 3, 3, 3}},
                                             {{2, 40, 9, 9}, {33, 40, 1, 1}, 1, 0},
                                             {{2, 97, 5, 5}, {97, 3, 8, 8}, 4, 2, 1, true}};

/// True at a corner of the first image, and at a pixel inside it.
Tensor spots_in(const Tensor& images) {
  const Tensor spots = zeros(images.sizes(), kBool), plane = spots[0][1].view(-1);
  plane[0].fill_(true), plane[plane.numel() / 2 + images.size(-1) / 3].fill_(true);
  return spots;
}

bool same_outside(const Tensor& a, const Tensor& b, const Tensor& reach) {
  return same_bits(a.masked_fill(reach.ne(0), 0), b.masked_fill(reach.ne(0), 0));
}

}  // namespace

TEST_CASE("A convolution's results depend on their own windows alone") {
  on_each_simd_target([] {
    for (const Convolution& c : kConvolutions) {
      CAPTURE(c.input, c.weight);
      const Tensor x = floats(c.input), w = floats(c.weight, 2), grad = floats(c.run(x, w)[0].sizes(), 3);
      const Tensor x_spots = spots_in(x), grad_spots = spots_in(grad), all = ones_like(w);
      const Tensors clean = c.run(x, w, grad);
      const Tensors x_reach = c.run(x_spots.to(kFloat), all, ones_like(grad));
      const Tensors grad_reach = c.run(ones_like(x), all, grad_spots.to(kFloat));
      // The counts are exactly zero wherever no spot is.
      CHECK(
          (x_reach[0].eq(0).logical_or(x_reach[0].gt(0.99)).all().item<bool>() && x_reach[0].eq(0).any().item<bool>()));
      for (const double outlier : {1e9, -3.4e38, kInf, kNan}) {
        CAPTURE(outlier);
        const Tensors by_x = c.run(x.masked_fill(x_spots, outlier), w, grad);
        const Tensors by_grad = c.run(x, w, grad.masked_fill(grad_spots, outlier));
        CHECK(same_outside(by_x[0], clean[0], x_reach[0]));
        CHECK(same_outside(by_grad[1], clean[1], grad_reach[1]));
        // An infinite factor makes NaN of the padding's zeros, as it would if they were stored.
        if (!std::isfinite(outlier)) continue;
        CHECK(same_outside(by_x[2], clean[2], x_reach[2]));
        CHECK(same_outside(by_grad[2], clean[2], grad_reach[2]));
      }
    }
  });
}

TEST_CASE("Outliers that the loss masks out leave the weight's gradient alone") {
  for (const Convolution& c : kConvolutions) {
    CAPTURE(c.input, c.weight);
    const Tensor x = floats(c.input), w = floats(c.weight, 2), spots = spots_in(x);
    const Tensor reach = c.run(spots.to(kFloat), ones_like(w))[0];
    const Tensor grad = floats(reach.sizes(), 3).masked_fill(reach.ne(0), 0);
    for (const double outlier : {1e9, -3.4e38})
      CHECK(close(c.run(x.masked_fill(spots, outlier), w, grad)[2], c.run(x, w, grad)[2], 1e-4));
  }
}

TEST_CASE("A convolution overflows where its plain sum does, and keeps an infinity's sign") {
  for (const Convolution& c : kConvolutions) {
    CAPTURE(c.input, c.weight);
    const Tensor x = floats(c.input), w = (floats(c.weight, 2) + 2) * 1e-5, spots = spots_in(x);
    const Tensor reach = c.run(spots.to(kFloat), ones_like(w))[0].ne(0), y = c.run(x.masked_fill(spots, -kInf), w)[0];
    CHECK((y.isneginf().equal(reach) && y.isfinite().equal(~reach)));
    const Tensor huge = full(c.input, 3e38);
    CHECK(close(c.run(huge, w)[0], c.run(huge.to(kDouble), w.to(kDouble))[0], 1e-5));
  }
}

TEST_CASE("Distances between near points have accurate gradients") {
  on_each_simd_target([] {
    for (const int64_t depth : {1, 5, 100}) {
      const Tensor a = floats({2, 270, depth}) + 100, b = a.slice(1, 0, 37) + floats({2, 37, depth}, 2) * 1e-4;
      for (const double p : {1.0, 2.0, 3.0}) CHECK(error_against_float64(OF(cdist(x[0], x[1], p)), {a, b}) < 1e-5);
      CHECK(error_against_float64(OF(pdist(x[0])), {cat({a[0], b[0]})}) < 1e-5);
    }
  });
  const Tensor long_points = floats({3, 600'001});
  for (const double p : {1.0, 2.0}) CHECK(error_against_float64(OF(pdist(x[0], p)), {long_points}) < 5e-6);
  const Tensor a = leaf({1e9, 1e9}, {1, 2}), b = constant({1e9 + 0x3p-20, 1e9 - 0x4p-20}, {1, 2});
  CHECK(holds(autograd::grad({cdist(a, b).sum()}, {a})[0], {-0.6, 0.8}, 1e-15));
}

TEST_CASE("A large mean costs variances and normalisations no digits") {
  const Tensor data = floats({4, 6, 13, 11}) + 1e5, weight = floats({6}, 2), row = floats({11}, 3);
  const auto batch = [](const Tensor& x, const Tensor& w) {
    return batch_norm(x, w, {}, {}, {}, true, 0.1, 1e-5, false);
  };
  on_each_simd_target([&] {
    for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
      const Tensor images = data.contiguous(format);
      CHECK(error_against_float64(OF(batch(x[0], x[1])), {images, weight}) < 1e-5);
      CHECK(error_against_float64(OF(group_norm(x[0], 2, x[1])), {images, weight}) < 1e-5);
      CHECK(error_against_float64(OF(layer_norm(x[0], {11}, x[1])), {images, row}) < 1e-5);
    }
  });
  for (const Op& op : {OF(x[0].var()), OF(x[0].std(2)), OF(cov(x[0].view({6, -1}))), OF(corrcoef(x[0].view({6, -1}))),
                       OF(cov(x[0].view({-1, 6}).t(), 1, {}, floats({572}) + 2))})
    CHECK(error_against_float64(op, {data}) < 1e-5);
}

TEST_CASE("A common offset changes neither a running logsumexp's gradient nor a margin loss") {
  const Tensor scores = floats({3, 40}) * 8 + 3e6, classes = tensor({1, 7, 39});
  CHECK(error_against_float64(OF(x[0].logcumsumexp(1)), {scores}) < 1e-5);
  CHECK(error_against_float64(OF(multi_margin_loss(x[0], classes, 1, 0.3)), {scores}) < 1e-5);
  const Tensor level = full({3}, -1e30).requires_grad_();
  CHECK(holds(autograd::grad({level.logcumsumexp(0).sum()}, {level})[0], {11. / 6, 5. / 6, 1. / 3}, 1e-6));
}

TEST_CASE("Slopes keep their digits near the ends of their functions' ranges") {
  const Tensor below_one = listed({0.99993}), targets = ones({1});
  for (const Op& op : {OF(x[0].asin()), OF(x[0].acos()), OF(x[0].atanh())})
    CHECK(error_against_float64(op, {below_one}) < 1e-6);
  CHECK(error_against_float64(OF(x[0].acosh()), {listed({1.00007})}) < 1e-6);
  for (const Op& op : {OF(x[0].asinh()), OF(x[0].acosh())}) CHECK(error_against_float64(op, {listed({1e25})}) < 1e-6);
  CHECK(error_against_float64(OF(x[0].expm1()), {listed({-20})}) < 1e-6);
  CHECK(error_against_float64(OF(binary_cross_entropy_with_logits(x[0], targets.to(x[0]))), {listed({20})}) < 1e-6);
}

TEST_CASE("Powers and products that leave the range do not spoil a result that is within it") {
  for (const double scale : {1e-20, 1e15})
    for (const double p : {3.0, 20.0, -4.0})
      CHECK(error_against_float64(OF(x[0].norm(p, 1)), {floats({3, 9}) * scale}) < 1e-5);
  CHECK(holds(listed({0, 0, 1, kInf, kNan, 2}).view({3, 2}).norm(3, 1), {0, kInf, kNan}));
  const Tensor factors = listed({1e-30, 1e-25}).requires_grad_();
  CHECK(autograd::grad({factors.prod()}, {factors})[0].equal(factors.flip(0)));
  const Tensor a = floats({3, 64}), b = floats({3, 64}, 2), alike = ones({3});
  const Op loss = OF(cosine_embedding_loss(x[0], x[1], alike));
  CHECK(error_against_float64(loss, {a * 1e12, b * 1e12}) < 1e-5);
  CHECK(error_against_float64(loss, {(a * 30).to(kHalf), (b * 30).to(kHalf)}) < 2e-3);
}

TEST_CASE("An ill-conditioned least-squares fit leaves a residual of a few roundings") {
  for (const ScalarType dtype : {kFloat, kDouble}) {
    const int64_t terms = dtype == kFloat ? 7 : 16;
    const Tensor powers = linspace(0, 1, 40, dtype).unsqueeze(1).pow(arange(terms, dtype)), targets = powers.sum(1);
    const Tensor fit = std::get<0>(linalg_lstsq(powers, targets));
    CHECK(largest(powers.mv(fit) - targets) < (dtype == kFloat ? 1e-5 : 1e-13));
  }
}
