#include "pullback/ops/products.h"

#include <any>
#include <limits>
#include <vector>

#include "pullback/engine/autograd.h"
#include "pullback/engine/saved_tensor_hooks.h"
#include "pullback/ops/convolution.h"
#include "support/results.h"

using namespace pullback;
using testing::constant;
using testing::holds;
using testing::sample;

namespace {

using Sizes = std::vector<int64_t>;

Tensor gradient_of_sum(const Tensor& result, const Tensor& input) { return autograd::grad({result.sum()}, {input})[0]; }

}  // namespace

TEST_CASE("products have their textbook values") {
  const Tensor a = constant({1, 2, 3, 4}, {2, 2}), u = constant({1, -1}), v = constant({2, 5});
  CHECK(holds(mm(a, a), {7, 10, 15, 22}));
  CHECK(holds(mv(a, u), {-1, -1}));
  CHECK(holds(matmul(u, a), {-2, -2}));
  CHECK(holds(dot(u, v), {-3}));
  CHECK(holds(inner(a, a), {5, 11, 11, 25}));
  CHECK(holds(outer(u, v), {2, 5, -2, -5}));
  CHECK(holds(kron(a, u), {1, -1, 2, -2, 3, -3, 4, -4}));
  CHECK(holds(cross(constant({1, 2, 3}), constant({4, 5, 6})), {-3, 6, -3}));
  CHECK(holds(addmm(u, a, a, 2, -1), {-5, -12, -13, -24}));
  CHECK(holds(addr(a, u, v), {3, 7, 1, -1}));
  CHECK(holds(addbmm(u, a.expand({3, 2, 2}), a.expand({3, 2, 2})), {22, 29, 46, 65}));
  CHECK(holds(linear(u, a, v), {1, 4}));
  CHECK(holds(bilinear(u, v, a.unsqueeze(0), constant({1})), {-13}));
  CHECK(holds(trace(a), {5}));
  CHECK(holds(matrix_power(a, 0), {1, 0, 0, 1}));
  CHECK(holds(matrix_power(a, 3), {37, 54, 81, 118}));
  CHECK(holds(matrix_power(a, -2), {5.5, -2.5, -3.75, 1.75}));
  CHECK(holds(a.clone().addmm_(a, a), {8, 12, 18, 26}));
  Tensor out = constant({});
  CHECK(holds(mm_out(out, a, a), {7, 10, 15, 22}));
}

TEST_CASE("matmul broadcasts batches and drops a vector's dimension") {
  const std::vector<std::vector<Sizes>> cases{{{3}, {3}, {}},
                                              {{5, 2, 3}, {3}, {5, 2}},
                                              {{3}, {5, 3, 4}, {5, 4}},
                                              {{6, 1, 2, 3}, {5, 3, 4}, {6, 5, 2, 4}},
                                              {{0, 2, 3}, {1, 3, 4}, {0, 2, 4}}};
  for (const auto& sizes : cases) CHECK(matmul(sample(sizes[0]), sample(sizes[1])).sizes().vec() == sizes[2]);
  CHECK(holds(mm(sample({2, 0}), sample({0, 1})), {0, 0}));
}

TEST_CASE("an addend scaled by zero is not read") {
  const Tensor a = constant({2}, {1, 1});
  CHECK(holds(addmm(constant({std::numeric_limits<double>::quiet_NaN()}), a, a, 0), {4}));
}

TEST_CASE("narrow dtypes sum in wide ones") {
  const Tensor ones = constant({1}).expand({3000});
  for (const ScalarType dtype : {kHalf, kBFloat16, kInt, kByte}) {
    const Tensor total = dot(ones.to(dtype), ones.to(dtype));
    CHECK(testing::same_bits(total, constant({3000}).to(kLong).to(dtype).squeeze()));
  }
  const Tensor large = constant({1 << 30}).to(kLong).add(1);
  CHECK(dot(large, large).item<int64_t>() == (int64_t{1} << 60) + (int64_t{1} << 31) + 1);
}

TEST_CASE("autocast lowers products and convolutions, and gradients come back in full precision") {
  const Tensor weight = sample({2, 2, 1}).to(kFloat).requires_grad_(), input = sample({1, 2, 2}).to(kFloat);
  const AutocastGuard guard(kBFloat16);
  for (const Tensor& result : {matmul(input, weight), conv1d(input, weight)}) {
    CHECK(result.scalar_type() == kBFloat16);
    CHECK(gradient_of_sum(result, weight).scalar_type() == kFloat);
  }
}

TEST_CASE("autocast saves a weight itself and no cast of it, with the gradients of the cast") {
  const Tensor weight = sample({6, 5}, 1).to(kFloat).requires_grad_(),
               x = sample({3, 5}, 2).to(kFloat).requires_grad_();
  const auto slopes = [&](const Tensor& y) {
    const auto first = autograd::grad({y.to(kFloat).square().sum()}, {x, weight}, {}, true, true);
    return std::vector{first[0], first[1], gradient_of_sum(first[0].square(), weight)};
  };
  const auto expected = slopes(linear(x.to(kBFloat16), weight.to(kBFloat16)));
  Tensor y;
  {
    const AutocastGuard guard(kBFloat16);
    const auto pack = [&](const Tensor& saved) {
      CHECK((saved.sizes() == x.sizes() ? saved.scalar_type() == kBFloat16 : saved.data_ptr() == weight.data_ptr()));
      return saved.detach();
    };
    const autograd::SavedTensorHooksGuard watch({pack, [](const auto& kept) { return std::any_cast<Tensor>(kept); }});
    y = linear(x, weight);
  }
  const auto actual = slopes(y);
  CHECK((actual[0].equal(expected[0]) && actual[1].equal(expected[1])));
  // Two casts round their gradients apart, where one rounds their sum.
  CHECK(actual[2].sub(expected[2]).abs().max().item<double>() <= expected[2].abs().max().item<double>() / 128);
}

