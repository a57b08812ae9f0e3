#include "pullback/ops/arithmetic.h"

#include "ops/table/row.h"

namespace table {
namespace {

const Shapes kOne{{2, 3}}, kTwo{{2, 3}, {3}}, kThree{{2, 3}, {3}, {2, 1}};
const Shapes kLargeOne{{1000, 1000}}, kLargeTwo(2, {1000, 1000}), kLargeThree(3, {1000, 1000});

const Rows rows{
    Row("add", kTwo, OF(x[0] + x[1])).sweep(kLargeTwo),
    Row("add/scaled", kTwo, OF(torch::add(x[0], x[1], 2.5))).sweep({{1000, 1000}, {1000}}),
    Row("add/number", kOne, OF(x[0] + 2)).sweep(kLargeOne),
    Row("add/in place", kTwo, OF(x[0].clone().add_(x[1], -2))).sweep(kLargeTwo),
    Row("sub", kTwo, OF(x[0] - torch::subtract(x[1], x[0], 0.5) - 1)).also({"subtract"}).sweep(kLargeTwo),
    Row("rsub", kTwo, OF(torch::rsub(x[0], x[1], 3) * torch::rsub(x[0], 1))).sweep(kLargeTwo),
    Row("mul", kTwo, OF(x[0] * x[1])).also({"multiply"}).sweep(kLargeTwo),
    Row("mul/transposed", {{2, 3}, {3, 2}}, OF(x[0] * x[1].t())).sweep(kLargeTwo),
    Row("mul/channels", {{2, 3, 2}, {3, 1}}, OF(x[0] * x[1])).sweep({{16, 64, 1024}, {64, 1}}),
    Row("mul/number", kOne, OF(3 * x[0])),
    Row("mul/in place", kTwo, OF(x[0].clone().mul_(x[1]))),
    Row("div", kTwo, OF(x[0] / x[1])).within(0.5, 2).also({"divide", "true_divide"}).sweep(kLargeTwo),
    Row("div/numbers", kOne, OF(x[0] / 4 + 3 / x[0])).within(0.5, 2).sweep(kLargeOne),
    Row("div/trunc", kTwo, OF(torch::div(x[0] * -3, x[1], "trunc"))).within(0.5, 2).sweep(kLargeTwo).with_jumps(),
    Row("floor_divide", kTwo, OF(torch::floor_divide(x[0] * -3, x[1])))
        .like_libtorch(Likeness::ResultOnly)
        .within(0.5, 2)
        .convention("zero everywhere")
        .sweep(kLargeTwo)
        .with_jumps(),
    Row("remainder", kTwo, OF(torch::remainder(x[0], x[1]))).within(0.5, 4).sweep(kLargeTwo),
    Row("remainder/numbers", kOne, OF(x[0] % -0.75 + 5 % x[0])).within(0.5, 4),
    Row("fmod", kTwo, OF(torch::fmod(x[0], x[1]))).within(0.5, 4).sweep(kLargeTwo),
    Row("copysign", kTwo, OF(torch::copysign(x[0], x[1]))).convention("zero at zero").sweep(kLargeTwo),
    Row("neg", kOne, OF(-x[0])).also({"negative"}).sweep(kLargeOne),
    Row("abs", kOne, OF(torch::abs(x[0]))).also({"absolute"}).convention("zero at zero").sweep(kLargeOne),
    Row("sign", kOne, OF(torch::sign(x[0]))).also({"sgn"}).convention("zero everywhere").sweep(kLargeOne),
    Row("square", kOne, OF(torch::square(x[0]))).sweep(kLargeOne).autocast(Float32),
    Row("reciprocal", kOne, OF(torch::reciprocal(x[0]))).within(0.5, 2).sweep(kLargeOne).autocast(Float32),
    Row("floor", kOne, OF(torch::floor(x[0]))).within(-4, 4).convention("zero everywhere").sweep(kLargeOne),
    Row("ceil", kOne, OF(torch::ceil(x[0]))).within(-4, 4).convention("zero everywhere").sweep(kLargeOne),
    Row("round", kOne, OF(torch::round(x[0]))).within(-4, 4).convention("zero everywhere").sweep(kLargeOne),
    Row("round/decimals", kOne, OF(torch::round(x[0], 1))).sweep(kLargeOne),
    Row("trunc", kOne, OF(torch::trunc(x[0])))
        .within(-4, 4)
        .also({"fix"})
        .convention("zero everywhere")
        .sweep(kLargeOne),
    Row("frac", kOne, OF(torch::frac(x[0]))).within(-4, 4).convention("one everywhere").sweep(kLargeOne),
    Row("addcmul", kThree, OF(torch::addcmul(x[0], x[1], x[2], -0.3))).sweep(kLargeThree).autocast(Promote),
    Row("addcdiv", kThree, OF(torch::addcdiv(x[0], x[1], x[2], 0.7)))
        .within(0.5, 2)
        .sweep(kLargeThree)
        .autocast(Promote),
    Row("lerp", kThree, OF(torch::lerp(x[0], x[1], x[2]))).sweep(kLargeThree),
    Row("lerp/number", kTwo, OF(torch::lerp(x[0], x[1], 0.8))).sweep(kLargeTwo),
};

}  // namespace
}  // namespace table
