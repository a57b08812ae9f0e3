// QR, the symmetric eigenproblem and the singular value decomposition.

#include <algorithm>
#include <optional>

#include "autocast.h"
#include "complex/parts.h"
#include "linalg/matrices.h"
#include "pullback/kernels/internal/factorise.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

using namespace matrices;

constexpr const char* kNotFinite = "holds NaN or infinity, so it cannot be decomposed.";

Tensor plus(const Tensor& sum, const Tensor& term) { return sum.defined() ? sum.add(term) : term; }

// Twice the antisymmetric part.
Tensor skew(const Tensor& a) { return a.sub(a.mT()); }

// `values[j] - values[i]` off the diagonal, and one on it.
Tensor gaps_between(const Tensor& values) {
  return values.unsqueeze(-2).sub(values.unsqueeze(-1)).add(identity_like(values));
}

// For a matrix that is at least as tall as it is wide.
Tensor tall_qr_gradient(const Tensor& q_grad, const Tensor& r_grad, const Tensor& q, const Tensor& r) {
  const Tensor lower = r.matmul(r_grad.mT()).sub(q_grad.mT().matmul(q)).tril();
  const Tensor numerator = q_grad.add(q.matmul(lower.add(lower.tril(-1).mT())));
  return linalg_solve_triangular(r.mT(), numerator, /*upper=*/false, /*left=*/false);
}

void qr_backward(const JointBackward& backward) {
  const Tensor &q = backward.saved(0), &r = backward.saved(1);
  const Tensor q_grad = backward.grad_or_zeros(0), r_grad = backward.grad_or_zeros(1).triu();
  const int64_t k = r.size(-2);
  PULLBACK_CHECK(k <= r.size(-1), AutogradError,
                 "the extra columns of a complete Q are not unique, so they have no gradient. Use mode \"reduced\".");
  if (k == r.size(-1)) return backward.set(0, tall_qr_gradient(q_grad, r_grad, q, r));
  // The columns beyond the leading square are only multiplied by the transpose of Q.
  const Tensor rest_grad = r_grad.slice(-1, k), through_rest = q.matmul(r.slice(-1, k)).matmul(rest_grad.mT());
  const Tensor square = tall_qr_gradient(q_grad.add(through_rest), r_grad.narrow(-1, 0, k), q, r.narrow(-1, 0, k));
  backward.set(0, cat({square, q.matmul(rest_grad)}, -1));
}

void eigh_backward(const JointBackward& backward) {
  const Tensor &values = backward.saved(0), &vectors = backward.saved(1);
  Tensor middle;
  if (const auto grad = backward.grad(0)) middle = grad->diag_embed();
  if (const auto grad = backward.grad(1))
    middle = plus(middle, skew(vectors.mT().matmul(*grad)).div(gaps_between(values).mul(2)));
  backward.set(0, vectors.matmul(middle).matmul(vectors.mT()));
}

Pair eigh(const Tensor& a, std::string_view triangle, bool with_vectors) {
  check_square(a);
  const bool upper = triangle == "U" || triangle == "u";
  PULLBACK_CHECK(upper || triangle == "L" || triangle == "l", ValueError,
                 "the triangle is \"{}\", but must be \"L\" or \"U\".", triangle);
  if (a.is_complex()) return complexes::eigh(upper ? a.mH() : a, with_vectors);
  const int64_t n = a.size(-1);
  const Tensor info = allocate_info(batch_of(a), a),
               values = allocate(joined(batch_of(a), {n}), a.scalar_type(), a.device());
  const Tensor vectors = with_vectors ? allocate_matrices(batch_of(a), n, n, a) : Tensor();
  kernels::eigh(raw(values), raw(vectors), raw(info), upper ? transposed_view(a) : raw(a));
  check_info(info, kNotFinite);
  if (records(a)) record_joint("LinalgEighBackward0", {values, vectors}, {a}, {values, vectors}, eigh_backward);
  return {values, vectors};
}

// The part of a gradient for `vectors` that lies outside their span, over the singular values.
Tensor outside_span(const Tensor& grad, const Tensor& vectors, const Tensor& s) {
  return grad.sub(vectors.matmul(vectors.mT().matmul(grad))).div(s.unsqueeze(-2));
}

// The vectors that only complete a basis are arbitrary, and their gradients are ignored.
void svd_backward(const JointBackward& backward) {
  const Tensor& s = backward.saved(1);
  const int64_t k = s.size(-1);
  const Tensor u = backward.saved(0).narrow(-1, 0, k), v = backward.saved(2).mT().narrow(-1, 0, k);
  Tensor middle, result;
  if (const auto whole = backward.grad(0)) {
    const Tensor grad = whole->narrow(-1, 0, k);
    middle = skew(u.mT().matmul(grad)).mul(s.unsqueeze(-2));
    if (u.size(-2) > k) result = outside_span(grad, u, s).matmul(v.mT());
  }
  if (const auto whole = backward.grad(2)) {
    const Tensor grad = whole->mT().narrow(-1, 0, k);
    middle = plus(middle, skew(v.mT().matmul(grad)).mul(s.unsqueeze(-1)));
    if (v.size(-2) > k) result = u.matmul(outside_span(grad, v, s).mT());
  }
  // By the two factors of the gaps between the squares, which would cancel.
  if (middle.defined())
    middle = middle.div(gaps_between(s)).div(s.unsqueeze(-2).add(s.unsqueeze(-1)).add(identity_like(s)));
  if (const auto grad = backward.grad(1)) middle = plus(middle, grad->diag_embed());
  backward.set(0, plus(result, u.matmul(middle).matmul(v.mT())));
}

