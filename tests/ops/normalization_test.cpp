#include "pullback/ops/normalization.h"

#include <cmath>
#include <optional>
#include <vector>

#include "pullback/engine/autograd.h"
#include "pullback/engine/generator.h"
#include "pullback/engine/saved_tensor_hooks.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/attention.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"
#include "support/slopes.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensors&)>;

/// Compares values and gradients, in float64 and float32, with those of a definition in float64.
void check_against(const Layer& definition, const Layer& fused, const Tensors& inputs) {
  const auto results = [&](const Layer& layer, ScalarType dtype) {
    Tensors leaves;
    for (const Tensor& input : inputs) leaves.push_back(input.to(dtype).detach().requires_grad_());
    const Tensor y = layer(leaves);
    Tensors all = autograd::grad({y}, leaves, {sample(y.sizes(), 9).to(dtype)});
    all.push_back(y);
    return all;
  };
  const Tensors expected = results(definition, kDouble), wide = results(fused, kDouble),
                narrow = results(fused, kFloat);
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("result " << i << " for " << inputs[0].sizes() << " with strides " << inputs[0].strides());
    CHECK(close(wide[i], expected[i], 1e-10));
    CHECK(close(narrow[i].to(kDouble), expected[i], 1e-4));
  }
}

Tensor standardized(const Tensor& x, IntArrayRef dims) {
  return x.sub(x.mean(dims, true)).div(x.var(dims, false, true).add(1e-5).sqrt());
}

Tensor per_channel(const Tensor& y, const Tensors& x) {
  return y.mul(x[1].view({-1, 1, 1})).add(x[2].view({-1, 1, 1}));
}

Tensor trained(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {}) {
  return batch_norm(x, weight, bias, {}, {}, true, 0.1, 1e-5, false);
}

Tensor attended(const Tensors& x, const Tensor& offsets) {
  const Tensor scores = x[0].matmul(x[1].mT()).div(std::sqrt(static_cast<double>(x[0].size(-1))));
  return scores.add(offsets).softmax(-1).matmul(x[2]);
}

}  // namespace

TEST_CASE("batch and group norm match their definitions in both layouts") {
  for (const Sizes& sizes : {Sizes{3, 6, 5, 7}, {2, 20, 13, 11}, {5, 262, 1, 1}, {1, 2, 40, 30}})
    for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
      const Tensors inputs{sample(sizes, 1, 2, 5).contiguous(format), sample({sizes[1]}, 2), sample({sizes[1]}, 3)};
      check_against(
          [](const Tensors& x) {
            return per_channel(standardized(x[0], {0, 2, 3}), x);
          },
          [](const Tensors& x) { return trained(x[0], x[1], x[2]); }, inputs);
      check_against(
          [&](const Tensors& x) {
            return per_channel(standardized(x[0].reshape({sizes[0], 2, -1}), 2).view(sizes), x);
          },
          [](const Tensors& x) { return group_norm(x[0], 2, x[1], x[2]); }, inputs);
      CHECK((trained(inputs[0]).is_contiguous(format) && group_norm(inputs[0], 1).is_contiguous(format)));
    }
}

TEST_CASE("layer and RMS norm match their definitions") {
  for (const Sizes& sizes : {Sizes{3, 5}, {301, 37}, {9, 1500}}) {
    const Tensors inputs{sample(sizes), sample({sizes[1]}, 2), sample({sizes[1]}, 3)};
    check_against([](const Tensors& x) { return standardized(x[0], 1).mul(x[1]).add(x[2]); },
                  [](const Tensors& x) { return layer_norm(x[0], x[1].sizes(), x[1], x[2]); }, inputs);
    check_against([](const Tensors& x) { return x[0].mul(x[0].square().mean(1, true).add(0.1).rsqrt()).mul(x[1]); },
                  [](const Tensors& x) { return rms_norm(x[0], x[1].sizes(), x[1], 0.1); }, {inputs[0], inputs[1]});
  }
}

