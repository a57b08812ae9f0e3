#include "pullback/ops/linalg.h"

#include <cmath>
#include <utility>

#include "pullback/engine/autograd.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

// On both sides of the size at which the factorisations start to recurse.
constexpr std::pair<int64_t, int64_t> kShapes[] = {{0, 0}, {3, 0},   {1, 1},   {5, 3},
                                                   {3, 5}, {41, 41}, {50, 19}, {19, 50}};

Tensor gradient(const Tensor& output, const Tensor& input) { return autograd::grad({output.sum()}, {input})[0]; }

bool is_identity(const Tensor& a) { return close(a, eye(a.size(-1), kDouble).expand_as(a), 1e-10); }
bool has_orthonormal_columns(const Tensor& q) { return is_identity(q.mT().matmul(q)); }

}  // namespace

TEST_CASE("factors multiply back to their matrix") {
  for (const auto& shape : kShapes) {
    CAPTURE(shape.first, shape.second);
    const Tensor a = sample({2, shape.first, shape.second});
    const auto [p, l, u] = linalg_lu(a);
    CHECK((close(p.matmul(l).matmul(u), a) && l.abs().le(1).all().item<bool>()));
    for (const bool complete : {false, true}) {
      const auto [q, r] = linalg_qr(a, complete ? "complete" : "reduced");
      CHECK((close(q.matmul(r), a) && has_orthonormal_columns(q) && close(r.triu(), r)));
      const auto [left, s, right] = linalg_svd(a, complete);
      const int64_t k = s.size(-1);
      CHECK(close(left.narrow(-1, 0, k).mul(s.unsqueeze(-2)).matmul(right.narrow(-2, 0, k)), a));
      CHECK((has_orthonormal_columns(left) && has_orthonormal_columns(right.mT()) && close(linalg_svdvals(a), s)));
    }
    const Tensor gram = a.matmul(a.mT()).add(eye(shape.first, kDouble)), factor = linalg_cholesky(gram.tril());
    CHECK((close(factor.matmul(factor.mT()), gram) && close(linalg_cholesky(gram.triu(), true), factor.mT())));
    CHECK((is_identity(cholesky_inverse(factor).matmul(gram)) && is_identity(inverse(gram).matmul(gram))));
    const auto [values, vectors] = linalg_eigh(gram.triu(), "U");
    CHECK(close(vectors.mul(values.unsqueeze(-2)).matmul(vectors.mT()), gram));
    CHECK(close(logdet(gram), values.log().sum(-1)));
  }
}

TEST_CASE("a large Cholesky factor has the derivatives of the identities that it satisfies") {
  const int64_t n = 259;
  const Tensor x = sample({n, n}), a = (x.mm(x.t()) / n + eye(n, kDouble)).requires_grad_();
  const Tensor weights = sample({n, n}, 2) + sample({n, n}, 2).t(), factor = linalg_cholesky(a);
  const Tensor total = (factor.mm(factor.t()) * weights).sum() + 2 * factor.diagonal().log().sum();
  const Tensor slope = autograd::grad({total}, {a}, {}, true, true)[0], inverted = inverse(a.detach());
  CHECK(close(slope, weights + inverted, 1e-10));
  CHECK(close(gradient(slope * weights, a), -inverted.mm(weights).mm(inverted), 1e-10));
}

TEST_CASE("small singular values keep their accuracy, at any scale") {
  const Tensor q = std::get<0>(linalg_qr(sample({24, 24}))), s = linspace(0, -27, 24, kDouble).exp();
  for (const double scale : {1e-200, 1.0, 1e200})
    CHECK(close(linalg_svdvals(q.mul(s).matmul(q.mT()).mul(scale)).div(scale), s, 1e-14));
}

TEST_CASE("solvers broadcast, and solve from either side") {
  const Tensor a = sample({2, 1, 20, 20}), b = sample({3, 20, 20}, 2), wide = b.expand({2, 3, 20, 20});
  CHECK(close(a.matmul(linalg_solve(a, b)), wide, 1e-9));
  CHECK(close(linalg_solve(a, b, false).matmul(a), wide, 1e-9));
  const auto [lu, pivots] = linalg_lu_factor(a);
  CHECK(close(a.mT().matmul(linalg_lu_solve(lu, pivots, b, true, true)), wide, 1e-9));
  CHECK(close(b.lu_solve(lu, pivots), linalg_solve(a, b), 1e-9));
  CHECK(holds(linalg_solve_triangular(constant({2, 1, 9, 4}, {2, 2}), constant({4, 8}, {2, 1}), true), {1, 2}));
}

TEST_CASE("determinants, and their gradient at a singular matrix") {
  CHECK(holds(det(constant({0, 2, 3, 1}, {2, 2})), {-6}));
  CHECK(holds(logdet(constant({0, 2, 3, 1}, {2, 2})), {NAN}));
  const Tensor singular = leaf({1, 2, 2, 4}, {2, 2});
  CHECK(holds(gradient(det(singular), singular), {4, -2, -2, 1}));
  CHECK(holds(std::get<1>(slogdet(singular)), {-INFINITY}));
}

