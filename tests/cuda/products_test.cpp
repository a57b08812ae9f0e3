// What goes to cuBLAS and cuDNN, against the CPU, over many shapes and layouts. It is run with and without
// PULLBACK_CUDA_TRIAL.

#include <algorithm>
#include <numeric>
#include <random>

#include "cuda/on_gpu.h"

namespace {

using namespace torch;
using namespace testing;
using Sizes = std::vector<int64_t>;

std::mt19937 chance(1);
int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(chance() % (high - low + 1)); }

// The same values in a layout that `seed` picks: in any order, with gaps and a misaligned start, or repeated.
Tensor relaid(const Tensor& x, unsigned seed) {
  if (x.dim() == 0 || x.numel() == 0) return x;
  std::mt19937 choices(seed);
  Sizes order(x.dim()), back(x.dim());
  std::iota(order.begin(), order.end(), 0);
  if (choices() % 2) std::shuffle(order.begin(), order.end(), choices);
  for (int64_t dim = 0; dim < x.dim(); ++dim) back[order[dim]] = dim;
  Tensor moved = x.permute(order).contiguous();
  const auto dim = static_cast<int64_t>(choices() % x.dim());
  if (choices() % 3 == 0) moved = cat({moved.narrow(dim, 0, 1), moved}, dim).narrow(dim, 1, moved.size(dim));
  if (choices() % 8 == 0) moved = moved.narrow(dim, 0, 1).expand_as(moved);
  return moved.permute(back);
}

Tensor numbers(const Sizes& sizes, ScalarType dtype) {
  const Tensor values = sample(sizes, chance());
  return dtype == kLong ? (values * 100).to(kLong) : values.to(dtype);
}

// Every algorithm that is allowed sums directly, in float32 or better, so 16-bit results differ by roundings alone.
double tolerance_for(ScalarType dtype) {
  return dtype == kFloat ? 1e-4 : dtype == kHalf ? 8 * 0x1p-10 : dtype == kBFloat16 ? 8 * 0x1p-7 : 1e-10;
}

constexpr ScalarType kDtypes[] = {kDouble, kFloat, kDouble, kFloat, kHalf, kBFloat16, kLong};

// The last GPU, since the harness's has no bfloat16.
Device either_gpu(int trial) { return {kCUDA, trial % 2 ? static_cast<int64_t>(cuda::device_count()) - 1 : 0}; }

void compare_convolutions(int first, int end) {
  for (int trial = first; trial < end; ++trial) {
    const Switches switches;
    switches->setUserEnabledCuDNN(trial % 5 != 0);
    switches->setBenchmarkCuDNN(trial % 11 == 0);
    const bool transposed = trial % 3 == 1, same = trial % 6 == 2;
    const int64_t axes = same ? 2 : between(1, 3), groups = between(1, 2), ins = between(1, 2), outs = between(1, 2);
    Sizes image{between(trial % 25 ? 1 : 0, 2), groups * ins},
        weight{groups * (transposed ? ins : outs), transposed ? outs : ins};
    Sizes stride, padding, dilation, extra;
    for (int64_t axis = 0; axis < axes; ++axis) {
      weight.push_back(between(1, 3));
      stride.push_back(between(1, 2)), dilation.push_back(between(1, axes == 3 ? 1 : 3));
      image.push_back((weight.back() - 1) * dilation.back() + between(1, 3));
      padding.push_back(between(0, transposed ? (image.back() - 1) / 2 : 2));
      extra.push_back(transposed ? between(0, std::max(stride.back(), dilation.back()) - 1) : 0);
    }
    const ScalarType dtype = kDtypes[trial % 7];
    CAPTURE(trial, image, weight, stride, padding, dilation, extra);
    const auto convolved = [&](const Tensors& x) {
      const Tensor input =
          axes == 2 && trial % 4 == 0 ? x[0].contiguous(MemoryFormat::ChannelsLast) : relaid(x[0], trial);
      return same
                 ? conv2d(input, x[1], x[2], 1, "same", dilation, groups)
                 : convolution(input, relaid(x[1], ~trial), x[2], stride, padding, dilation, transposed, extra, groups);
    };
    CHECK(agrees_with_cpu(convolved, {numbers(image, dtype), numbers(weight, dtype), numbers({groups * outs}, dtype)},
                          tolerance_for(dtype), either_gpu(trial)));
  }
}

}  // namespace

TEST_CASE("broadcast matrix products agree in any layout") {
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t least = trial % 20 == 0 ? 0 : 1, m = between(least, 4), k = between(least, 4), n = between(least, 4);
    const auto batched = [](Sizes sizes) {
      for (const int64_t size : {3, 2}) {
        if (between(0, 2) == 0) break;
        sizes.insert(sizes.begin(), between(0, 2) ? size : 1);
      }
      return sizes;
    };
    const ScalarType dtype = kDtypes[trial % 7];
    const Sizes a = batched({m, k}), b = batched({k, n});
    CAPTURE(trial, a, b);
    const auto product = [&](const Tensors& x) { return matmul(relaid(x[0], trial), relaid(x[1], ~trial)); };
    CHECK(agrees_with_cpu(product, {numbers(a, dtype), numbers(b, dtype)}, tolerance_for(dtype), either_gpu(trial)));
    const auto scaled = [&](const Tensors& x) { return addmm(x[0], relaid(x[1], trial), relaid(x[2], ~trial), 2, -1); };
    CHECK(agrees_with_cpu(scaled, {numbers({n}, dtype), numbers({m, k}, dtype), numbers({k, n}, dtype)},
                          tolerance_for(dtype), either_gpu(trial)));
  }
}

