#include "pullback/ops/comparison.h"

#include "ops/table/row.h"
#include "pullback/ops/arithmetic.h"

namespace table {
namespace {

const Shapes kOne{{2, 3}}, kTwo{{2, 3}, {3}}, kThree{{2, 3}, {3}, {2, 1}};
const Shapes kLargeOne{{1000, 1000}}, kLargeTwo(2, {1000, 1000}), kLargeThree(3, {1000, 1000});

Tensor whole(const Tensor& x) { return (x * 4).to(torch::kLong); }
// NaN, both infinities and some finite numbers.
Tensor unruly(const Tensor& x) { return (x * 2).trunc() / (x * 1.5).trunc(); }
// Several steps each, so that the sweep times these and not their operands' making.
Tensor masks(const Tensor& a, const Tensor& b) {
  return ((a & ~b) | (a ^ b)).logical_or(a.logical_and(b).logical_not());
}
Tensor bytes(const Tensor& a) { return ((a * a + a - 3) & 127).maximum(a) > a; }

const Rows rows{
    Row("eq", kTwo, OF(whole(x[0]) == whole(x[1]))).not_differentiable().also({"equal", "is_nonzero"}).sweep(kLargeTwo),
    Row("ne", kTwo, OF(whole(x[0]) != whole(x[1]))).not_differentiable().also({"not_equal"}).sweep(kLargeTwo),
    Row("lt", kTwo, OF(x[0] < x[1])).not_differentiable().also({"less"}).sweep(kLargeTwo),
    Row("le", kTwo, OF(x[0] <= x[1])).not_differentiable().also({"less_equal"}).sweep(kLargeTwo),
    Row("gt", kOne, OF(x[0] > 0.25)).not_differentiable().also({"greater"}).sweep(kLargeOne),
    Row("ge", kTwo, OF(x[0] >= x[1])).not_differentiable().also({"greater_equal"}).sweep(kLargeTwo),
    Row("isnan", kOne, OF(torch::isnan(unruly(x[0])))).not_differentiable().sweep(kLargeOne),
    Row("isinf", kOne, OF(torch::isinf(unruly(x[0]))))
        .not_differentiable()
        .also({"isposinf", "isneginf"})
        .sweep(kLargeOne),
    Row("isfinite", kOne, OF(torch::isfinite(unruly(x[0])))).not_differentiable().sweep(kLargeOne),
    Row("signbit", kOne, OF(torch::signbit(x[0]))).not_differentiable().sweep(kLargeOne),
    Row("isclose", kTwo, OF(torch::isclose(x[0], x[1], 0.5, 0.25)))
        .not_differentiable()
        .also({"allclose"})
        .sweep(kLargeTwo),
    Row("logical_not", kOne, OF(torch::logical_not(whole(x[0])))).not_differentiable().sweep(kLargeOne),
    Row("logical_and", kTwo, OF(torch::logical_and(x[0] > 0, x[1] > 0))).not_differentiable().sweep(kLargeTwo),
    Row("logical_or", kTwo, OF(torch::logical_or(x[0] > 0, x[1].trunc()))).not_differentiable().sweep(kLargeTwo),
    Row("logical_xor", kTwo, OF(torch::logical_xor(x[0] > 0, whole(x[1])))).not_differentiable().sweep(kLargeTwo),
    Row("bitwise_not", kOne, OF(~whole(x[0]))).not_differentiable().sweep(kLargeOne),
    Row("bitwise_and", kTwo, OF(whole(x[0]) & whole(x[1]))).not_differentiable().sweep(kLargeTwo),
    Row("bitwise_and/masks", kOne, OF(masks(x[0] > 0, x[0] < 0.5))).not_differentiable().sweep(kLargeOne),
    Row("bitwise_and/bytes", kOne, OF(bytes(whole(x[0]).to(torch::kByte)))).not_differentiable().sweep(kLargeOne),
    Row("bitwise_or", kTwo, OF(whole(x[0]) | whole(x[1]))).not_differentiable().sweep(kLargeTwo),
    Row("bitwise_xor", kTwo, OF(whole(x[0]) ^ whole(x[1]))).not_differentiable().sweep(kLargeTwo),
    Row("bitwise_left_shift", kTwo, OF(torch::bitwise_left_shift(whole(x[0]), whole(x[1]))))
        .not_differentiable()
        .sweep(kLargeTwo),
    Row("bitwise_right_shift", kTwo, OF(torch::bitwise_right_shift(whole(x[0]), whole(x[1]))))
        .not_differentiable()
        .sweep(kLargeTwo),

    Row("maximum", kTwo, OF(torch::maximum(x[0], x[1]))).convention("equal operands get half each").sweep(kLargeTwo),
    Row("minimum", kTwo, OF(torch::minimum(x[0], x[1]))).convention("equal operands get half each").sweep(kLargeTwo),
    Row("fmax", kTwo, OF(torch::fmax(x[0], x[1]))).convention("equal operands get half each").sweep(kLargeTwo),
    Row("fmin", kTwo, OF(torch::fmin(x[0], x[1]))).convention("equal operands get half each").sweep(kLargeTwo),
    Row("clamp", kOne, OF(torch::clamp(x[0], -0.5, 0.5)))
        .also({"clip"})
        .convention("zero at a bound that is a number; half each at one that is a tensor")
        .sweep(kLargeOne),
    Row("clamp/tensors", kThree, OF(torch::clamp(x[0], x[1] - 0.3, x[2] + 0.3))).sweep(kLargeThree).with_jumps(),
    Row("clamp_min", kTwo, OF(torch::clamp_min(x[0], x[1]) * x[0].clamp_min(0.1)))
        .convention("as for clamp")
        .sweep(kLargeTwo),
    Row("clamp_max", kTwo, OF(torch::clamp_max(x[0], x[1]) * x[0].clamp_max(0.1)))
        .convention("as for clamp")
        .sweep(kLargeTwo),
    Row("heaviside", kTwo, OF(torch::heaviside((x[0] * 2).trunc(), x[1])))
        .like_libtorch(Likeness::ResultOnly)
        .convention("zero at the step")
        .sweep(kLargeTwo),
    Row("nan_to_num", kOne, OF(torch::nan_to_num(x[0] + unruly(x[0].detach()), 1, 2, -3)))
        .convention("zero where a value is replaced")
        .sweep(kLargeOne),
    Row("where", kTwo, OF(torch::where(x[0] > 0, x[0], x[1]))).sweep(kLargeTwo),
    Row("where/numbers", kOne, OF(torch::where(x[0] > 0, x[0], 2.0) * torch::where(x[0] > 0.5, 3.0, x[0])))
        .sweep(kLargeOne),
    Row("masked_fill", kOne, OF(x[0].masked_fill(x[0] > 0, 2))).sweep(kLargeOne),
    Row("masked_fill/tensor", {{2, 3}, {}}, OF(x[0].clone().masked_fill_(x[0] > 0, x[1]))),
};

}  // namespace
}  // namespace table
