// The kernels against the CPU's, at sizes that the op table's small shapes miss: several blocks, vectors and their
// tails, lines that are cut into chunks, and tiles. It uses the public API alone, so it runs on a real GPU too.

#include <torch/torch.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

#include "support/testing.h"

namespace {

using namespace torch;

/// Makes the same operands on either device.
class Operands {
 public:
  Operands(Device device, ScalarType dtype) : device(device), dtype(dtype) {}

  /// From -1 to 1, with a gradient.
  Tensor operator()(IntArrayRef sizes) { return leaves.emplace_back(fixed(sizes).requires_grad_()); }
  Tensor fixed(IntArrayRef sizes) { return next(sizes).to(dtype).to(device); }
  /// Whole numbers from zero up to `bound`.
  Tensor below(int64_t bound, IntArrayRef sizes) { return ((next(sizes) + 1) / 2 * bound).to(kLong).to(device); }
  /// Few distinct values, among them NaN, infinities and both zeros.
  Tensor odd(IntArrayRef sizes) {
    const Tensor values = tensor({-INFINITY, -2.f, -0.f, 0.f, 1.f, 1.f, 3.f, INFINITY, NAN});
    return values.take(below(values.numel(), sizes).cpu()).to(dtype).to(device);
  }
  /// A few NaNs among many ties.
  Tensor tied(IntArrayRef sizes) { return below(5, sizes).to(dtype).masked_fill(below(3000, sizes) == 0, NAN); }
  TensorOptions options() const { return TensorOptions().dtype(dtype).device(device); }

  const Device device;
  const ScalarType dtype;
  std::vector<Tensor> leaves;

 private:
  Tensor next(IntArrayRef sizes) { return testing::sample(sizes, ++seed_); }

  uint64_t seed_ = 0;
};

struct Results : std::vector<Tensor> {
  Results(const Tensor& one) : vector(1, one) {}
  Results(const std::tuple<Tensor, Tensor>& two) : vector{std::get<0>(two), std::get<1>(two)} {}
};

struct Case {
  const char* text;
  Results (*run)(Operands&);
};
#define CASE(...)                                                     \
  Case {                                                              \
#__VA_ARGS__, [](Operands & x) -> Results { return __VA_ARGS__; } \
  }

Results results_and_gradients(const Case& test, Device device, ScalarType dtype) {
  manual_seed(7);
  Operands operands(device, dtype);
  Results results = test.run(operands);
  if (!results[0].requires_grad()) return results;
  results[0].backward(operands.fixed(results[0].sizes()).to(results[0].scalar_type()));
  for (const Tensor& leaf : operands.leaves) results.push_back(leaf.grad());
  return results;
}

/// `ulps` counts the dtype's epsilon, times the larger of 1 and the value. Whole numbers must be equal.
void check_cases(std::initializer_list<ScalarType> dtypes, double ulps, std::initializer_list<Case> cases) {
  for (const Case& test : cases)
    for (const ScalarType dtype : dtypes) {
      const Results expected = results_and_gradients(test, kCPU, dtype);
      const Results actual = results_and_gradients(test, kCUDA, dtype);
      for (size_t i = 0; i < expected.size(); ++i) {
        const ScalarType own = expected[i].scalar_type();
        const double epsilon = own == kDouble ? 0x1p-52 : own == kFloat ? 0x1p-23 : own == kHalf ? 0x1p-10 : 0x1p-7;
        const bool agrees = actual[i].is_cuda() && actual[i].scalar_type() == own &&
                            actual[i].sizes() == expected[i].sizes() &&
                            (isFloatingType(own) ? testing::close(actual[i], expected[i], ulps * epsilon)
                                                 : actual[i].cpu().equal(expected[i]));
        INFO(test.text << " in " << dtype << ", result " << i);
        CHECK(agrees);
      }
    }
}

Tensor channels_last(const Tensor& images) { return images.contiguous(MemoryFormat::ChannelsLast); }

template <class Optimizer, class Options>
Tensor stepped(Operands& x, const Options& options) {
  for (int64_t i = 0; i < 70; ++i) x({i % 9 ? i : 300 * i + 1});
  // A parameter that is not aligned, and that shares its memory with the one before it.
  x.leaves.push_back(x.leaves.back().detach().slice(0, 1).requires_grad_());
  Optimizer optimizer(x.leaves, options);
  for (int step = 0; step < 2; ++step) {
    for (Tensor& parameter : x.leaves) parameter.mutable_grad() = x.fixed(parameter.sizes());
    optimizer.step();
  }
  return cat(x.leaves).detach();
}

}  // namespace

