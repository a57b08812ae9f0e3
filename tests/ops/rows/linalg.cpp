#include "pullback/ops/linalg.h"

#include <cmath>
#include <tuple>

#include "ops/table/row.h"
#include "pullback/ops/contractions.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace {

using namespace table;

constexpr const char* kRepeated =
    "The vectors' gradient is not finite where two values are equal; the values' is finite.";
constexpr const char* kCoincident =
    "Zero for coincident points, and for a coordinate in which two points agree. Under the infinity norm each of the "
    "largest coordinates gets the whole gradient.";

const Shapes kMatrices{{3, 150, 150}};

// Singular values that lie well apart from zero and from each other.
Tensor regular(const Tensor& x) {
  const Tensor steps = torch::arange(1, x.size(-1) + 1, x.device());
  return torch::eye(x.size(-2), x.size(-1), x.options()).mul(steps).add(x, 0.25);
}

Tensor needs_pivoting(const Tensor& x) { return regular(x).roll(1, -2); }
Tensor positive_definite(const Tensor& x) { return regular(x.add(x.mH()).mul(0.5)); }

template <class... Parts>
Tensor joined(const std::tuple<Parts...>& parts) {
  return std::apply([](const auto&... part) { return torch::cat({part.flatten()...}); }, parts);
}

// Vectors are unique only up to sign or phase, and their squared magnitudes are unique.
template <class... Parts>
Tensor squared(const std::tuple<Parts...>& parts) {
  const Tensor all = joined(parts);
  return all.mul(all.conj());
}

Tensor solved_by_lu(const Tensor& a, const Tensor& b, bool left, bool adjoint) {
  const auto [lu, pivots] = torch::linalg_lu_factor(needs_pivoting(a));
  return torch::linalg_lu_solve(lu, pivots, b, left, adjoint);
}

