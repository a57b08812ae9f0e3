#include "pullback/ops/random.h"

#include "ops/table/row.h"
#include "pullback/ops/factories.h"

namespace table {
namespace {

// The same draw each time, so that results can be compared.
#define SEEDED(...) OF(torch::manual_seed(7), __VA_ARGS__)

const Shapes kMatrix{{1000, 1000}};

// Each floating dtype has its own stream of real numbers.
Tensor as_float(const Tensor& x) { return x.detach().to(torch::kFloat); }
torch::TensorOptions longs_beside(const Tensor& x) { return x.options().dtype(torch::kLong); }

// The streams of random numbers differ from libtorch's.
Row drawn(std::string name, Shapes shapes, Row::Function function) {
  return Row(std::move(name), std::move(shapes), function).like_libtorch(Likeness::None);
}

const Rows rows{
    drawn("rand_like", {{2, 3}}, SEEDED(torch::rand_like(as_float(x[0]))))
        .not_differentiable()
        .also({"rand"})
        .sweep(kMatrix),
    drawn("randn_like", {{2, 3}}, SEEDED(torch::randn_like(as_float(x[0]))))
        .not_differentiable()
        .also({"randn"})
        .sweep(kMatrix),
    drawn("randint", {{2, 3}}, SEEDED(torch::randint(-3, 100, x[0].sizes(), longs_beside(x[0]))))
        .not_differentiable()
        .also({"randint_like"})
        .sweep(kMatrix),
    drawn("randperm", {{9}}, SEEDED(torch::randperm(x[0].numel(), longs_beside(x[0]))))
        .not_differentiable()
        .sweep(kMatrix),
    // In libtorch, `torch::normal` names the factory alone.
    drawn("normal", {{2, 3}, {3}}, SEEDED(normal(as_float(x[0]), as_float(x[1]))))
        .within(0.5, 1)
        .not_differentiable()
        .sweep({{1000, 1000}, {1000, 1000}}),
    drawn("bernoulli", {{2, 3}}, SEEDED(torch::bernoulli(as_float(x[0]))))
        .within(0, 1)
        .not_differentiable()
        .sweep(kMatrix),
    drawn("poisson", {{2, 3}}, SEEDED(torch::poisson(x[0]))).within(0, 20).not_differentiable().sweep(kMatrix),
    // A draw's gradient is its quantile's, which no difference at a fixed seed shows. higher_functions_test.cpp checks
    // it.
    drawn("_standard_gamma", {{2, 3}}, SEEDED(torch::_standard_gamma(x[0].detach())))
        .within(0.5, 4)
        .not_differentiable()
        .with_jumps()
        .sweep({{300, 300}}),
    drawn("_sample_dirichlet", {{2, 3}}, SEEDED(torch::_sample_dirichlet(x[0].detach())))
        .within(0.5, 4)
        .not_differentiable(),
    drawn("binomial", {{2, 3}}, SEEDED(torch::binomial(torch::full_like(x[0], 100), torch::full_like(x[0], 0.25))))
        .not_differentiable()
        .sweep(kMatrix),
    drawn("multinomial", {{2, 5}}, SEEDED(torch::multinomial(as_float(x[0]), 3)))
        .within(0.1, 1)
        .not_differentiable()
        .sweep(kMatrix),
    drawn("multinomial/replacement", {{2, 5}}, SEEDED(torch::multinomial(x[0], 8, true)))
        .within(0.1, 1)
        .not_differentiable()
        .sweep(kMatrix),
    drawn("dropout", {{3, 4}}, SEEDED(torch::dropout(x[0], 0.3, true))).also({"native_dropout"}).sweep(kMatrix),
    drawn("feature_dropout", {{2, 3, 2}}, SEEDED(torch::feature_dropout(x[0], 0.5, true))).sweep({{16, 64, 1024}}),
    drawn("alpha_dropout", {{3, 4}}, SEEDED(torch::alpha_dropout(x[0], 0.3, true))).sweep(kMatrix),
    drawn("feature_alpha_dropout", {{2, 3, 2}}, SEEDED(torch::feature_alpha_dropout(x[0], 0.5, true)))
        .sweep({{16, 64, 1024}}),
};

}  // namespace
}  // namespace table