TEST_CASE("copies, casts and fills are exact in every layout") {
  check_cases({kFloat, kDouble, kHalf, kByte}, 0,
              {
                  CASE(x.below(200, {70, 45}).to(x.dtype).t().contiguous()),
                  CASE(channels_last(x.below(200, {3, 37, 6, 7}).to(x.dtype))),
                  CASE(x.below(200, {9, 64}).to(x.dtype).slice(1, 16, 48).contiguous()),
                  CASE(x.below(200, {9, 64}).to(x.dtype).slice(1, 2, 34).contiguous()),
                  CASE(x.below(200, {3, 1, 16}).to(x.dtype).expand({3, 5, 16}).flip({0})),
                  CASE(x.below(200, {3, 20, 16}).to(x.dtype).flip({0, 2})),
                  CASE(x.below(200, {2, 30, 17}).to(x.dtype).transpose(1, 2).tril(2)),
                  CASE(constant_pad_nd(x.below(200, {9, 32}).to(x.dtype), {16, 3, 1, 0}, 7)),
                  CASE(full({4096}, 3, x.options())),
                  CASE(arange(250, x.options())),
              });
  check_cases({kBool, kByte, kChar, kShort, kUInt16, kInt, kLong, kHalf, kBFloat16, kFloat, kDouble}, 0,
              {
                  CASE((x.below(600, {5, 8}) * 111 - 30000).to(x.dtype).to(kFloat)),
                  CASE((x.below(600, {5, 8}) * 0.37 - 90).to(x.dtype).to(kDouble)),
                  CASE((x.below(600, {5, 7}).to(kDouble) * 0.37).to(x.dtype).to(kHalf)),
                  CASE((x.below(3, {5, 7}) / 0).to(x.dtype).to(kLong)),
              });
}

TEST_CASE("each elementwise kernel gives the CPU's values") {
  check_cases({kFloat, kDouble, kHalf, kBFloat16}, 0,
              {
                  CASE(x({65539}) * x({65539})),
                  CASE(x({140001}).slice(0, 1) - x({140000})),
                  CASE(addcmul(x.fixed({6, 5, 8}), x.fixed({5, 1}), x.fixed({8}), 2)),
                  CASE(where(x.fixed({9, 12}) > 0, x({9, 12}), x({12, 9}).t())),
                  CASE(x.fixed({40}) / x.fixed({})),
                  CASE(maximum(x.odd({400}), x.odd({400}))),
                  CASE(x.odd({400}).relu().signbit()),
                  CASE(x.odd({400}) <= x.odd({400})),
              });
}

TEST_CASE("reductions agree by rows, by columns and in chunks") {
  check_cases({kFloat, kHalf}, 1,
              {
                  CASE(x({40000}).sum()),
                  CASE(x({70000}).mean()),
                  CASE(x({40001}).norm(1)),
                  CASE(x({3000, 37}).sum(0)),
                  CASE(x({9000, 3}).sum(0)),
                  CASE(x({300, 70}).sum(1)),
                  CASE(x({7, 5, 36, 4}).permute({2, 1, 3, 0}).sum({0, 3})),
                  CASE(x({5, 1}).expand({5, 300}).sum(0)),
                  CASE(x.tied({40, 1000}).amax(1)),
                  CASE(x.tied({1000, 40}).nansum(0)),
                  CASE(x.fixed({0, 3}).sum(0)),
                  CASE(var_mean(x.fixed({20, 6, 48}) + 100, {0, 2})),
                  CASE(var_mean(x.odd({200, 2}), {1})),
              });
  check_cases({kDouble}, 64, {CASE(var_mean(x.fixed({20000, 2}) + 1e9, {0})), CASE(x({3, 20000}).norm(2, 1))});
  check_cases({kFloat, kDouble, kLong, kByte}, 0,
              {
                  CASE(x.below(5, {40, 1000}).to(x.dtype).min(1)),
                  CASE(x.below(50, {20000}).to(x.dtype).max(0)),
                  CASE(x.below(50, {20000}).to(x.dtype).sum()),
                  CASE(x.below(2, {700, 9}).to(x.dtype).count_nonzero(0)),
              });
}