TEST_CASE("running statistics move in training and are used otherwise") {
  const Tensor x = constant({1, 3, 10, 20, 5, 7, 30, 60}, {2, 2, 2}), mean = constant({0, 0}),
               variance = constant({1, 1});
  const int64_t version = mean._version();
  batch_norm(x, {}, {}, mean, variance, true, 0.5, 0, false);
  CHECK((holds(mean, {2, 15}) && holds(variance, {0.5 + 10.0 / 3, 0.5 + 700.0 / 3}) && mean._version() > version));
  instance_norm(x, {}, {}, mean, variance, true, 1, 0, false);
  CHECK((holds(mean, {4, 30}) && holds(variance, {2, 250})));

  // A later update does not reach the gradient of an earlier call.
  const Tensor input = x.clone().requires_grad_(), y = batch_norm(input, {}, {}, mean, variance, false, 0.5, 0, false);
  batch_norm(x.mul(9), {}, {}, mean, variance, true, 0.5, 0, false);
  y.sum().backward();
  CHECK(holds(y[0][0], {-3 / std::sqrt(2), -1 / std::sqrt(2)}));
  CHECK(holds(input.grad()[0].select(1, 0), {1 / std::sqrt(2), 1 / std::sqrt(250)}));
}

TEST_CASE("a large mean costs a normalisation no digits") {
  const Tensor near = sample({4, 6, 300}).mul(16).round().div(8).to(kFloat), far = near.add(4096);
  for (const Function& f :
       {AT(trained(x)), AT(trained(x.flatten(0, 1).t())), AT(group_norm(x, 3)), AT(layer_norm(x, {300}))})
    CHECK(close(f(far), f(near), 1e-3));
}

TEST_CASE("an empty batch changes no statistics and gives zero gradients") {
  const Tensor none = sample({0, 2, 3}), mean = constant({5, 5}), variance = constant({7, 7});
  CHECK(holds(slope(AT(batch_norm(none, x, {}, mean, variance, true, 0.1, 1e-5, false)), constant({1, 1})), {0, 0}));
  CHECK((holds(mean, {5, 5}) && holds(variance, {7, 7})));
  CHECK(holds(slope(AT(layer_norm(none, {3}, x)), constant({1, 1, 1})), {0, 0, 0}));
  CHECK(slope(AT(group_norm(x, 2)), none).sizes() == none.sizes());
}

TEST_CASE("a cosine stays within its bounds") {
  const Tensor rows = sample({300, 37}).to(kFloat);
  CHECK(cosine_similarity(rows, rows).max().item<float>() == 1);
  CHECK(holds(cosine_similarity(constant({0, 0}), constant({3, 4}), 0), {0}));
  CHECK(holds(pairwise_distance(constant({3, 4}), constant({0, 0}), 2, 0), {5}));
}

TEST_CASE("attention matches its definition across tiles") {
  for (const Sizes& lengths : {Sizes{1, 7}, {1, 257}, {65, 129}, {70, 150}, {261, 140}}) {
    const int64_t queries = lengths[0], keys = lengths[1];
    const Tensors inputs{sample({1, queries, 2, 9}, 1, -2, 2).transpose(1, 2), sample({1, 2, keys, 9}, 2, -2, 2),
                         sample({1, 2, 5, keys}, 3).mT()};
    const Tensor bias = sample({queries, keys}, 4), future = full({queries, keys}, -INFINITY, kDouble).triu(1);
    // The last keys alone, so that a whole first tile is masked.
    const Tensor allowed = arange(keys).ge(keys - 5);
    check_against([&](const Tensors& x) { return attended(x, future); },
                  [](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, true); }, inputs);
    check_against([&](const Tensors& x) { return attended(x, bias); },
                  [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], bias); }, inputs);
    check_against([&](const Tensors& x) { return attended(x, allowed.to(kDouble).log()); },
                  [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], allowed); }, inputs);
  }
}

TEST_CASE("one query attends to deep keys") {
  const Tensors inputs{sample({2, 2, 1, 70}, 1), sample({2, 2, 300, 70}, 2), sample({2, 2, 300, 41}, 3)};
  const Tensor bias = sample({1, 300}, 4);
  check_against([&](const Tensors& x) { return attended(x, bias); },
                [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], bias); }, inputs);
}