TEST_CASE("gradients and convolutions keep their operands' layouts") {
  const Tensor transposed = sample({4, 3}).t().detach().requires_grad_();
  CHECK(gradient_of_sum(mm(sample({5, 3}), transposed), transposed).strides() == transposed.strides());

  const Tensor image = sample({2, 3, 5, 5}), filters = sample({4, 3, 3, 3});
  const Tensor last = filters.contiguous(MemoryFormat::ChannelsLast).requires_grad_();
  CHECK(conv2d(image, filters).is_contiguous());
  CHECK(conv2d(image.contiguous(MemoryFormat::ChannelsLast), filters).is_contiguous(MemoryFormat::ChannelsLast));
  CHECK(conv2d(image, last).is_contiguous(MemoryFormat::ChannelsLast));
  CHECK(gradient_of_sum(conv2d(image, last), last).strides() == last.strides());
}

TEST_CASE("convolutions have their textbook values") {
  const Tensor signal = constant({1, 2, 3, 4}, {1, 4}), taps = constant({1, 10}, {1, 1, 2});
  CHECK(holds(conv1d(signal, taps, constant({100})), {121, 132, 143}));
  CHECK(holds(conv1d(signal, taps, {}, 1, "valid"), {21, 32, 43}));
  CHECK(holds(conv1d(signal, taps, {}, 1, "same"), {21, 32, 43, 4}));
  CHECK(holds(conv1d(signal, taps, {}, 2, 1, 2), {20, 42}));
  CHECK(holds(conv_transpose1d(signal, taps, constant({100}), 3, 1, 1),
              {110, 100, 102, 120, 100, 103, 130, 100, 104, 140}));
  CHECK(holds(conv1d(signal.to(kInt), taps.to(kInt)), {21, 32, 43}));
}

TEST_CASE("products that do not fit are refused") {
  const Tensor a = sample({7, 31}), batch = sample({2, 3, 3});
  CHECK_REFUSED(mm(a, sample({29, 5})), ShapeError, "mm", "[7, 31]", "[29, 5]");
  CHECK_REFUSED(mm(a, batch), ShapeError, "matmul");
  CHECK_REFUSED(bmm(batch, sample({4, 3, 3})), ShapeError, "equally many");
  CHECK_REFUSED(matmul(batch, sample({4, 3, 3})), ShapeError, "broadcast");
  CHECK_REFUSED(matmul(a, a.sum()), ShapeError, "dimension");
  CHECK_REFUSED(linear(a, a, sample({5})), ShapeError, "[5]", "[7, 7]");
  CHECK_REFUSED(linear(a, a.to(kFloat)), TypeError, "float32", "float64");
  CHECK_REFUSED(mm(a.to(kBool), a.t().to(kBool)), TypeError, "bool");
  CHECK_REFUSED(cross(a, a), ShapeError, "size 3");
  CHECK_REFUSED(matrix_power(a, 2), ShapeError, "square");
}

TEST_CASE("impossible convolutions are refused") {
  const Tensor x = sample({1, 4, 5, 5}), w = sample({4, 4, 3, 3});
  CHECK_REFUSED(conv2d(x, w, {}, 0), ValueError, "conv2d", "stride [0]");
  CHECK_REFUSED(conv2d(x, w, {}, {1, 1, 1}), ValueError, "stride [1, 1, 1]");
  CHECK_REFUSED(conv2d(x, w, {}, 1, std::numeric_limits<int64_t>::max()), ValueError, "padding");
  CHECK_REFUSED(conv2d(x, w, {}, 1, 0, 3), ShapeError, "spans 7", "only 5");
  CHECK_REFUSED(conv2d(x, w, {}, 1, 0, 1, 2), ShapeError, "4 channels", "takes 8");
  CHECK_REFUSED(conv2d(x, w, sample({5})), ShapeError, "bias");
  CHECK_REFUSED(conv2d(x, w, {}, 2, "same"), ValueError, "stride of 1");
  CHECK_REFUSED(conv2d(x, w, {}, 1, "full"), ValueError, "full");
  CHECK_REFUSED(conv3d(x, w), ShapeError, "5 dimensions");
  CHECK_REFUSED(conv_transpose2d(x, w, {}, 1, 4), ShapeError, "less padding");
  CHECK_REFUSED(conv_transpose2d(x, w, {}, 2, 0, 2), ValueError, "output_padding");
}

TEST_CASE("Vandermonde matrices, dot products along a dimension and chains of products") {
  using namespace testing;
  const Tensor x = constant({0, 2, 3}), m = sample({3, 7}), n = sample({7, 2}), v = sample(2);
  check_results({{vander(x), {3, 3}, {0, 0, 1, 4, 2, 1, 9, 3, 1}},
                 {vander(x, 0), {3, 0}, {}},
                 {linalg_vander(x.view({1, 3}), 2), {1, 3, 2}, {1, 0, 1, 2, 1, 3}},
                 {linalg_vecdot(vander(x), x), {3}, {3, 7, 9}},
                 {linalg_multi_dot({x, m, n, v}), {}, values_of(x.matmul(m).matmul(n).dot(v))},
                 {linalg_multi_dot({m.t(), m, n}), {7, 2}, values_of(m.t().mm(m).mm(n))}});
  CHECK(vander(x.to(kByte)).scalar_type() == kLong);
  check_refusals({{CALL(vander(x, -1)), "-1"},
                  {CALL(linalg_multi_dot({m})), "at least two"},
                  {CALL(linalg_multi_dot({m, n, m})), "tensors 1 and 2"}});
}
