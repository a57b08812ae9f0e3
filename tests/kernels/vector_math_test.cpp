// The accuracy of the elementwise functions in ULPs, against libm in a wider type, on every SIMD target.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/kernels/internal/functors.h"

using namespace pullback;
using namespace pullback::functors;
using testing::on_each_simd_target;

namespace {

using Exact = long double;

template <class T>
std::vector<T> apply(const kernels::Functor& functor, std::vector<T> x, std::vector<T> y) {
  std::vector<T> results(x.size());
  const auto geometry = Geometry::packed({std::ssize(x)}, kDtypeOf<T>, kCPU);
  const StridedView first{x.data(), geometry}, second{y.data(), geometry};
  kernels::map(functor, kDtypeOf<T>, {results.data(), geometry}, {{&first, {}}, {&second, {}}});
  return results;
}

// Infinite where a NaN, an infinity or the sign of a zero is wrong.
template <class T>
double ulps_between(T actual, Exact exact) {
  const auto nearest = static_cast<T>(exact);
  if (std::isnan(nearest) || std::isnan(actual)) return std::isnan(nearest) && std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(nearest)) return INFINITY;
  if (std::isinf(nearest) || exact == 0) return actual == nearest ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), std::numeric_limits<T>::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), std::numeric_limits<T>::digits - 1 - exponent));
}

template <class T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const T magnitude :
       {T(0), Limits::denorm_min(), Limits::min(), T(0.5), std::nextafter(T(1), T(0)), T(1), std::nextafter(T(1), T(2)),
        T(2), T(3), std::log(Limits::max()), Limits::max(), Limits::infinity(), Limits::quiet_NaN()})
    values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

// A third each: any bits at all, anywhere within `reach` of zero, and near zero, one or a multiple of pi / 2.
template <class T>
std::vector<T> samples(double reach, uint64_t seed) {
  const char* wanted = std::getenv("PULLBACK_TEST_SAMPLES");
  std::mt19937_64 bits(seed);
  const auto unit = [&] { return static_cast<double>(bits() >> 11) * 0x1p-52 - 1; };
  std::vector<T> values;
  for (int i = 0; i < (wanted ? std::atoi(wanted) : 6000) / 3; ++i) {
    const double centres[] = {0, 1, -1, std::round(unit() * 3e4) * std::numbers::pi / 2};
    const double offset = unit();
    values.push_back(std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(bits())));
    values.push_back(static_cast<T>(reach * unit()));
    values.push_back(static_cast<T>(centres[i % 4] + std::ldexp(offset, -static_cast<int>(bits() % 30))));
    if (std::isnan(values.end()[-3])) values.end()[-3] = std::numeric_limits<T>::quiet_NaN();
  }
  return values;
}

Exact exact_erfinv(Exact x) {
  const Exact a = std::abs(x);
  if (!(a < 1)) return a == 1 ? x * INFINITY : NAN;
  // Newton's method creeps up on a concave function from below.
  Exact y = 0;
  for (int step = 0; step < 60; ++step) {
    const Exact change = (a < 0.5 ? a - std::erf(y) : std::erfc(y) - (1 - a)) * std::exp(y * y) /
                         (2 * std::numbers::inv_sqrtpi_v<Exact>);
    y += change;
    if (std::abs(change) <= y * 1e-17) break;
  }
  return std::copysign(y, x);
}

struct Case {
  const char* name;
  const kernels::Functor& functor;
  Exact (*exact)(Exact, Exact);
  float (*in_floats)(float, float);
  double (*in_doubles)(double, double);
  double reach;
  double most_ulps;
};

template <class Formula>
Case make_case(const char* name, const kernels::Functor& functor, Formula formula, double reach, double ulps = 2) {
  return {name, functor, formula, formula, formula, reach, ulps};
}