TEST_CASE("attention's backward shares out a long sequence, with the same bits at any thread count") {
  for (const Sizes& lengths : {Sizes{1100, 1030}, {200, 2100}, {1, 1030}}) {
    const int64_t queries = lengths[0], keys = lengths[1];
    const Tensors inputs{sample({1, 2, queries, 4}, 1), sample({1, 1, keys, 4}, 2), sample({1, 1, keys, 3}, 3)};
    for (const bool causal : {false, true}) {
      const Tensor offsets = causal ? full({queries, keys}, -INFINITY, kDouble).triu(1) : constant({0});
      check_against([&](const Tensors& x) { return attended(x, offsets); },
                    [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, causal); },
                    inputs);
    }
  }
  CHECK(same_at_any_thread_count(AT(scaled_dot_product_attention(x, x, x, {}, 0, true)),
                                 sample({1, 1, 2100, 8}).to(kFloat)));
}

TEST_CASE("one query drops what dropout would") {
  const Tensor query = sample({2, 1, 5}, 1), key = sample({2, 131, 5}, 2), value = sample({2, 131, 3}, 3);
  manual_seed(3);
  const Tensor expected = dropout((query.matmul(key.mT()) / 2).softmax(-1), 0.4, true).matmul(value);
  manual_seed(3);
  CHECK(close(scaled_dot_product_attention(query, key, value, {}, 0.4, false, 0.5), expected));
}

TEST_CASE("attention drops what dropout would, and saves no matrix of weights") {
  const std::vector<Tensor> x{sample({2, 2, 70, 5}, 1).requires_grad_(), sample({2, 2, 131, 5}, 2).requires_grad_(),
                              sample({2, 2, 131, 3}, 3).requires_grad_()};
  for (const bool twice : {false, true}) {
    const auto results = [&](const Tensor& out) {
      std::vector<Tensor> all = autograd::grad({out.square().sum()}, x, {}, true, twice);
      if (twice) all = autograd::grad({all[0].square().sum() + all[2].square().sum()}, x);
      for (Tensor& each : all) each = each.flatten();
      all.push_back(out.flatten());
      return cat(all);
    };
    manual_seed(3);
    const Tensor expected = dropout((x[0].matmul(x[1].mT()) / 2).softmax(-1), 0.4, true).matmul(x[2]);
    manual_seed(3);
    int64_t largest = 0;
    const autograd::SavedTensorHooksGuard watch(
        {[&](const Tensor& saved) { return largest = std::max(largest, saved.numel()), saved.detach(); },
         [](const auto& packed) { return std::any_cast<Tensor>(packed); }});
    const Tensor actual = scaled_dot_product_attention(x[0], x[1], x[2], {}, 0.4, false, 0.5);
    CHECK(largest == x[1].numel());
    CHECK(close(results(actual), results(expected), 1e-10));
  }
}

TEST_CASE("attention groups heads and broadcasts batches") {
  const Tensor zero = constant({0});
  check_against(
      [&](const Tensors& x) {
        return attended({x[0], x[1].repeat_interleave(3, 1), x[2].repeat_interleave(2, 1)}, zero);
      },
      [](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], {}, 0, false, std::nullopt, true); },
      {sample({2, 6, 3, 4}), sample({2, 2, 5, 4}, 2), sample({2, 3, 5, 2}, 3)});
  for (const Sizes& key : {Sizes{5, 4}, {2, 1, 1, 5, 4}, {3, 5, 4}})
    check_against([&](const Tensors& x) { return attended(x, zero); },
                  [](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
                  {sample({2, 3, 6, 4}), sample(key, 2), sample(key, 3)});
}

