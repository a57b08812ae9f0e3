// What all elementwise ops share: promotion, layouts, the in-place and _out forms, and refusals.

#include <cmath>
#include <limits>

#include "pullback/ops/activations.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

Tensor typed(const Values& values, ScalarType dtype) { return constant(values).to(dtype); }
Tensor single(double value, ScalarType dtype) { return typed({value}, dtype).squeeze(); }

}  // namespace

TEST_CASE("dimensions outrank none, which outranks a number, within a category") {
  const Tensor bytes = typed({1}, kByte), halves = typed({1}, kHalf), mask = typed({1}, kBool);
  const std::pair<Tensor, ScalarType> cases[] = {
      {bytes + typed({1}, kChar), kShort},
      {halves + typed({1}, kBFloat16), kFloat},
      {halves + typed({1}, kLong), kHalf},
      {bytes + single(1, kLong), kByte},
      {halves * single(1, kDouble), kHalf},
      {bytes * single(1, kDouble), kDouble},
      {single(1, kInt) + single(1, kLong), kLong},
      {bytes + 1, kByte},
      {bytes * 0.5, kFloat},
      {mask + 1, kLong},
      {mask * true, kBool},
      {bytes / bytes.clone(), kFloat},
      {mask.exp(), kFloat},
      {bytes.pow(2), kByte},
      {bytes.pow(2.), kFloat},
      {bytes.clamp(0, 0.5), kFloat},
      {bytes.masked_fill(mask, 2.5), kByte},
      {hardtanh(typed({1}, kInt), -1.5, 1.5), kInt},
      {where(mask, 1, 2), kLong},
      {where(mask, 1, single(2, kDouble)), kDouble},
      {halves > 0, kBool},
  };
  for (const auto& test : cases) {
    INFO("case " << &test - cases);
    CHECK(test.first.scalar_type() == test.second);
  }
  CHECK(result_type(bytes, 1.5) == kFloat);
  CHECK(result_type(1, true) == kLong);
}

TEST_CASE("values are compared in their common dtype") {
  for (const ScalarType dtype : {kHalf, kBFloat16, kFloat}) {
    CHECK(holds(typed({0.1}, dtype) == 0.1, {1}));
    CHECK(holds(typed({0.1}, dtype) == single(0.1, kDouble), {1}));
    CHECK(holds(typed({0.1}, dtype) == constant({0.1}), {0}));
  }
  CHECK(holds(typed({44, 255}, kByte) < 300, {1, 1}));
  const Tensor large = typed({0x1p60}, kLong);
  CHECK(holds(large + 1 > large, {1}));
  CHECK(equal(typed({1, 2}, kInt), constant({1, 2})));
  CHECK_FALSE(equal(constant({1, 1}), constant({1})));
}

TEST_CASE("16-bit floats round once") {
  const Tensor a = typed({2048}, kHalf), one = typed({1}, kHalf);
  CHECK(holds(a + one, {2048}));
  CHECK(holds(addcmul(a, one, one, 1.0004), {2050}));
  CHECK(holds(typed({60000}, kHalf).lerp(typed({-60000}, kHalf), 0.25), {30000}));
}

TEST_CASE("integers keep every digit, wrap around and never trap") {
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min(), kLarge = (int64_t{1} << 60) + 1;
  const Tensor large = typed({0}, kLong) + kLarge, lowest = typed({0}, kLong) + kLowest;
  CHECK((large * 3).item<int64_t>() == kLarge * 3);
  CHECK(large.div(7, "floor").item<int64_t>() == kLarge / 7);
  CHECK(large.floor().clamp_min(kLarge + 1).item<int64_t>() == kLarge + 1);
  CHECK(lowest.div(-1, "trunc").item<int64_t>() == kLowest);
  CHECK((lowest % -1).item<int64_t>() == 0);
  CHECK(holds(typed({0, 200}, kByte) + 100, {100, 44}));
  CHECK(holds(~typed({0, 200}, kByte), {255, 55}));
  CHECK(holds(typed({-3, 2, -1, 1}, kInt).pow(typed({3, -1, -3, -2}, kInt)), {-27, 0, -1, 1}));
  CHECK(holds(bitwise_left_shift(typed({1, 1, 1, 1}, kChar), typed({6, 7, 8, -1}, kChar)), {64, -128, 0, 0}));
  CHECK(holds(bitwise_right_shift(typed({-8, -8, 8}, kLong), typed({2, 99, 99}, kLong)), {-2, -1, 0}));
  const Tensor p = typed({0, 0, 1, 1}, kBool), q = typed({0, 1, 0, 1}, kBool);
  CHECK(holds((p + q).to(kInt) + (p ^ q) * 2 + (~p & q) * 4, {0, 7, 3, 1}));
}

