// The higher special functions in each of their ranges, against mpmath's values, and the draws that rest on them.
#include <cmath>
#include <cstdlib>
#include <vector>

#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr double kInfinity = INFINITY, kNan = NAN;

Device accelerator() {
  const char* wanted = std::getenv("PULLBACK_TEST_DEVICE");
  return wanted ? Device(wanted) : Device(kSim, 0);
}

bool relatively(const Tensor& actual, const Values& expected, double tolerance = 1e-12) {
  return holds(actual.cpu() / constant(expected), Values(expected.size(), 1), tolerance);
}

Tensor slope_of(const Tensor& y, const Tensor& x) { return autograd::grad({y.sum()}, {x}, {}, true, true)[0]; }

}  // namespace

TEST_CASE("Bessel's, Airy's and the zeta function keep their digits") {
  for (const Device device : {Device(kCPU), accelerator()}) {
    const auto at = [&](const Values& values) { return constant(values).to(device); };
    CHECK(relatively(special_i0e(at({-3, 19, 21, 1e4})),
                     {0.2430003541618254, 0.09214465721171876, 0.08758915965422785, 0.003989472674604732}));
    CHECK(relatively(special_i1(at({-3, 19, 21, 713})),
                     {-3.9533702174026093, 16007373.785836995, 112729199.13777553, 6.700424559186402e+307}));
    CHECK(relatively(special_modified_bessel_k0(at({1e-12, 0.1, 3, 600})),
                     {27.74695263158696, 2.4270690247020164, 0.03473950438627925, 1.3558285309948523e-262}));
    CHECK(relatively(special_scaled_modified_bessel_k1(at({1e-12, 0.1, 3, 600})),
                     {1000000000001.0, 10.890182683049696, 0.8065634801287869, 0.05119829772547244}));
    const Tensor x = at({-25, -7.5, 0.5, 30}).requires_grad_();
    CHECK(relatively(special_airy_ai(x),
                     {0.16352657883042948, 0.3217757163806479, 0.23169360648083348, 3.2082175915504954e-49}));
    CHECK(relatively(slope_of(special_airy_ai(x), x),
                     {0.9623788513876974, 0.3188095066985546, -0.2249105326646839, -1.759876581432726e-48}));
    CHECK(relatively(special_zeta(at({1.5, 3, 100}), at({1, -2.25, 1.25})),
                     {2.612375348685488, -61.94847488703008, 2.037035976334486e-10}));
  }
}

TEST_CASE("the incomplete gamma functions keep their digits in both tails, and so do their slopes by the shape") {
  const Tensor a = leaf({1e-6, 0.5, 3, 40, 3000, 2e5}), x = leaf({0.5, 1e-3, 9, 30, 3500, 199000});
  CHECK(relatively(igamma(a, x), {0.9999994402261119, 0.03567059172967989, 0.9937678048936227, 0.046253037645842036,
                                  1.0, 0.012576006291331173}));
  CHECK(relatively(igammac(a, x), {5.597738881556345e-07, 0.9643294082703201, 0.006232195106377317, 0.953746962354158,
                                   2.126792010213841e-18, 0.9874239937086688}));
  CHECK(relatively(slope_of(igamma(a, x), a),
                   {-0.5597741815347902, -0.24772119046242067, -0.008695466419742526, -0.01611194766969454,
                    -3.323426804462875e-19, -7.279713745941649e-05},
                   1e-8));
  CHECK(relatively(_standard_gamma_grad(a, x),
                   {461455.85344023467, 0.013898642662231824, 1.7397554120638796, 0.8666398251504487,
                    1.0791146609804498, 0.9974966541315496},
                   1e-9));
  CHECK(close(slope_of(slope_of(igamma(a, x), a), x), slope_of(slope_of(igamma(a, x), x), a), 1e-9));
  CHECK_REFUSED(slope_of(slope_of(igamma(a, x), a), a), AutogradError, "second derivative");
  CHECK_REFUSED(slope_of(special_zeta(a + 1, x), a), AutogradError, "exponent");
}