const Rows rows{
    Row("einsum", {{2, 3, 4}, {2, 5, 4}}, OF(torch::einsum("bik,bjk->bij", x)))
        .sweep({{64, 128, 64}, {64, 128, 64}})
        .autocast(Lower),
    Row("einsum/diagonal", {{3, 2, 3}, {1, 2}, {2}}, OF(torch::einsum("iji,...j,j", x))).autocast(Lower),
    Row("tensordot", {{3, 2, 4}, {4, 2, 3}}, OF(torch::tensordot(x[0], x[1], {2, 0}, {0, 2})))
        .sweep({{32, 256, 32}, {32, 256, 32}})
        .autocast(Promote),
    Row("cdist", {{2, 1, 3, 4}, {2, 5, 4}}, OF(torch::cdist(x[0], x[1])))
        .convention(kCoincident)
        .sweep({{1000, 32}, {1000, 32}})
        .autocast(Float32),
    Row("cdist/manhattan", {{5, 3}, {19, 3}}, OF(torch::cdist(x[0], x[1], 1)))
        .sweep({{256, 16}, {256, 16}})
        .autocast(Float32),
    Row("cdist/cubic", {{3, 4}, {2, 4}}, OF(torch::cdist(x[0], x[1], 3)))
        .sweep({{256, 16}, {256, 16}})
        .autocast(Float32),
    Row("cdist/infinity", {{3, 4}, {2, 4}}, OF(torch::cdist(x[0], x[1], INFINITY)))
        .sweep({{256, 16}, {256, 16}})
        .autocast(Float32),
    Row("pdist", {{4, 3}}, OF(torch::pdist(x[0]))).convention(kCoincident).sweep({{1400, 32}}).autocast(Float32),

    Row("linalg_inv", {{2, 3, 3}}, OF(torch::linalg_inv(needs_pivoting(x[0]))))
        .also({"inverse", "linalg_inv_ex"})
        .sweep(kMatrices)
        .autocast(Float32),
    Row("linalg_solve", {{3, 3}, {2, 3, 2}}, OF(torch::linalg_solve(needs_pivoting(x[0]), x[1])))
        .also({"linalg_solve_ex"})
        .sweep({kMatrices[0], kMatrices[0]})
        .autocast(Float32),
    Row("linalg_solve/vectors", {{2, 3, 3}, {2, 3}}, OF(torch::linalg_solve(needs_pivoting(x[0]), x[1])))
        .autocast(Float32),
    Row("linalg_solve/right", {{3, 3}, {2, 3}}, OF(torch::linalg_solve(needs_pivoting(x[0]), x[1], false)))
        .autocast(Float32),
    Row("linalg_solve_triangular", {{2, 3, 3}, {3, 2}}, OF(torch::linalg_solve_triangular(regular(x[0]), x[1], true)))
        .sweep({kMatrices[0], kMatrices[0]})
        .autocast(Float32),
    Row("linalg_solve_triangular/unit", {{3, 3}, {2, 3}},
        OF(torch::linalg_solve_triangular(x[0], x[1], false, false, true)))
        .autocast(Float32),
    Row("triangular_solve", {{3, 2}, {3, 3}}, OF(joined(torch::triangular_solve(x[0], regular(x[1]), true, true))))
        .autocast(Float32),
    Row("linalg_det", {{2, 3, 3}}, OF(torch::linalg_det(needs_pivoting(x[0]))))
        .also({"det"})
        .convention("The cofactors, also at a singular matrix.")
        .sweep({{10000, 4, 4}})
        .autocast(Float32),
    Row("linalg_slogdet", {{2, 2, 2}}, OF(joined(torch::linalg_slogdet(needs_pivoting(x[0])))))
        .also({"slogdet"})
        .autocast(Float32),
    Row("logdet", {{3, 3}}, OF(torch::logdet(regular(x[0])))).autocast(Float32),
    Row("linalg_cholesky", {{2, 3, 3}}, OF(torch::linalg_cholesky(positive_definite(x[0]))))
        .also({"cholesky", "linalg_cholesky_ex"})
        .convention("Symmetric, although one triangle is read.")
        .sweep(kMatrices)
        .autocast(Float32),
    Row("linalg_cholesky/upper", {{3, 3}}, OF(torch::linalg_cholesky(positive_definite(x[0]), true))).autocast(Float32),
    // These two read one triangle of the factor, and libtorch gives the other a gradient too.
    Row("cholesky_solve", {{3, 2}, {3, 3}}, OF(torch::cholesky_solve(x[0], regular(x[1]))))
        .like_libtorch(Likeness::ResultOnly)
        .sweep({kMatrices[0], kMatrices[0]})
        .autocast(Float32),
    Row("cholesky_inverse", {{2, 3, 3}}, OF(torch::cholesky_inverse(regular(x[0]), true)))
        .like_libtorch(Likeness::ResultOnly)
        .sweep(kMatrices)
        .spreading_nan()
        .autocast(Float32),
    Row("linalg_lu_factor", {{2, 3, 3}}, OF(std::get<0>(torch::linalg_lu_factor(needs_pivoting(x[0])))))
        .also({"linalg_lu_factor_ex"})
        .sweep(kMatrices)
        .spreading_nan()
        .autocast(Float32),
    Row("linalg_lu", {{4, 2}}, OF(joined(torch::linalg_lu(needs_pivoting(x[0])))))
        .also({"lu_unpack"})
        .autocast(Float32),
    Row("linalg_lu/wide", {{2, 4}}, OF(joined(torch::linalg_lu(needs_pivoting(x[0]))))).autocast(Float32),
    Row("linalg_lu_solve", {{3, 3}, {3, 2}}, OF(solved_by_lu(x[0], x[1], true, false)))
        .also({"lu_solve"})
        .autocast(Float32),
    Row("linalg_lu_solve/right", {{3, 3}, {2, 3}}, OF(solved_by_lu(x[0], x[1], false, false))).autocast(Float32),

    Row("linalg_qr", {{2, 4, 3}}, OF(joined(torch::linalg_qr(regular(x[0])))))
        .also({"qr"})
        .sweep(kMatrices)
        .spreading_nan()
        .autocast(Float32),
    Row("linalg_qr/wide", {{2, 4}}, OF(joined(torch::linalg_qr(regular(x[0]))))).autocast(Float32),
    Row("linalg_eigh", {{2, 3, 3}}, OF(squared(torch::linalg_eigh(positive_definite(x[0])))))
        .convention(kRepeated)
        .sweep(kMatrices)
        .autocast(Float32)
        .with_jumps(),
    Row("linalg_eigvalsh", {{3, 3}}, OF(torch::linalg_eigvalsh(positive_definite(x[0]), "U")))
        .sweep(kMatrices)
        .autocast(Float32)
        .with_jumps(),
    Row("linalg_svd", {{2, 4, 2}}, OF(squared(torch::linalg_svd(regular(x[0]), false))))
        .convention(kRepeated)
        .sweep(kMatrices)
        .autocast(Float32),
    Row("svd", {{2, 3}}, OF(squared(torch::svd(regular(x[0]))))).convention(kRepeated).autocast(Float32),
    Row("linalg_svdvals", {{3, 3}}, OF(torch::linalg_svdvals(regular(x[0]))))
        .sweep(kMatrices)
        .autocast(Float32)
        .with_jumps(),

    Row("linalg_pinv", {{2, 4, 2}}, OF(torch::linalg_pinv(regular(x[0]))))
        .convention("That of matrices of the same rank.")
        .autocast(Float32),
    Row("pinverse", {{2, 3}}, OF(torch::pinverse(regular(x[0])))).autocast(Float32),
    Row("linalg_matrix_rank", {{2, 3, 4}}, OF(torch::linalg_matrix_rank(regular(x[0]))))
        .not_differentiable()
        .autocast(Float32),
    Row("linalg_lstsq", {{4, 2}, {4, 3}}, OF(std::get<0>(torch::linalg_lstsq(regular(x[0]), x[1])))).autocast(Float32),
    Row("linalg_matrix_norm", {{2, 3, 2}}, OF(torch::linalg_matrix_norm(x[0], "fro", {2, 0}, true)))
        .sweep({{100, 100, 100}})
        .autocast(Float32),
    Row("linalg_matrix_norm/spectral", {{3, 2}}, OF(torch::linalg_matrix_norm(regular(x[0]), 2))).autocast(Float32),
    Row("linalg_matrix_norm/columns", {{2, 3, 2}}, OF(torch::linalg_matrix_norm(x[0], -1))).autocast(Float32),
    Row("nuclear_norm", {{2, 3}}, OF(torch::nuclear_norm(regular(x[0])))).autocast(Float32),
    Row("linalg_cond", {{3, 3}}, OF(torch::linalg_cond(regular(x[0])).add(torch::linalg_cond(regular(x[0]), "fro"))))
        .like_libtorch(Likeness::ResultOnly)
        .autocast(Float32),
    Row("linalg_matrix_exp", {{2, 2, 2}}, OF(torch::linalg_matrix_exp(x[0])))
        .also({"matrix_exp"})
        .sweep({{256, 64, 64}})
        .autocast(Float32),
};

}  // namespace