TEST_CASE("a bias agrees, wherever it and the factors start") {
  for (int trial = 0; trial < 70; ++trial) {
    const ScalarType dtype = kDtypes[trial % 7];
    const int64_t unit = trial % 3 ? 1 : 8, m = between(1, 3), k = unit * between(1, 4), n = unit * between(1, 4);
    const Sizes rows = trial % 4 ? Sizes{m + n % 2, k} : Sizes{2, m, k};
    CAPTURE(trial, rows, n);
    const auto layer = [&](const Tensors& x) {
      return linear(relaid(x[0], trial), relaid(x[1], ~trial), relaid(x[2], trial * 7));
    };
    CHECK(agrees_with_cpu(layer, {numbers(rows, dtype), numbers({n, k}, dtype), numbers({n}, dtype)},
                          tolerance_for(dtype), either_gpu(trial)));
    // In a square result, a column is as long as a row.
    const auto square = [&](const Tensors& x) { return addmm(x[0], relaid(x[1], trial), x[1].t(), 1, -2); };
    CHECK(agrees_with_cpu(square, {numbers(trial % 2 ? Sizes{n, 1} : Sizes{1, n}, dtype), numbers({n, k}, dtype)},
                          tolerance_for(dtype), either_gpu(trial)));
  }
}

TEST_CASE("convolutions agree for any steps and layout, with and without cuDNN") { compare_convolutions(0, 84); }

// A GPU makes three plans for each of these, which takes too long for its first check.
TEST_CASE("many more convolutions agree", "[.][more]") { compare_convolutions(84, 350); }

TEST_CASE("batch norm and its running statistics agree, also where the mean dwarfs the deviations") {
  for (const ScalarType dtype : {kFloat, kDouble, kHalf, kBFloat16})
    for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast})
      for (const bool training : {true, false})
        for (const double offset : {3.0, dtype == kBFloat16 ? 30.0 : dtype == kHalf ? 300.0 : 3e4}) {
          CAPTURE(dtype, format == MemoryFormat::ChannelsLast, training, offset);
          const auto normalized = [&](const Tensors& x) {
            const Tensor mean = x[1].detach() + offset, variance = x[1].detach().abs() + 1;
            const Tensor result =
                batch_norm(x[0].contiguous(format), x[1], x[2], mean, variance, training, 0.3, 1e-3, true);
            return cat({result.flatten(), mean.to(dtype), variance.to(dtype)});
          };
          const ScalarType wide = dtype == kDouble ? kDouble : kFloat;
          const Tensor images = (numbers({4, 8, 5, 2}, kDouble) + offset).to(dtype);
          CHECK(agrees_with_cpu(normalized, {images, numbers({8}, wide), numbers({8}, wide)}, tolerance_for(dtype)));
        }
}

TEST_CASE("16-bit attention agrees for any heads, lengths and layout") {
  struct Case {
    int64_t samples, heads, key_heads, queries, keys, depth, value_depth;
  };
  // A GPU compiles two kernels for each.
  constexpr Case kCases[] = {{2, 2, 2, 9, 9, 8, 8},     {1, 4, 2, 5, 70, 16, 24},    {2, 1, 1, 70, 5, 24, 8},
                             {1, 3, 1, 2, 2, 128, 128}, {1, 2, 2, 130, 130, 64, 64}, {1, 2, 2, 1, 6, 8, 8},
                             {1, 1, 1, 4, 4, 12, 136}};
  for (int trial = 0; trial < 2 * std::ssize(kCases); ++trial) {
    const Case sizes = kCases[trial / 2];
    const ScalarType dtype = trial % 3 ? kBFloat16 : kHalf;
    const Switches switches;
    switches->setDeterministicAlgorithms(trial % 5 == 0);
    CAPTURE(trial);
    const auto attended = [&](const Tensors& x) {
      const Tensor query = x[0].transpose(1, 2), key = trial % 4 == 3 ? x[1].detach() : x[1];
      return scaled_dot_product_attention(query, relaid(key, trial), relaid(x[2], ~trial), {}, 0, trial % 2 == 1,
                                          trial % 3 == 2 ? std::optional(0.7) : std::nullopt, /*enable_gqa=*/true);
    };
    CHECK(agrees_with_cpu(attended,
                          {numbers({sizes.samples, sizes.queries, sizes.heads, sizes.depth}, dtype),
                           numbers({sizes.samples, sizes.key_heads, sizes.keys, sizes.depth}, dtype),
                           numbers({sizes.samples, sizes.key_heads, sizes.keys, sizes.value_depth}, dtype)},
                          tolerance_for(dtype)));
  }
}

TEST_CASE("max pooling without a gradient agrees, lets NaN win, and keeps minus infinity") {
  const NoGradGuard no_grad;
  const Tensor images = numbers({2, 3, 7, 6}, kFloat);
  images[1][2][3][3] = NAN;
  images[0][1].fill_(-INFINITY);
  for (const Tensor& given : {images, images.contiguous(MemoryFormat::ChannelsLast), images[1]})
    for (const bool ceil_mode : {false, true})
      CHECK(agrees_with_cpu(
          [&](const Tensors& x) {
            return max_pool2d(x[0], {3, 2}, 2, 1, 1, ceil_mode);
          },
          {given}, 0));
  CHECK(agrees_with_cpu([](const Tensors& x) { return max_pool1d(x[0], 2); }, {images[0]}, 0));
}