TEST_CASE("quotients round as asked") {
  for (const ScalarType dtype : {kInt, kFloat, kDouble}) {
    const Tensor a = typed({7, -7, 7, -7, 6}, dtype), b = typed({2, 2, -2, -2, -3}, dtype);
    CHECK(holds(div(a, b, "floor"), {3, -4, -4, 3, -2}));
    CHECK(holds(div(a, b, "trunc"), {3, -3, -3, 3, -2}));
    CHECK(holds(a % b, {1, 1, -1, -1, 0}));
    CHECK(holds(fmod(a, b), {1, -1, 1, -1, 0}));
  }
  CHECK(holds(floor_divide(constant({1, 1, -1, 0}), constant({0.1, 0, INFINITY, 0})), {9, INFINITY, -1, NAN}));
  CHECK(holds(round(constant({1.25, -1234.5, 1e308}), 1), {1.2, -1234.5, 1e308}));
  CHECK(holds(round(constant({1250, 1351}), -2), {1200, 1400}));
}

TEST_CASE("a result follows the layout of its first operand that has one") {
  const Tensor rows = sample({3, 2}), columns = sample({2, 3}).t();
  const Tensor images = sample({2, 3, 4, 4}).contiguous(MemoryFormat::ChannelsLast);
  const std::pair<Tensor, std::vector<int64_t>> cases[] = {
      {columns.exp(), {1, 3}},
      {columns + rows, {1, 3}},
      {rows + columns, {2, 1}},
      {sample({2}) + columns, {1, 3}},
      {columns.slice(0, 0, 3, 2) > 0, {1, 2}},
      {sample({1, 3}).expand({2, 3}).exp(), {3, 1}},
      {sample({2, 1, 1, 1}) * images, {48, 1, 12, 3}},
      {prelu(images, sample({3})), {48, 1, 12, 3}},
      {columns.masked_fill(columns > 0, 0), {2, 1}},
  };
  for (const auto& test : cases) CHECK(test.first.strides().vec() == test.second);
}

TEST_CASE("every layout, mix of dtypes and thread count gives the same bits") {
  const Tensor a = sample({7, 61, 83}, 1).to(kFloat);
  const Tensor others[] = {sample({83}, 2),
                           sample({61, 1}, 3),
                           sample({7, 1, 1}, 4),
                           sample({83, 61, 7}, 5).permute({2, 1, 0}),
                           sample({7, 83, 61}, 6).transpose(1, 2),
                           sample({7, 61, 200}, 7).slice(2, 3, 169, 2)};
  for (const Tensor& other : others)
    for (const ScalarType dtype : {kFloat, kHalf}) {
      const Tensor b = other.to(dtype), expected = atan2(a, b.to(kFloat).expand_as(a).contiguous());
      for (const int threads : {1, 3}) {
        const ThreadCount count(threads);
        CHECK(same_bits(atan2(a, b), expected));
        const Tensor spaced = sample({7, 61, 166}).to(kFloat).slice(2, 0, 166, 2).copy_(a);
        CHECK(same_bits(spaced.atan2_(b).contiguous(), expected));
      }
    }
}

TEST_CASE("an in-place op writes its own memory, once") {
  const Tensor x = constant({1, 2, 3, 4});
  const void* memory = x.data_ptr();
  const int64_t version = x._version();
  CHECK(x.mul_(x).is_same(x));
  CHECK((x.data_ptr() == memory && x._version() == version + 1));
  x.slice(0, 1).add_(x.slice(0, 0, 3));
  CHECK(holds(x, {1, 5, 13, 25}));
  CHECK(holds(x.sub_(x[0]), {0, 4, 12, 24}));
  CHECK(holds(x.gt_(4), {0, 0, 1, 1}));
  CHECK(holds(typed({1}, kFloat).add_(constant({0.5})), {1.5}));
}

TEST_CASE("an _out op fills a tensor that fits and resizes one that does not") {
  const Tensor a = constant({1, 2}), base = constant({0, 0, 0, 0}), empty = typed({}, kFloat);
  add_out(base.slice(0, 0, 4, 2), a, a, 2);
  CHECK(holds(base, {3, 0, 6, 0}));
  CHECK(holds(mul_out(empty, a, a), {1, 4}));
  CHECK(holds(where_out(a, a > 1, a, -a), {-1, 2}));
  CHECK_REFUSED(exp_out(typed({0, 0}, kLong), a), TypeError, "exp_out", "int64");
  CHECK_REFUSED(exp_out(a, leaf({1, 2})), AutogradError, "exp_out");
}