TEST_CASE("scans carry their totals between rounds and chunks") {
  check_cases({kFloat, kDouble}, 512,
              {
                  CASE(x({2, 9000}).cumsum(1)),
                  CASE(x({2, 700, 3}).cumsum(1)),
                  CASE(x({70, 5}).cumsum(1)),
                  CASE((x({300, 2}) / 50 + 1).cumprod(0)),
                  CASE(x.fixed({2, 4500}).logcumsumexp(1)),
                  CASE(x.odd({40, 9}).logcumsumexp(1)),
                  CASE(x.tied({3, 5000}).cummax(1)),
                  CASE(x.tied({1500, 3}).cummin(0)),
                  CASE(x.tied({1500, 9}).max(0)),
                  CASE(x.odd({90, 5}).min(1)),
              });
  check_cases({kLong}, 0,
              {
                  CASE(x.below(9, {5000}).cumsum(0)),
                  CASE(x.below(9, {2, 5000}).cumsum(1)),
                  CASE((x.below(9, {3, 100}) * 2 + 1).cumprod(1)),
                  CASE(x.below(900, {3, 100}).cummax(1)),
              });
}

TEST_CASE("sorts are stable, and put NaN last") {
  check_cases({kFloat, kDouble}, 0,
              {
                  CASE(x.odd({7, 300}).sort(1)),
                  CASE(x.odd({3, 50, 4}).sort(1, true)),
                  CASE(x({5, 400}).topk(7)),
                  CASE(x.odd({60, 6}).median(1)),
                  CASE(x.odd({60, 3}).nanmedian(1)),
                  CASE(x.odd({300, 5}).mode(0)),
                  CASE((x.below(99, {4, 90}) - 50).sort(1)),
                  CASE((x.below(99, {4, 90}) - 50).to(kInt).sort(1, true)),
                  CASE(searchsorted(std::get<0>(x.odd({3, 50}).sort()), x.odd({3, 200}), false, true)),
                  CASE(histc(x.fixed({20000}), 10, -0.9, 0.9)),
                  CASE(histc(x.fixed({3000}), 5000)),
              });
}

TEST_CASE("values for one element arrive in order") {
  check_cases({kFloat, kDouble, kHalf}, 0,
              {
                  CASE(embedding(x({50, 24}), x.below(50, {9, 40}))),
                  CASE(x({7, 30}).index_select(1, x.below(30, {80}))),
                  CASE(x({7, 30}).gather(1, x.below(30, {7, 80}))),
                  CASE(x.fixed({9, 5}).index_copy(0, x.below(9, {600}), x.fixed({600, 5}))),
                  CASE(x.fixed({7, 9}).scatter(1, x.below(9, {7, 9}), 2)),
                  CASE(x.odd({40, 9}).scatter_reduce(1, x.below(9, {40, 9}), x.odd({40, 9}), "amax")),
                  CASE(x({6, 7, 8}).permute({2, 0, 1}).take(x.below(336, {20}))),
                  CASE(x({30, 40}).masked_select(x.below(2, {30, 40}) == 0)),
                  CASE(x.below(2, {5, 30, 7}).nonzero()),
                  CASE(x.below(40, {3000}).bincount()),
                  CASE(x({40}).as_strided({10, 20}, {2, 1})),
              });
  // Long runs are summed in pieces.
  check_cases(
      {kFloat, kDouble}, 128,
      {
          CASE(embedding(x({3, 8}), x.below(3, {900}))),
          CASE(std::get<0>(embedding_bag(x({20, 8}), x.below(20, {900}), x.below(1, {1}), false, 0, false, x({900})))),
      });
}

TEST_CASE("a seed gives the CPU's draws") {
  check_cases({kFloat}, 0,
              {
                  CASE(rand({1003}, x.options())),
                  CASE(randn({1011}, x.options())),
                  CASE(empty({1002}, x.options()).slice(0, 1).normal_(2, 3)),
                  CASE(empty({1003}, x.options()).exponential_(3)),
                  CASE(dropout(x({1003}), 0.3, true)),
                  CASE(randint(-5, 90, {1003}, x.options().dtype(kLong))),
                  CASE(randint(int64_t{1} << 50, {1003}, x.options().dtype(kLong))),
                  CASE(randperm(3000, x.options().dtype(kLong))),
                  CASE(multinomial(x.fixed({5, 300}).relu(), 200, true)),
                  CASE(poisson(x.below(40, {1003}).to(kFloat))),
              });
  check_cases({kDouble}, 8,
              {
                  CASE(rand({1003}, x.options())),
                  CASE(randn({1003}, x.options())),
                  CASE(empty({1003}, x.options()).exponential_(3)),
                  CASE(empty({1003}, x.options()).bernoulli_(0.3)),
                  CASE(empty({1003}, x.options()).cauchy_()),
                  CASE(empty({1003}, x.options()).geometric_(0.2)),
              });
}

