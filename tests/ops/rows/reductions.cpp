#include "pullback/ops/reductions.h"

#include <cmath>
#include <tuple>

#include "ops/table/row.h"
#include "pullback/ops/softmax.h"

namespace table {
namespace {

const Shapes kSmall{{2, 3, 5}}, kLarge{{1000, 1000}};

Tensor product_of(const std::tuple<Tensor, Tensor>& pair) { return std::get<0>(pair).mul(std::get<1>(pair).add(2)); }

/// Zero in the second and fourth places of the last dimension, whatever `x` holds there.
Tensor with_zeros(const Tensor& x) {
  const Tensor keep = x.new_ones(x.size(-1));
  keep.slice(0, 1, 4, 2).zero_();
  return x.mul(keep);
}

Tensor with_nans(const Tensor& x) { return x.masked_fill(x.gt(0.6), NAN); }

const char* const kShared = "Tied elements share the gradient equally.";
const char* const kFirst = "The first of tied elements takes the gradient.";
const char* const kLast = "The last of tied elements takes the gradient.";
const char* const kFlat = "Zero where the values are all equal.";

const Rows rows{
    Row("sum", kSmall, OF(torch::sum(x[0]))).sweep(kLarge).autocast(Float32),
    Row("sum/rows", kSmall, OF(torch::sum(x[0], -1))).sweep(kLarge).autocast(Float32),
    Row("sum/columns", kSmall, OF(torch::sum(x[0], 0, true))).sweep(kLarge).autocast(Float32),
    Row("sum/channels", {{2, 3, 2, 9}}, OF(torch::sum(x[0], {0, 2, 3}))).sweep({{16, 64, 32, 32}}).autocast(Float32),
    Row("sum_to_size", kSmall, OF(x[0].sum_to_size({x[0].size(1), 1}))).sweep({{100, 100, 100}}).autocast(Float32),
    Row("nansum", kSmall, OF(torch::nansum(with_nans(x[0]), 1))).convention("Zero at NaN.").sweep(kLarge).with_jumps(),
    Row("mean", kSmall, OF(torch::mean(x[0]))).sweep(kLarge),
    Row("mean/dims", kSmall, OF(torch::mean(x[0], {0, -1}))).sweep({{100, 100, 100}}),
    Row("nanmean", kSmall, OF(torch::nanmean(with_nans(x[0]), {0, 2})))
        .convention("Zero at NaN.")
        .sweep({{100, 100, 100}})
        .with_jumps(),
    Row("prod", {{2, 3}}, OF(torch::prod(x[0]))).within(0.999, 1.001).sweep(kLarge).autocast(Float32),
    Row("prod/dim", kSmall, OF(torch::prod(x[0], 1))).within(0.5, 1.5).sweep(kLarge).autocast(Float32),
    Row("prod/zeros", kSmall, OF(torch::prod(with_zeros(x[0]), 1).add(torch::prod(with_zeros(x[0])))))
        .autocast(Float32),

    Row("max", kSmall, OF(torch::max(x[0]))).sweep(kLarge).convention(kShared),
    Row("min", kSmall, OF(torch::min(x[0]))).convention(kShared).sweep(kLarge),
    Row("amax", kSmall, OF(torch::amax(x[0], 0))).sweep(kLarge).convention(kShared),
    Row("amin", kSmall, OF(torch::amin(x[0], {0, 2}, true))).convention(kShared).sweep({{100, 100, 100}}),
    Row("aminmax", kSmall, OF(product_of(torch::aminmax(x[0], 2)))).convention(kShared).sweep({{100, 100, 100}}),
    Row("max/dim", kSmall, OF(std::get<0>(torch::max(x[0], 1)))).sweep(kLarge).convention(kFirst),
    Row("min/dim", kSmall, OF(std::get<0>(torch::min(x[0], 0, true)))).sweep(kLarge).convention(kFirst),
    Row("argmax", kSmall, OF(torch::argmax(x[0], -1))).not_differentiable().sweep(kLarge),
    Row("argmin", kSmall, OF(torch::argmin(x[0]))).not_differentiable().sweep(kLarge),
    Row("all", kSmall, OF(torch::all(with_zeros(x[0]), 1))).not_differentiable().sweep(kLarge),
    Row("any", kSmall, OF(torch::any(with_zeros(x[0]), 0))).not_differentiable().sweep(kLarge),
    Row("count_nonzero", kSmall, OF(torch::count_nonzero(x[0].relu(), torch::IntArrayRef{1})))
        .not_differentiable()
        .sweep(kLarge),

    Row("var", kSmall, OF(torch::var(x[0]))).sweep(kLarge),
    Row("std", kSmall, OF(torch::std(x[0], {0, 1}, false, true))).convention(kFlat).sweep(kLarge),
    Row("var_mean", kSmall, OF(product_of(torch::var_mean(x[0], {0}, false)))).sweep(kLarge),
    Row("std_mean", kSmall, OF(product_of(torch::std_mean(x[0], {2}, true))))
        .convention(kFlat)
        .sweep({{100, 100, 100}}),
    Row("cov", {{2, 5}}, OF(torch::cov(x[0]))).sweep({{100, 10000}}),
    Row("cov/weighted", {{2, 5}, {5}}, OF(torch::cov(x[0], 1, {}, x[1].add(2)))),
    Row("corrcoef", {{3, 5}}, OF(torch::corrcoef(x[0]).triu(1))).sweep({{100, 10000}}),

    Row("norm", kSmall, OF(torch::norm(x[0])))
        .sweep(kLarge)
        .also({"linalg_vector_norm", "frobenius_norm", "norm_except_dim"})
        .convention("Zero at a zero norm or a zero element. Tied extremes share it.")
        .autocast(Float32),
    Row("norm/1", kSmall, OF(torch::norm(x[0], 1, {0, 2}))).sweep({{100, 100, 100}}).autocast(Float32),
    Row("norm/3", kSmall, OF(torch::norm(x[0], 3, 1))).sweep(kLarge).autocast(Float32),
    Row("norm/negative", kSmall, OF(torch::linalg_vector_norm(x[0], -1.5, 1))).within(0.5, 2).autocast(Float32),
    Row("norm/infinity", kSmall, OF(torch::norm(x[0], INFINITY, 2).add(torch::norm(x[0], -INFINITY))))
        .sweep({{100, 100, 100}})
        .spreading_nan()
        .autocast(Float32),
    Row("linalg_norm", {{3, 4}}, OF(torch::linalg_norm(x[0], 1).add(torch::linalg_norm(x[0], 2, 0))))
        .sweep(kLarge)
        .autocast(Float32)
        .with_jumps(),
    Row("dist", {{2, 3}, {3}}, OF(torch::dist(x[0], x[1])))
        .convention("Zero between equal tensors.")
        .sweep({{1000, 1000}, {1000}})
        .autocast(Float32),
    Row("renorm", {{4, 3}}, OF(torch::renorm(x[0], 2, 0, 1))).sweep(kLarge).autocast(Float32),

    Row("logsumexp", kSmall, OF(torch::logsumexp(x[0], -1)))
        .sweep(kLarge)
        .convention("Zero where every element is minus infinity.")
        .autocast(Float32),
    Row("softmax", {{3, 29}}, OF(torch::softmax(x[0], -1))).sweep(kLarge).autocast(Float32),
    Row("softmax/columns", {{3, 2, 5}}, OF(torch::softmax(x[0], 0))).sweep(kLarge).autocast(Float32),
    Row("log_softmax", {{3, 29}}, OF(torch::log_softmax(x[0], -1))).sweep(kLarge).autocast(Float32),
    Row("log_softmax/short", {{9, 3}}, OF(torch::log_softmax(x[0], -1))).sweep({{100000, 10}}).autocast(Float32),
    Row("log_softmax/columns", {{2, 10, 3}}, OF(torch::log_softmax(x[0], 1))).sweep({{16, 64, 1000}}).autocast(Float32),

    Row("cumsum", kSmall, OF(torch::cumsum(x[0], -1))).sweep(kLarge).autocast(Float32),
    Row("cumsum/columns", kSmall, OF(torch::cumsum(x[0], 0))).sweep(kLarge).autocast(Float32),
    Row("cumprod", kSmall, OF(torch::cumprod(x[0], 1))).within(0.9, 1.1).sweep(kLarge).autocast(Float32),
    Row("cumprod/zeros", kSmall, OF(torch::cumprod(with_zeros(x[0]), -1))).autocast(Float32),
    Row("cummax", kSmall, OF(std::get<0>(torch::cummax(x[0], -1)))).sweep(kLarge).convention(kLast),
    Row("cummin", kSmall, OF(std::get<0>(torch::cummin(x[0], 1)))).convention(kLast).sweep(kLarge),
    Row("logcumsumexp", kSmall, OF(torch::logcumsumexp(x[0], 1))).sweep(kLarge),
    Row("diff", {{2, 5}, {2, 1}}, OF(torch::diff(x[0], 2, -1, x[1]))).sweep({{1000, 1000}, {1000, 1}}),
    Row("trapezoid", {{4, 3}, {4}}, OF(torch::trapezoid(x[0], x[1], 0).add(torch::trapezoid(x[0], 0.5, 0))))
        .sweep({{1000, 1000}, {1000}})
        .autocast(Float32),
    Row("cumulative_trapezoid", {{2, 4}, {2, 4}},
        OF(torch::cumulative_trapezoid(x[0], x[1]).add(torch::cumulative_trapezoid(x[0], 0.5))))
        .sweep({{1000, 1000}, {1000, 1000}})
        .autocast(Float32),
};

}  // namespace
}  // namespace table
