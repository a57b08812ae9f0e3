#include "ops/table/row.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/math.h"

namespace table {
namespace {

const Shapes kSingle{{2, 3}}, kPair{{2, 3}, {3}};

Tensor integers(const Tensor& x) { return (x.detach().to(torch::kDouble) * 8).to(torch::kLong) * 6; }

const Rows rows{
    Row("gcd", kPair, OF(torch::gcd(integers(x[0]), integers(x[1])))).not_differentiable(),
    Row("lcm", kPair, OF(torch::lcm(integers(x[0]), integers(x[1])))).not_differentiable(),
    Row("bitwise_xor/of a number", kSingle, OF(torch::bitwise_xor(5, integers(x[0])))).not_differentiable(),
    Row("bitwise_left_shift/of a number", kSingle, OF(torch::bitwise_left_shift(3, integers(x[0]).abs())))
        .not_differentiable(),
    Row("ldexp", kPair, OF(torch::ldexp(x[0], x[1]))),
    Row("frexp", kSingle, OF(std::get<0>(torch::frexp(x[0])))).within(2.1, 3.9),
    Row("nextafter", kPair, OF(torch::nextafter(x[0], x[1]))).convention("zero where they are equal"),
    Row("float_power", kPair, OF(torch::float_power(x[0], x[1]).type_as(x[0]))).within(0.5, 2),
    Row("mvlgamma", kSingle, OF(torch::mvlgamma(x[0], 3))).within(1.5, 6),
    Row("special_ndtr", kSingle, OF(torch::special_ndtr(x[0]))).within(-3, 3),
    Row("special_log_ndtr", kSingle, OF(torch::special_log_ndtr(x[0]))).within(-4, 4),
    Row("special_log_ndtr/far", kSingle, OF(torch::special_log_ndtr(x[0]))).within(-30, -10),
    Row("special_ndtri", kSingle, OF(torch::special_ndtri(x[0]))).within(0.05, 0.95),
    Row("special_erfcx", kSingle, OF(torch::special_erfcx(x[0]))).within(-1, 4),
    Row("special_entr", kSingle, OF(torch::special_entr(x[0]))).within(0.1, 2).convention("infinite at zero"),
    Row("special_xlog1py", kPair, OF(torch::special_xlog1py(x[0], x[1]))).within(-0.5, 2),
};

}  // namespace
}  // namespace table