TEST_CASE("rank, least squares, norms and the exponential") {
  const Tensor thin = constant({1, 2, 2, 4}, {2, 2}), a = constant({3, 0, -4, 5}, {2, 2});
  CHECK((holds(linalg_matrix_rank(thin), {1}) && holds(linalg_matrix_rank(a, 3.0), {1})));
  CHECK(close(linalg_pinv(thin), thin.div(25)));
  const auto [x, residuals, rank, s] = linalg_lstsq(constant({1, 1}, {2, 1}), constant({1, 3}), std::nullopt, "gelsd");
  CHECK((holds(x, {2}) && holds(residuals, {2}) && holds(rank, {1}) && holds(s, {std::sqrt(2)})));
  CHECK((holds(linalg_matrix_norm(a, 1), {7}) && holds(linalg_matrix_norm(a, -INFINITY), {3})));
  CHECK((holds(linalg_matrix_norm(a, "nuc"), {4 * std::sqrt(5)}) && holds(linalg_cond(a), {3})));
  const Tensor turns = constant({0, 1e-3, -1e-3, 0, 0, 30, -30, 0}, {2, 2, 2});
  CHECK(holds(turns.matrix_exp(), {std::cos(1e-3), std::sin(1e-3), -std::sin(1e-3), std::cos(1e-3), std::cos(30),
                                   std::sin(30), -std::sin(30), std::cos(30)}));
}

TEST_CASE("an unfit matrix is named, or coded by the _ex forms") {
  const Tensor batch = constant({1, 0, 0, 1, 1, 2, 2, 4}, {2, 2, 2});
  CHECK_REFUSED(batch.inverse(), LinAlgError, "inverse", "linalg_test.cpp", "matrix 1 of the batch", "pivot 2");
  CHECK_REFUSED(linalg_cholesky(batch), LinAlgError, "order 2");
  CHECK_REFUSED(linalg_svd(batch.div(0)), LinAlgError, "NaN");
  CHECK((holds(std::get<1>(linalg_inv_ex(batch)), {0, 2}) && holds(std::get<1>(linalg_cholesky_ex(batch)), {0, 2})));
  CHECK_REFUSED(inverse(sample({2, 3})), ShapeError, "[2, 3]");
  CHECK_REFUSED(det(batch.to(kLong)), TypeError, "int64");
  CHECK_REFUSED(lu_unpack(batch[0], constant({1, 3}).to(kInt)), IndexError, "pivot is 3");
  const Tensor tall = sample({3, 2}).requires_grad_();
  CHECK_REFUSED(gradient(std::get<0>(linalg_qr(tall, "complete")), tall), AutogradError, "reduced");
}

TEST_CASE("einsum and tensordot equal the products that they spell") {
  const Tensor a = sample({2, 3}), b = sample({3, 4}, 2), c = sample({4, 2}, 3), stack = sample({5, 1, 2, 3}, 4);
  CHECK(close(einsum("ij,jk", {a, b}), a.mm(b)));
  CHECK(close(einsum("zb, ba", {a, b}), a.mm(b).t()));
  CHECK(close(einsum("ij,jk,ki", {a, b, c}), a.mm(b).mm(c).trace()));
  CHECK(close(einsum("ij,jk,kl", {a, b, c}, {1, 2, 0, 1}), a.mm(b).mm(c)));
  CHECK(close(einsum("...ij,...jk->...ik", {stack, b.expand({6, 3, 4})}), stack.matmul(b).expand({5, 6, 2, 4})));
  CHECK(close(einsum("ii->i", {a.mm(a.t())}), a.square().sum(1)));
  CHECK(close(einsum("...j->j", {stack}), stack.sum({0, 1, 2})));
  CHECK(close(tensordot(a, c, {0}, {-1}), c.mm(a).t()));
  CHECK(close(tensordot(a[0], c[0], {}, {}), a[0].outer(c[0])));
  CHECK_REFUSED(einsum("ij,jk", {a, a}), ShapeError, "subscript j", "size 2", "size 3");
  CHECK_REFUSED(einsum("ij->iz", {a}), ValueError, "subscript z");
  CHECK_REFUSED(einsum("ij->ii", {a}), ValueError, "twice");
  CHECK_REFUSED(einsum("i{}", {a}), ValueError, "i{}");
  CHECK_REFUSED(einsum("ij,jk", {a}), ValueError, "2 operands");
  CHECK_REFUSED(einsum("ij,jk", {a, b}, {0, 2}), ValueError, "[0, 2]");
}

TEST_CASE("distances are the norms of differences, and coincident points do not pull") {
  const Tensor x = sample({131, 5}).requires_grad_(), y = sample({421, 5}, 2);
  for (const double p : {1.0, 2.0, 3.0}) {
    const Tensor direct = cdist(x, y, p), composed = x.unsqueeze(1).sub(y).norm(p, -1);
    CHECK((close(direct, composed) && close(gradient(direct, x), gradient(composed, x), 1e-9)));
  }
  CHECK(close(pdist(y), cdist(y, y).masked_select(ones({421, 421}, kBool).triu(1))));
  const Tensor points = leaf({1000, 1000, 1000, 1000, 1003, 1004}, {3, 2});
  CHECK(holds(pdist(points.to(kFloat)), {0, 5, 5}, 0));
  CHECK(holds(gradient(pdist(points), points), {-0.6, -0.8, -0.6, -0.8, 1.2, 1.6}, 1e-10));
}