TEST_CASE("attention at its edges") {
  const Tensor x = sample({1, 2, 3, 4}), nothing = zeros({3, 3}, kBool);
  const Function blind = AT(scaled_dot_product_attention(x, x, x, nothing));
  CHECK((!blind(x).any().is_nonzero() && !slope(blind, x).any().is_nonzero()));
  CHECK(!scaled_dot_product_attention(x, x.narrow(2, 0, 0), x.narrow(2, 0, 0)).any().is_nonzero());
  CHECK(scaled_dot_product_attention(x.narrow(2, 0, 0), x, x).sizes() == IntArrayRef{1, 2, 0, 4});
  CHECK(!scaled_dot_product_attention(x, x, x, {}, 1.0).any().is_nonzero());
  const Tensor many = sample({400, 2}),
               dropped = scaled_dot_product_attention(many, many, ones({400, 1}, kDouble), {}, 0.5);
  CHECK((holds(dropped.mean(), {1}, 0.02) && dropped.std().item<double>() > 0.02));

  const Tensor interleaved = sample({1, 3, 2, 4}).transpose(1, 2);
  CHECK(scaled_dot_product_attention(interleaved, x, x).transpose(1, 2).is_contiguous());
}

TEST_CASE("a key or a value that is hidden may hold anything") {
  const Tensor query = sample({1, 2, 3, 4}, 1).requires_grad_(), cache = sample({1, 1, 5, 4}, 2).requires_grad_();
  const Tensor filled = tensor({true, true, true, false, false}), junk = cache.where(filled.unsqueeze(1), NAN);
  const auto attend = [&](const Tensor& keys, const Tensor& mask) {
    const Tensor out = scaled_dot_product_attention(query, keys, keys, mask, 0, !mask.defined());
    const auto slopes = autograd::grad({out.square().sum()}, {query, cache}, {}, true);
    return cat({out.flatten(), slopes[0].flatten(), slopes[1].flatten()});
  };
  for (const Tensor& mask : {Tensor(), filled, filled.to(kDouble).log()})
    CHECK(close(attend(junk, mask), attend(cache, mask)));
  CHECK(attend(junk, filled.logical_not()).slice(0, 0, 48).isnan().all().item<bool>());
}

TEST_CASE("normalisations and attention give the same bits at any thread count") {
  const auto last = [](const Tensor& x) { return x.contiguous(MemoryFormat::ChannelsLast); };
  for (const Function& f :
       {AT(trained(x, x[0].select(1, 0).select(1, 0))), AT(trained(last(x))), AT(group_norm(last(x), 2)),
        AT(layer_norm(x, {19}, x[0][0][0], x[0][0][1])), AT(scaled_dot_product_attention(x, x, x, {}, 0, true))})
    CHECK(same_at_any_thread_count(f, sample({5, 6, 141, 19}).to(kFloat)));
}

TEST_CASE("normalisations and attention refuse bad arguments, and change nothing") {
  const Tensor x = sample({2, 3, 4}), mean = constant({0, 0, 0}), variance = constant({1, 1, 1});
  CHECK_REFUSED(batch_norm(x, {}, {}, mean, sample({4}), true, 0.1, 1e-5, false), ShapeError, "running_var", "[4]");
  CHECK_REFUSED(batch_norm(x, {}, {}, mean, constant({1}).expand({3}), true, 0.1, 1e-5, false), ValueError, "expanded");
  CHECK_REFUSED(batch_norm(x, {}, {}, mean, variance, true, 0.1, -1, false), ValueError, "eps");
  CHECK_REFUSED(batch_norm(sample({1, 3}), {}, {}, mean, variance, true, 0.1, 1e-5, false), ShapeError, "single value");
  CHECK_REFUSED(batch_norm(x, {}, {}, {}, {}, false, 0.1, 1e-5, false), ValueError, "running_mean");
  CHECK(holds(mean, {0, 0, 0}));
  CHECK_REFUSED(layer_norm(x, {3}), ShapeError, "[3]");
  CHECK_REFUSED(layer_norm(x, {4}, ones({4})), TypeError, "float32");
  CHECK_REFUSED(group_norm(x, 2), ValueError, "3 channels");
  CHECK_REFUSED(scaled_dot_product_attention(x, x, x.narrow(1, 0, 2)), ShapeError, "[2, 2, 4]");
  CHECK_REFUSED(scaled_dot_product_attention(x, x, x, ones({3, 2}, kBool)), ShapeError, "mask", "[3, 2]");
  CHECK_REFUSED(scaled_dot_product_attention(x, x, x, ones({3, 3}, kBool), 0, true), ValueError, "is_causal");
}
