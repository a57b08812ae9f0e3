#include "pullback/ops/math.h"

#include "ops/table/row.h"
#include "pullback/ops/arithmetic.h"

namespace table {
namespace {

const Shapes kOne{{2, 3}}, kTwo{{2, 3}, {3}};
const Shapes kLargeOne{{1000, 1000}}, kLargeTwo(2, {1000, 1000});

#define UNARY(name, low, high) Row(#name, kOne, OF(torch::name(x[0]))).within(low, high).sweep(kLargeOne)
#define BINARY(name, low, high) Row(#name, kTwo, OF(torch::name(x[0], x[1]))).within(low, high).sweep(kLargeTwo)

const Rows rows{
    BINARY(pow, 0.5, 2)
        .convention("zero for the base where the exponent is zero, and for the exponent where the base is")
        .autocast(Float32),
    Row("pow/fraction", kOne, OF(x[0].pow(1.7))).within(0.5, 2).sweep(kLargeOne).autocast(Float32),
    Row("pow/cube", kOne, OF(x[0].pow(3))).sweep(kLargeOne).autocast(Float32),
    Row("pow/roots", kOne, OF(x[0].pow(0.5) + x[0].pow(-0.5) + x[0].pow(-1) + x[0].pow(-2)))
        .within(0.5, 2)
        .sweep(kLargeOne)
        .autocast(Float32),
    Row("pow/of a number", kOne, OF(torch::pow(2.5, x[0]))).sweep(kLargeOne).autocast(Float32),
    UNARY(sqrt, 0.5, 4).convention("infinite at zero"),
    UNARY(rsqrt, 0.5, 4).autocast(Float32),
    BINARY(hypot, 0.5, 2).convention("zero at the origin"),
    UNARY(exp, -2, 2).autocast(Float32),
    UNARY(exp2, -2, 2),
    UNARY(expm1, -2, 2).autocast(Float32),
    UNARY(log, 0.5, 4).autocast(Float32),
    UNARY(log2, 0.5, 4).autocast(Float32),
    UNARY(log10, 0.5, 4).autocast(Float32),
    UNARY(log1p, -0.5, 4).autocast(Float32),
    BINARY(xlogy, 0.5, 2).convention("zero where both are zero"),
    Row("xlogy/numbers", kOne, OF(torch::xlogy(x[0], 3) * torch::xlogy(2, x[0]))).within(0.5, 2),
    BINARY(logaddexp, -3, 3).convention("equal infinities get half each"),
    BINARY(logaddexp2, -3, 3).convention("equal infinities get half each"),
    UNARY(sigmoid, -4, 4),
    UNARY(logit, 0.2, 0.8).convention("passes at the bounds that eps sets"),
    Row("logit/clamped", kOne, OF(torch::logit(x[0], 0.3))).within(0, 1).sweep(kLargeOne),
    UNARY(sin, -4, 4),
    UNARY(cos, -4, 4),
    UNARY(tan, -1, 1).autocast(Float32),
    UNARY(asin, -0.8, 0.8).also({"arcsin"}).autocast(Float32),
    UNARY(acos, -0.8, 0.8).also({"arccos"}).autocast(Float32),
    UNARY(atan, -3, 3).also({"arctan"}),
    BINARY(atan2, -2, -0.5).also({"arctan2"}).convention("zero at the origin").autocast(Promote),
    UNARY(sinc, -3, 3),
    Row("sinc/near zero", kOne, OF(torch::sinc(x[0]))).within(-0.06, 0.06),
    Row("deg2rad", kOne, OF(torch::deg2rad(x[0]))).sweep(kLargeOne),
    Row("rad2deg", kOne, OF(torch::rad2deg(x[0]))).sweep(kLargeOne),
    UNARY(sinh, -2, 2).autocast(Float32),
    UNARY(cosh, -2, 2).autocast(Float32),
    UNARY(tanh, -2, 2),
    UNARY(asinh, -3, 3).also({"arcsinh"}),
    UNARY(acosh, 1.5, 4).also({"arccosh"}),
    UNARY(atanh, -0.8, 0.8).also({"arctanh"}),
    UNARY(erf, -2, 2),
    UNARY(erfc, -2, 2),
    UNARY(erfinv, -0.8, 0.8).autocast(Float32),
    UNARY(lgamma, 0.5, 6),
    UNARY(digamma, 0.5, 6),
    Row("polygamma", kOne, OF(torch::polygamma(1, x[0]))).within(-1.7, -1.3).sweep(kLargeOne),
};

}  // namespace
}  // namespace table