#define FUNCTION(functor, formula, ...) \
  make_case(                            \
      #functor, functor, [](auto x, [[maybe_unused]] auto y) -> decltype(x) { return formula; }, __VA_ARGS__)

const Case kCases[] = {
    FUNCTION(kExp, std::exp(x), 110),         FUNCTION(kExp, std::exp(x), 750),
    FUNCTION(kExp2, std::exp2(x), 160),       FUNCTION(kExp2, std::exp2(x), 1100),
    FUNCTION(kExpm1, std::expm1(x), 3),       FUNCTION(kExpm1, std::expm1(x), 90),
    FUNCTION(kLog, std::log(x), 4),           FUNCTION(kLog2, std::log2(x), 4),
    FUNCTION(kLog10, std::log10(x), 4),       FUNCTION(kLog1p, std::log1p(x), 2),
    FUNCTION(kSqrt, std::sqrt(x), 4, 0.5),    FUNCTION(kRsqrt, 1 / std::sqrt(x), 4),
    FUNCTION(kSin, std::sin(x), 10),          FUNCTION(kSin, std::sin(x), 2e9),
    FUNCTION(kCos, std::cos(x), 10),          FUNCTION(kTan, std::tan(x), 10),
    FUNCTION(kAsin, std::asin(x), 1),         FUNCTION(kAcos, std::acos(x), 1),
    FUNCTION(kAtan, std::atan(x), 3),         FUNCTION(kAtan2, std::atan2(x, y), 3),
    FUNCTION(kSinh, std::sinh(x), 3),         FUNCTION(kSinh, std::sinh(x), 90),
    FUNCTION(kCosh, std::cosh(x), 3),         FUNCTION(kCosh, std::cosh(x), 90),
    FUNCTION(kTanh, std::tanh(x), 3),         FUNCTION(kAsinh, std::asinh(x), 5),
    FUNCTION(kAcosh, std::acosh(x), 5),       FUNCTION(kAtanh, std::atanh(x), 1),
    FUNCTION(kPow, std::pow(x, y), 30),       FUNCTION(kHypot, std::hypot(x, y), 5),
    FUNCTION(kFmod, std::fmod(x, y), 9, 0),   FUNCTION(kRound, std::nearbyint(x), 9, 0),
    FUNCTION(kErf, std::erf(x), 4, 4),        FUNCTION(kErfc, std::erfc(x), 11, 4),
    FUNCTION(kErfinv, exact_erfinv(x), 1, 4), FUNCTION(kLgamma, std::lgamma(x), 20, 4),
};

template <class T>
void check_accuracy(const Case& test, T (*libm)(T, T)) {
  std::vector<T> x = samples<T>(test.reach, 1), y = samples<T>(test.reach, 2);
  for (const T first : edges<T>())
    for (const T second : edges<T>()) x.push_back(first), y.push_back(second);
  std::vector<Exact> exact;
  for (size_t i = 0; i < x.size(); ++i) exact.push_back(test.exact(x[i], y[i]));

  on_each_simd_target([&] {
    const std::vector<T> results = apply(test.functor, x, y);
    double worst = 0;
    size_t at = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double error = ulps_between(results[i], exact[i]);
      // A result that is libm's own is as good as promised.
      if (error > worst && ulps_between(results[i], libm(x[i], y[i])) != 0) worst = error, at = i;
    }
    INFO(test.name << " of " << sizeof(T) << " bytes at " << std::hexfloat << x[at] << ", " << y[at] << " is "
                   << results[at]);
    CHECK(worst <= test.most_ulps);
  });
}

}  // namespace

TEST_CASE("functions are within their ULPs, and right at the edges") {
  for (const Case& test : kCases) check_accuracy(test, test.in_floats), check_accuracy(test, test.in_doubles);
}

TEST_CASE("a result depends neither on its position nor on its neighbours") {
  on_each_simd_target([] {
    for (const Case& test : kCases) {
      std::vector<float> x = samples<float>(test.reach, 3), y = samples<float>(test.reach, 4);
      x.resize(99), y.resize(99);
      const std::vector<float> together = apply(test.functor, x, y);
      std::vector<float> alone;
      for (size_t i = 0; i < x.size(); ++i) alone.push_back(apply<float>(test.functor, {x[i]}, {y[i]})[0]);
      INFO(test.name);
      CHECK(std::memcmp(alone.data(), together.data(), alone.size() * sizeof(float)) == 0);
    }
  });
}

TEST_CASE("polygamma is within 4 ULP of mpmath") {
  const double points[][3] = {
      {0, 1e-08, -100000000.57721564}, {0, 0.25, -4.2274535333762655},
      {0, 1, -0.5772156649015329},     {0, 1.4616321449683622, -9.241265521729427e-17},
      {0, 1.5, 0.03648997397857652},   {0, 7.75, 1.9817915626943456},
      {0, 10, 2.251752589066721},      {0, 1000000000.0, 20.723265836446412},
      {0, -0.25, 2.9141391202135276},  {0, -7.125, 9.616622429594496},
      {1, 0.125, 65.38813344498803},   {1, 1, 1.6449340668482264},
      {1, 30.5, 0.03333024811280161},  {1, -1.5, 9.379246644989124},
      {2, 0.75, -5.3026332163376395},  {2, -2.25, 123.89694977406016},
      {5, 3, 0.20616743813389676},     {20, 2.5, -10709198259.124132},
  };
  for (const auto& [order, x, exact] : points) {
    const double error = ulps_between(apply<double>(kPolygamma, {x}, {order})[0], exact);
    INFO("order " << order << " at " << x);
    CHECK(error <= 4);
  }
  const std::vector<float> x = samples<float>(30, 5);
  for (const float order : {0.f, 1.f, 2.f, 5.f, 20.f}) {
    const std::vector<double> wide =
        apply<double>(kPolygamma, {x.begin(), x.end()}, std::vector<double>(x.size(), order));
    const std::vector<float> narrow = apply(kPolygamma, x, std::vector<float>(x.size(), order));
    double worst = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      // An even order has a zero between each two poles, where the float64 reference is only absolutely accurate.
      const bool at_a_zero = order == 2 && x[i] < 0 && std::abs(narrow[i] - wide[i]) < 1e-14;
      if (!at_a_zero) worst = std::max(worst, ulps_between(narrow[i], wide[i]));
    }
    INFO("order " << order);
    CHECK(worst <= 4);
  }
  const std::vector<double> poles = apply<double>(kPolygamma, {0., -0., -3, -3, INFINITY}, {0, 0, 0, 1, 0});
  CHECK((poles[0] == -INFINITY && poles[1] == INFINITY && std::isnan(poles[2]) && poles[3] == INFINITY &&
         poles[4] == INFINITY));
}