TEST_CASE("softmax and the normalisations agree for every size of team") {
  check_cases({kFloat, kDouble}, 256,
              {
                  CASE(x({70, 10}).log_softmax(1)),
                  CASE(x({5, 600}).softmax(1)),
                  CASE(x({2, 2500}).log_softmax(1)),
                  CASE(x({2, 90, 45}).softmax(1)),
                  CASE(x({2, 900, 3}).softmax(1)),
                  CASE(x.odd({90, 2}).softmax(1)),
                  CASE(layer_norm(x({600, 40}), {40}, x({40}), x({40}))),
                  CASE(rms_norm(x({3, 2500}), {2500}, x({2500}))),
                  CASE(layer_norm(x({9, 40}) + 1e5, {40}, x({40}), x({40}))),
                  CASE(group_norm(x({3, 4, 9, 8}) + 1e5, 2, x({4}), x({4}))),
                  CASE(group_norm(x({3, 12, 9, 8}), 4, x({12}), x({12}))),
                  CASE(group_norm(channels_last(x({3, 40, 9, 11})), 4, x({40}), x({40}))),
                  CASE(batch_norm(x({3, 2, 50, 50}), {}, {}, {}, {}, true, 0.1, 1e-5, false)),
                  CASE(batch_norm(x({600, 35}), x({35}), {}, {}, {}, true, 0.1, 1e-5, false)),
                  CASE(batch_norm(channels_last(x({4, 6, 9, 9})), x({6}), x({6}), x.fixed({6}), x.fixed({6}) + 2, false,
                                  0.1, 1e-5, false)),
              });
}

TEST_CASE("attention and distances agree across tiles") {
  check_cases({kFloat, kDouble}, 64,
              {
                  CASE(scaled_dot_product_attention(x({2, 2, 70, 20}), x({2, 2, 131, 20}), x({2, 2, 131, 70}))),
                  CASE(scaled_dot_product_attention(x({1, 4, 130, 72}), x({1, 2, 140, 72}), x({1, 2, 140, 8}), {}, 0,
                                                    true, {}, true)),
                  CASE(scaled_dot_product_attention(x({1, 140, 2, 8}).transpose(1, 2), x.fixed({1, 2, 66, 8}),
                                                    x({1, 2, 66, 8}), {}, 0, true)),
                  CASE(scaled_dot_product_attention(x({1, 2, 70, 8}), x({1, 2, 70, 8}), x({1, 2, 70, 8}),
                                                    x.below(40, {70, 70}) == 0)),
                  CASE(scaled_dot_product_attention(x({1, 2, 70, 8}), x({1, 2, 70, 8}), x.fixed({1, 2, 70, 8}),
                                                    x.fixed({2, 70, 70}))),
                  CASE(cdist(x.fixed({2, 70, 19}), x.fixed({2, 67, 19}), 1)),
                  CASE(cdist(x.fixed({70, 19}), x.fixed({67, 19}), 2, 2)),
                  CASE(cdist(x({2, 270, 5}), x({2, 9, 5}))),
                  CASE(cdist(x({2, 3, 1100}), x({2, 2, 1100}))),
              });
}