Triple decompose(const Tensor& a, bool full_matrices, bool with_vectors, std::optional<std::string_view> driver) {
  check_matrices(a);
  PULLBACK_CHECK(!driver, ValueError, "the driver is \"{}\", but there are none to choose from. Leave it out.",
                 *driver);
  const int64_t m = a.size(-2), n = a.size(-1), k = std::min(m, n);
  const Tensor info = allocate_info(batch_of(a), a),
               s = allocate(joined(batch_of(a), {k}), a.scalar_type(), a.device());
  const Tensor u = with_vectors ? allocate_matrices(batch_of(a), m, full_matrices ? m : k, a) : Tensor();
  const Tensor vh = with_vectors ? allocate_matrices(batch_of(a), full_matrices ? n : k, n, a) : Tensor();
  kernels::svd(raw(u), raw(s), transposed_view(vh), raw(info), raw(a));
  check_info(info, kNotFinite);
  if (records(a)) record_joint("LinalgSvdBackward0", {u, s, vh}, {a}, {u, s, vh}, svd_backward);
  return {u, s, vh};
}

}  // namespace

Pair linalg_qr(const Tensor& a, std::string_view mode) {
  PULLBACK_OP("linalg_qr", a);
  PULLBACK_AUTOCAST(Float32, linalg_qr, a, mode);
  check_matrices(a);
  PULLBACK_CHECK(mode == "reduced" || mode == "complete" || mode == "r", ValueError,
                 "mode is \"{}\", but must be \"reduced\", \"complete\" or \"r\".", mode);
  const int64_t m = a.size(-2), n = a.size(-1), inner = mode == "complete" ? m : std::min(m, n);
  const Tensor q = mode != "r" || records(a) ? allocate_matrices(batch_of(a), m, inner, a) : Tensor();
  const Tensor r = allocate_matrices(batch_of(a), inner, n, a);
  kernels::qr(raw(q), raw(r), raw(a));
  if (records(a)) record_joint("LinalgQrBackward0", {q, r}, {a}, {q, r}, qr_backward);
  return {mode == "r" ? nothing_like(a) : q, r};
}

Pair qr(const Tensor& self, bool some) {
  PULLBACK_OP("qr", self);
  return linalg_qr(self, some ? "reduced" : "complete");
}

Pair linalg_eigh(const Tensor& a, std::string_view triangle) {
  PULLBACK_OP("linalg_eigh", a);
  PULLBACK_AUTOCAST(Float32, linalg_eigh, a, triangle);
  return eigh(a, triangle, /*with_vectors=*/true);
}

Tensor linalg_eigvalsh(const Tensor& a, std::string_view triangle) {
  PULLBACK_OP("linalg_eigvalsh", a);
  PULLBACK_AUTOCAST(Float32, linalg_eigvalsh, a, triangle);
  return std::get<0>(eigh(a, triangle, records(a)));
}

Triple linalg_svd(const Tensor& a, bool full_matrices, std::optional<std::string_view> driver) {
  PULLBACK_OP("linalg_svd", a);
  PULLBACK_AUTOCAST(Float32, linalg_svd, a, full_matrices, driver);
  return decompose(a, full_matrices, /*with_vectors=*/true, driver);
}

Tensor linalg_svdvals(const Tensor& a, std::optional<std::string_view> driver) {
  PULLBACK_OP("linalg_svdvals", a);
  PULLBACK_AUTOCAST(Float32, linalg_svdvals, a, driver);
  return std::get<1>(decompose(a, /*full_matrices=*/false, records(a), driver));
}

Triple svd(const Tensor& self, bool some, bool compute_uv) {
  PULLBACK_OP("svd", self);
  PULLBACK_AUTOCAST(Float32, svd, self, some, compute_uv);
  if (compute_uv) {
    const auto [u, s, vh] = linalg_svd(self, !some);
    return {u, s, vh.mT()};
  }
  const Tensor s = linalg_svdvals(self);
  const auto blank = [&](int64_t size) { return zeros(joined(batch_of(self), {size, size}), self.options()); };
  return {blank(self.size(-2)), s, blank(self.size(-1))};
}

Pair Tensor::qr(bool some) const { PULLBACK_FORWARD(pullback::qr(*this, some)); }
Triple Tensor::svd(bool some, bool compute_uv) const { PULLBACK_FORWARD(pullback::svd(*this, some, compute_uv)); }

}  // namespace pullback
