// The far ends of the ops in rows/special.cpp. The expected values are PyTorch 2.14's.

#include <cmath>
#include <limits>

#include "pullback/ops/ops.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace testing;

constexpr double kInfinity = std::numeric_limits<double>::infinity(), kNaN = std::numeric_limits<double>::quiet_NaN();

bool has_ratio_one(const Tensor& actual, const Values& expected) {
  return holds(actual / constant(expected), Values(expected.size(), 1), 1e-13);
}

}  // namespace

TEST_CASE("the normal distribution keeps its digits in the tails") {
  CHECK(has_ratio_one(special_ndtri(constant({1e-300, 1e-20, 1e-4, 0.02, 0.1001, 0.4999, 1 - 1e-12})),
                      {-37.0470962993612, -9.262340089798409, -3.7190164854556804, -2.053748910631823,
                       -1.2809819674733192, -0.0002506628300880075, 7.0344869100478356}));
  CHECK(has_ratio_one(
      special_log_ndtr(constant({-1e5, -40, -17, 0, 8})),
      {-5000000012.431865, -804.6084420137539, -148.25558265098041, -0.6931471805599453, -6.220960574271758e-16}));
  CHECK(has_ratio_one(special_erfcx(constant({-5, 0, 11.9, 12.1, 1e9})),
                      {144009798674.66104, 1.0, 0.047245232484087664, 0.046469607339835, 5.641895835477563e-10}));
  CHECK(holds(special_ndtri(constant({0, 0.5, 1, -1, 2})), {-kInfinity, 0, kInfinity, kNaN, kNaN}));
  CHECK(holds(special_log_ndtr(constant({-kInfinity, kInfinity, kNaN})), {-kInfinity, 0, kNaN}));
  CHECK(holds(special_entr(constant({-1, 0, 1, kNaN})), {-kInfinity, 0, 0, kNaN}));
  CHECK(holds(special_xlog1py(0, constant({-1, -2, kInfinity, kNaN})), {0, 0, 0, kNaN}));
}

TEST_CASE("frexp, ldexp and nextafter are the C library's, to the bit") {
  const Values numbers{0, -0.0, 1, -8, 0.3, 5e-324, -3e-310, 1.7e308, kInfinity, -kInfinity};
  const auto [mantissas, exponents] = frexp(constant(numbers));
  CHECK(same_bits(ldexp(mantissas, exponents), constant(numbers)));
  for (size_t i = 0; i < numbers.size(); ++i) {
    int exponent = 0;
    CHECK(mantissas[i].item<double>() == std::frexp(numbers[i], &exponent));
    CHECK(exponents[i].item<int>() == exponent);
    for (const double to : numbers) {
      CHECK(same_bits(nextafter(constant({numbers[i]}), constant({to})), constant({std::nextafter(numbers[i], to)})));
      const Tensor narrow = constant({numbers[i], to}).to(kFloat);
      CHECK(narrow[0].nextafter(narrow[1]).item<float>() ==
            std::nextafter(narrow[0].item<float>(), narrow[1].item<float>()));
    }
  }
  CHECK(ldexp(constant({5e-324}), tensor({2097})).item<double>() == std::ldexp(5e-324, 2097));
  CHECK(nextafter(ones({1}, kBFloat16), zeros({1}, kBFloat16)).item<double>() == 1 - 0x1p-8);
}

TEST_CASE("gcd and lcm take zeros and signs, and no floats") {
  const Tensor a = tensor({0, -4, 6, 0}, kInt), b = tensor({0, 6, -4, 5}, kInt);
  CHECK(same_bits(gcd(a, b), tensor({0, 2, 2, 5}, kInt)));
  CHECK(same_bits(a.clone().lcm_(b), tensor({0, 12, 12, 0}, kInt)));
  CHECK_REFUSED(gcd(a, ones({4})), TypeError, "gcd", "float32");
  CHECK_REFUSED(mvlgamma(ones({1}), 0), ValueError, "mvlgamma", "is 0");
}