TEST_CASE("16-bit floats pass through the dense maps, the norms, softmax and the pools") {
  check_cases({kHalf, kBFloat16}, 0,
              {
                  CASE(x({70005}).relu() + x({70005})),
                  CASE(x({64}).to(kFloat).mul(1.37).to(x.dtype)),
                  CASE(x.odd({64}).to(kFloat).to(kBFloat16).to(kHalf)),
                  CASE(x.fixed({72}).slice(0, 4, 68).mul_(x.fixed({64}))),
                  CASE(max_pool2d(channels_last(x({2, 5, 9, 12})), 3, 2, 1)),
                  CASE(max_pool2d_with_indices(x.odd({2, 3, 9, 8}), 2)),
              });
  check_cases(
      {kHalf, kBFloat16}, 2,
      {
          CASE(gelu(x({512}), "tanh")),
          CASE(x({5, 600}).softmax(1)),
          CASE(x({2, 90, 5}).log_softmax(1, kFloat)),
          CASE(x({70, 10}).log_softmax(1)),
          CASE(layer_norm(x({600, 40}), {40}, x({40}), x({40}))),
          CASE(rms_norm(x({3, 2500}), {2500}, x({2500}))),
          CASE(group_norm(x({3, 4, 9, 8}) + 30, 2, x({4}), x({4}))),
          CASE(batch_norm(x({3, 2, 50, 50}), {}, {}, {}, {}, true, 0.1, 1e-5, false)),
          CASE(batch_norm(channels_last(x({4, 40, 9, 9})), x({40}), x({40}), {}, {}, true, 0.1, 1e-5, false)),
          CASE(avg_pool2d(x({2, 3, 9, 12}), 3, 2, 1)),
          CASE(scaled_dot_product_attention(x({1, 2, 70, 8}), x({1, 2, 70, 8}), x({1, 2, 70, 8}), {}, 0.2, true)),
      });
}

TEST_CASE("cross-entropy agrees on rows of any length and alignment") {
  check_cases(
      {kFloat, kDouble, kHalf, kBFloat16}, 8,
      {
          CASE(cross_entropy_loss(x({9, 1003}) * 9, x.below(1003, {9}), {}, Reduction::None)),
          CASE(cross_entropy_loss(x({40, 131}), x.below(3, {40}), x({131}) + 2, Reduction::Mean, 1)),
          CASE(cross_entropy_loss(x({1, 140001}), x.below(140001, {1}))),
          CASE(cross_entropy_loss(x({6, 140}).slice(0, 1).slice(1, 3), x.below(137, {5}), {}, Reduction::Sum)),
          CASE(cross_entropy_loss(x.odd({200, 129}).requires_grad_(), x.below(3, {200}), {}, Reduction::None, 2)),
      });
}

TEST_CASE("attention drops the CPU's weights, and passes over hidden keys that are not finite") {
  const auto spoiled = [](const Tensor& t) { return t.index_fill(2, tensor({67}).to(t.device()), NAN); };
  for (const ScalarType dtype : {kFloat, kDouble}) {
    Operands x(kCUDA, dtype);
    const Tensor query = x({1, 1, 66, 4}), key = x({1, 1, 70, 4}), value = x({1, 1, 70, 4});
    const Tensor open = arange(70, kCUDA) != 67, seed = x.fixed({1, 1, 66, 4});
    for (const Tensor& mask : {Tensor(), open, open.to(dtype).log()}) {
      const auto results = [&](const Tensor& keys, const Tensor& values) {
        const Tensor out = scaled_dot_product_attention(query, keys, values, mask, 0, !mask.defined());
        const std::vector<Tensor> grads = autograd::grad({out}, x.leaves, {seed});
        return cat({out, grads[0], grads[1], grads[2]}, 2).cpu();
      };
      CHECK(results(spoiled(key), spoiled(value)).equal(results(key, value)));
    }
    CHECK(scaled_dot_product_attention(query, key, spoiled(value)).isnan().all().item<bool>());
  }
  check_cases(
      {kFloat, kDouble}, 64,
      {
          CASE(scaled_dot_product_attention(x({2, 2, 70, 8}), x({2, 1, 131, 8}), x({2, 1, 131, 8}), {}, 0.3)),
          CASE(scaled_dot_product_attention(x({1, 2, 70, 8}), x({1, 2, 70, 8}), x({1, 2, 70, 8}), {}, 0.9, true)),
      });
}

TEST_CASE("clipping measures and scales more gradients than one launch holds") {
  for (const double p : {1., 2., 3., double{INFINITY}}) {
    const auto clipped = [&](Device device) {
      std::vector<Tensor> parameters;
      for (int64_t i = 0; i < 400; ++i) {
        const ScalarType dtype = i % 40 == 1 ? kDouble : i % 40 == 2 ? kBFloat16 : kFloat;
        const Tensor values = testing::sample({i == 5 ? 20002 : i % 7 + 2}, i).to(device, dtype);
        parameters.push_back(zeros_like(values).slice(0, 1, std::nullopt, i == 5 || i % 3 ? 1 : 2).requires_grad_());
        parameters.back().mutable_grad() = values.slice(0, 1, std::nullopt, i == 5 || i % 3 ? 1 : 2);
      }
      std::vector<Tensor> results{tensor({nn::utils::clip_grad_norm_(parameters, 0.5, p)}, kDouble)};
      for (const Tensor& parameter : parameters) results.push_back(parameter.grad().to(kCPU, kDouble));
      return cat(results);
    };
    CHECK(testing::close(clipped(kCUDA), clipped(kCPU), 1e-12));
  }
}