TEST_CASE("a number on the CPU mixes with tensors on a device") {
  const Tensor x = constant({1, 2}).to(Device(kSim, 0)).requires_grad_(), scale = single(3, kDouble).requires_grad_();
  const Tensor y = scale * x;
  CHECK((y.device() == x.device() && holds(y, {3, 6})));
  y.sum().backward();
  CHECK((scale.grad().is_cpu() && holds(scale.grad(), {3}) && holds(x.grad(), {3, 3})));
  CHECK_REFUSED(x + constant({1, 2}), DeviceError, "sim:0");
  CHECK_REFUSED(single(1, kDouble).add_(x.detach().sum()), DeviceError, "sim:0");
}

TEST_CASE("bad operands are refused, and nothing is written") {
  const Tensor x = constant({1, 2, 3}), whole = typed({1, 2, 3}, kLong), mask = typed({1, 0, 1}, kBool);
  CHECK_REFUSED(x + sample({4}), ShapeError, "add", "[3]", "[4]");
  CHECK_REFUSED(x.mul_(sample({2, 3})), ShapeError, "mul_", "[2, 3]");
  CHECK_REFUSED(x.clamp(Tensor(), Tensor()), ValueError, "bounds");
  CHECK_REFUSED(x * Tensor(), TypeError, "undefined");
  CHECK_REFUSED(x.div(2, "ceil"), ValueError, "ceil");
  CHECK_REFUSED(x.masked_fill_(x, 0), TypeError, "bool");
  CHECK_REFUSED(x.masked_fill_(mask, x), ShapeError, "[3]");
  CHECK_REFUSED(x & x, TypeError, "float64");
  CHECK_REFUSED(x.is_nonzero(), ShapeError, "any()");
  CHECK_REFUSED(x.expand({2, 3}).exp_(), Error, "exp_");
  CHECK_REFUSED(isclose(x, whole), TypeError, "int64");
  CHECK_REFUSED(polygamma(-1, x), ValueError, "-1");
  CHECK_REFUSED(gelu(x, "fast"), ValueError, "fast");
  CHECK_REFUSED(glu(x), ShapeError, "even");
  CHECK_REFUSED(prelu(x.view({1, 3}), constant({1, 2})), ShapeError, "3 channels");
  CHECK_REFUSED(whole.div_(2), TypeError, "float32", "int64");
  CHECK_REFUSED(whole.add_(whole, 0.5), TypeError, "alpha");
  CHECK_REFUSED(whole.remainder_(whole - 3), ValueError, "divided by 0");
  CHECK_REFUSED(whole.pow_(-1), ValueError, "-1");
  CHECK_REFUSED(silu(whole), TypeError, "floating");
  CHECK_REFUSED(x.to(kHalf).masked_fill(mask, -1e9), ValueError, "float16");
  CHECK_REFUSED(1 - mask, TypeError, "~mask");
  CHECK_REFUSED(-mask, TypeError, "~mask");
  CHECK((holds(x, {1, 2, 3}) && holds(whole, {1, 2, 3})));
}

TEST_CASE("bools, bytes and int32 give what int64 gives, in a block and in its tail") {
  for (const ScalarType dtype : {kBool, kByte, kInt}) {
    INFO(dtype_name(dtype));
    const double spread = dtype == kInt ? 2e9 : dtype == kByte ? 255 : 2;
    const auto draw = [&](uint64_t seed) {
      return sample({3, 300}, seed, dtype == kInt ? -spread : 0, spread).to(kLong).to(dtype);
    };
    const Tensor a = draw(1), b = draw(2);
    const auto results = [](const Tensor& x, const Tensor& y) {
      return std::vector{
          x + y, x * y, x & y, x ^ y, x > y, maximum(x, y), x == 1, x < 300, logical_and(x, y), where(x > y, x, y)};
    };
    for (const Tensor& other : {b, b.slice(1, 0, 1), b.t().contiguous().t()}) {
      const auto narrow = results(a, other), wide = results(a.to(kLong), other.to(kLong));
      for (size_t i = 0; i < narrow.size(); ++i) CHECK(same_bits(narrow[i], wide[i].to(narrow[i].scalar_type())));
    }
    CHECK(same_bits(~~a, a));
  }
}