TEST_CASE("the special functions at the ends of their domains") {
  const Tensor ends = constant({0, kInfinity, -kInfinity, kNan}), zero = leaf({0});
  CHECK(holds(i0(ends), {1, kInfinity, kInfinity, kNan}));
  CHECK(holds(special_i1e(ends), {0, 0, 0, kNan}));
  CHECK(holds(special_modified_bessel_k1(ends), {kInfinity, 0, kNan, kNan}));
  CHECK(holds(special_bessel_y0(ends), {-kInfinity, 0, kNan, kNan}));
  CHECK(holds(special_spherical_bessel_j0(ends), {1, 0, 0, kNan}));
  CHECK(holds(special_airy_ai(ends.slice(0, 1)), {0, kNan, kNan}));
  CHECK(holds(special_zeta(2, ends), {kInfinity, 0, kNan, kNan}));
  CHECK(holds(special_zeta(constant({1, 0.5, 1e300, kInfinity}), 2), {kInfinity, kNan, 0, 0}));
  CHECK(holds(igamma(ends, constant({2})), {1, 0, kNan, kNan}));
  CHECK(holds(igammac(constant({2}), ends), {1, 0, kNan, kNan}));
  CHECK(holds(special_legendre_polynomial_p(0.5, constant({-1, -0.5, 1.9, 1e18})), {0, 1, 0.5, kNan}));
  CHECK(holds(slope_of(special_i1(zero) + special_i1e(zero), zero), {1}));
  CHECK((i0(arange(2)).scalar_type() == kFloat && special_zeta(ones(1, kHalf), 2).scalar_type() == kHalf));
}

TEST_CASE("gamma draws have their distribution, and their gradients have the right means") {
  constexpr int64_t kCount = 20000;
  manual_seed(1);
  for (const double shape : {0.05, 0.7, 1.0, 4.0, 1e7}) {
    INFO(shape);
    const Tensor a = leaf({shape}), draws = _standard_gamma(a.expand(kCount));
    // Kolmogorov and Smirnov's bound at the level 0.001.
    const Tensor shares = msort(igamma(a.detach(), draws.detach()));
    CHECK((shares - arange(kCount, kDouble) / kCount).abs().max().item<double>() < 1.95 / std::sqrt(kCount));
    CHECK(relatively(slope_of(draws.log().mean(), a), values_of(polygamma(1, a)), 0.03));
  }
  const Tensor a = leaf({0.5, 2, 1.5}), shares = _sample_dirichlet(a.expand({kCount, 3})).mean(0);
  CHECK(holds(shares, {0.125, 0.5, 0.375}, 0.01));
  CHECK(holds(slope_of(shares[1], a), {-0.125, 0.125, -0.125}, 0.005));
  const Tensor mean = _sample_beta(a[0].expand(kCount), a[2]).mean();
  CHECK(holds(mean, {0.25}, 0.01));
  CHECK(holds(slope_of(mean, a), {0.375, 0, -0.125}, 0.01));
}

TEST_CASE("draws of tiny concentrations stay inside their support, and are the same on every device") {
  const Tensor tiny = full({500, 2}, 1e-4).requires_grad_(), shares = _sample_dirichlet(tiny, Generator(1));
  CHECK((shares.gt(0) & shares.lt(1)).all().item<bool>());
  CHECK(holds(shares.sum(1), Values(500, 1), 1e-6));
  CHECK(slope_of(shares.log() + _standard_gamma(tiny).log(), tiny).isfinite().all().item<bool>());
  const Tensor shapes = sample({3000}, 1, 0.1, 3);
  CHECK(close(_standard_gamma(shapes.to(accelerator()), Generator(2)), _standard_gamma(shapes, Generator(2))));
  CHECK_REFUSED(_standard_gamma(constant({1, 0})), ValueError, "_standard_gamma", "not 0");
  CHECK_REFUSED(_sample_beta(constant({kNan}), constant({1})), ValueError, "_sample_beta", "nan");
  CHECK_REFUSED(_sample_dirichlet(ones(2, kLong)), TypeError, "_sample_dirichlet");
}
