#include "pullback/ops/special.h"

#include "ops/table/row.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"

namespace table {
namespace {

const Shapes kOne{{2, 3}}, kLargeOne{{300, 300}};

// A different number for each column, from `first` on.
Tensor by_column(const Tensor& x, double first) {
  return (torch::arange(x.size(1), x.options().dtype(torch::kLong)) % 3).to(x.scalar_type()) * 2 + first;
}

#define UNARY(name, low, high) Row(#name, kOne, OF(torch::name(x[0]))).within(low, high).sweep(kLargeOne)
// libtorch has no gradient for these.
#define BESSEL(name, low, high) UNARY(name, low, high).like_libtorch(Likeness::ResultOnly)
#define POLYNOMIAL(name, low)                                 \
  Row(#name, kOne, OF(torch::name(x[0], by_column(x[0], 0)))) \
      .within(low, 1)                                         \
      .sweep(kLargeOne)                                       \
      .like_libtorch(Likeness::ResultOnly)

const Rows rows{
    Row("igamma", kOne, OF(torch::igamma(by_column(x[0], 0.5), x[0]))).within(0.5, 7).sweep(kLargeOne),
    Row("igammac", kOne, OF(torch::igammac(by_column(x[0], 0.5), x[0]))).within(0.5, 7).sweep(kLargeOne),
    Row("special_zeta", kOne, OF(torch::special_zeta(by_column(x[0], 1.5), x[0]))).within(1, 4).sweep(kLargeOne),
    Row("special_zeta/number", kOne, OF(torch::special_zeta(2.5, x[0]))).within(1, 4),
    BESSEL(special_bessel_j0, -4, 4),
    BESSEL(special_bessel_j1, -4, 4),
    BESSEL(special_bessel_y0, 1, 4),
    BESSEL(special_bessel_y1, 1, 4),
    BESSEL(special_spherical_bessel_j0, -4, 4),
    UNARY(i0, -3, 3),
    UNARY(special_i1, -3, 3),
    UNARY(special_i0e, -3, 3).convention("zero at zero"),
    UNARY(special_i1e, -3, 3),
    BESSEL(special_modified_bessel_k0, 0.5, 4),
    BESSEL(special_modified_bessel_k1, 0.5, 4),
    BESSEL(special_scaled_modified_bessel_k0, 0.5, 4),
    BESSEL(special_scaled_modified_bessel_k1, 0.5, 4),
    BESSEL(special_airy_ai, -3, 3),
    POLYNOMIAL(special_chebyshev_polynomial_t, -1),
    POLYNOMIAL(special_chebyshev_polynomial_u, -1),
    POLYNOMIAL(special_chebyshev_polynomial_v, -1),
    POLYNOMIAL(special_chebyshev_polynomial_w, -1),
    POLYNOMIAL(special_shifted_chebyshev_polynomial_t, 0),
    POLYNOMIAL(special_shifted_chebyshev_polynomial_u, 0),
    POLYNOMIAL(special_shifted_chebyshev_polynomial_v, 0),
    POLYNOMIAL(special_shifted_chebyshev_polynomial_w, 0),
    POLYNOMIAL(special_hermite_polynomial_h, -1),
    POLYNOMIAL(special_hermite_polynomial_he, -1),
    POLYNOMIAL(special_laguerre_polynomial_l, -1),
    POLYNOMIAL(special_legendre_polynomial_p, -1),
};

}  // namespace
}  // namespace table