TEST_CASE("pools choose the CPU's winners") {
  check_cases({kFloat, kDouble}, 0,
              {
                  CASE(max_pool2d(x({2, 3, 17, 19}).round(), {3, 2}, {2, 1}, {1, 1}, {2, 3}, true)),
                  CASE(max_pool2d(channels_last(x({2, 5, 9, 12})), 3, 2, 1)),
                  CASE(max_pool3d(x({2, 2, 7, 8, 9}).round(), {2, 3, 4}, {1, 2, 3}, {1, 0, 2})),
                  CASE(max_pool2d(x({1, 1, 40, 40}), 17, 9)),
                  CASE(max_pool2d(x({2, 3, 11, 14}), {2, 3}, {3, 3}, {1, 0})),
                  CASE(max_pool2d_with_indices(x.odd({2, 3, 9, 9}), 2, 1, 1)),
                  CASE(adaptive_max_pool2d(x({2, 3, 17, 5}), {5, 7})),
              });
}

TEST_CASE("resampling and losses agree") {
  check_cases({kFloat, kDouble}, 64,
              {
                  CASE(avg_pool3d(x({2, 2, 7, 8, 9}), 3, 2, 1)),
                  CASE(adaptive_avg_pool2d(x({2, 3, 9, 150}), {2, 4})),
                  CASE(adaptive_avg_pool2d(channels_last(x({2, 3, 9, 150})), {2, 4})),
                  CASE(upsample_bicubic2d(channels_last(x({2, 3, 6, 7})), {15, 11}, false)),
                  CASE(reflection_pad1d(x({2, 3, 50}), {4, 9})),
                  CASE(grid_sampler(x({2, 11, 5, 6}), x.fixed({2, 9, 8, 2}) * 1.5, 2, 2, false)),
                  CASE(grid_sampler(x({2, 3, 2, 2}), x({2, 20, 20, 2}) * 1.5, 0, 0, true)),
                  CASE(grid_sampler(x({2, 3, 4, 5, 6}), x({2, 4, 5, 6, 3}) * 1.5, 0, 1, false)),
                  CASE(binary_cross_entropy_with_logits(x({1003}), x.fixed({1003}).abs(), {}, x.fixed({1003}) + 2, 0)),
                  CASE(huber_loss(x({1004}).slice(0, 1), x({1003}), 1, 0.5)),
                  CASE(cross_entropy_loss(x({30, 7, 11}), x.below(7, {30, 11}), {}, 1, 3)),
                  CASE(ctc_loss(x({200, 2, 9}).log_softmax(2), x.below(8, {2, 140}) + 1, {200, 90}, {140, 0})),
              });
}

TEST_CASE("optimizers step more parameters than one launch holds") {
  using namespace optim;
  check_cases({kFloat, kDouble}, 0,
              {
                  CASE(stepped<SGD>(x, SGDOptions(0.1).momentum(0.9).nesterov(true).weight_decay(0.1))),
                  CASE(stepped<AdamW>(x, AdamWOptions(0.1).amsgrad(true))),
                  CASE(stepped<RMSprop>(x, RMSpropOptions(0.1).centered(true).momentum(0.5))),
                  CASE(stepped<Adagrad>(x, AdagradOptions(0.1))),
                  CASE(stepped<NAdam>(x, NAdamOptions(0.1))),
                  CASE(stepped<RAdam>(x, RAdamOptions(0.1))),
                  CASE(stepped<Adadelta>(x, AdadeltaOptions(1).eps(1e-2))),
              });
}

TEST_CASE("empty operands launch nothing, or give the identity") {
  check_cases({kFloat}, 0,
              {
                  CASE((x({0, 3}) * x({3})).t().contiguous().flip({0}).tril().softmax(1).cumsum(0)),
                  CASE(x.fixed({2, 0}).prod(1)),
                  CASE(var_mean(x.fixed({2, 0}), {1}, false)),
                  CASE(x({4, 0}).sort(1)),
                  CASE(x({4, 3}).index_select(0, x.below(4, {0}))),
                  CASE(x.below(1, {9}).nonzero()),
                  CASE(searchsorted(x.fixed({0}), x.fixed({3}))),
                  CASE(randperm(0, x.options().dtype(kLong)) + randn({0}, x.options())),
                  CASE(max_pool2d(x({0, 2, 4, 4}), 2)),
                  CASE(adaptive_max_pool2d(x({1, 2, 4, 4}), {0, 2})),
                  CASE(adaptive_avg_pool2d(x({1, 2, 4, 4}), {0, 2})),
                  CASE(grid_sampler(x({1, 2, 4, 4}), x.fixed({1, 0, 3, 2}), 0, 0, false)),
                  CASE(cdist(x.fixed({3, 0}), x.fixed({2, 0}), 1)),
                  CASE(cross_entropy_loss(x({0, 3}), x.below(3, {0}))),
                  CASE(huber_loss(x({0}), x({0}))),
              });
}

TEST_CASE("random layouts agree") {
  std::mt19937 engine(5);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(engine() % bound); };
  constexpr int64_t kSizes[] = {1, 2, 3, 4, 8, 13, 16, 36};
  constexpr ScalarType kDtypes[] = {kFloat, kFloat, kHalf, kDouble, kInt, kShort, kBool};
  const Tensor pool = randint(-2, 3, {1 << 16});
  for (int round = 0; round < 300; ++round) {
    // Strides that nest in any order, some with gaps and some of zero.
    std::vector<int64_t> sizes(1 + below(4)), strides(sizes.size()), order(sizes.size()), dims;
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), engine);
    int64_t span = 1;
    for (const int64_t dim : order) {
      sizes[dim] = span > 500 ? 2 : kSizes[below(std::size(kSizes))];
      strides[dim] = below(8) ? span : 0;
      span *= sizes[dim] + (below(4) ? 0 : 1);
      if (dims.empty() || below(2)) dims.push_back(dim);
    }
    std::rotate(dims.begin(), dims.begin() + below(std::ssize(dims)), dims.end());
    dims.resize(1 + below(std::ssize(dims)));
    const int64_t offset = below(2) ? 0 : below(9), dim = dims[0];
    const Tensor memory = pool.slice(0, 0, span + offset).to(kDtypes[below(std::size(kDtypes))]);
    const Tensor index = randint(sizes[dim], sizes);
    const auto results = [&](Device device) {
      const Tensor x = memory.to(device).as_strided(sizes, strides, offset), at = index.to(device);
      return std::vector<Tensor>{x.contiguous(),
                                 x.to(kBFloat16),
                                 x.flip(dims),
                                 x * x.amax(dims, true),
                                 x.sum(dims),
                                 x.gather(dim, at),
                                 x.scatter(dim, at, x),
                                 x.scatter_add(dim, at, x),
                                 x.cumsum(dim),
                                 x.to(kFloat).argmax(dim),
                                 x.to(kDouble).argsort(dim)};
    };
    const std::vector<Tensor> expected = results(kCPU), actual = results(kCUDA);
    for (size_t i = 0; i < expected.size(); ++i) {
      INFO("result " << i << " of " << memory.scalar_type() << IntArrayRef(sizes) << " with strides "
                     << IntArrayRef(strides) << " along " << IntArrayRef(dims));
      CHECK(actual[i].cpu().equal(expected[i]));
    }
  }
}

TEST_CASE("too many dimensions that cannot be merged are refused") {
  const std::vector<int64_t> sizes(26, 2), strides(26, 1);
  CHECK_REFUSED(zeros({27}, kCUDA).as_strided(sizes, strides).sum(), NotImplementedError, "25 dimensions");
}

TEST_CASE("a search of a long tensor names the first offender") {
  const Tensor values = ones({40000}, kCUDA);
  values[31000] = -2, values[39000] = -3;
  CHECK_REFUSED(poisson(values), ValueError, "-2");
  CHECK_REFUSED(values.to(kLong).bincount(), Error, "-2");
  CHECK_REFUSED(multi_margin_loss(zeros({2, 3}, kCUDA), tensor({1, 5}).cuda()).cpu(), IndexError, "5");
}
