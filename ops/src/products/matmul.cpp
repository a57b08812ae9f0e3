#include <algorithm>
#include <utility>

#include "autocast.h"
#include "complex/parts.h"
#include "products/operands.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/running_sum.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/contraction.h"
#include "pullback/ops/products.h"

// Every product here is one contraction, and the gradient of a contraction is another with the roles exchanged. So each
// makes a single node, nothing is transposed, expanded or reshaped, and a gradient has its operand's layout.
namespace pullback {
namespace {

using kernels::ContractionAxes;

constexpr ContractionAxes kDot{.out = 0, .a = 1, .b = 1};
constexpr ContractionAxes kMatrixVector{.out = 0b01, .a = 0b11, .b = 0b10};
constexpr ContractionAxes kMatrixMatrix{.out = 0b101, .a = 0b011, .b = 0b110};
constexpr ContractionAxes kBatch{.out = 0b1011, .a = 0b0111, .b = 0b1101};
constexpr ContractionAxes kSummedBatch{.out = 0b1010, .a = 0b0111, .b = 0b1101};
constexpr ContractionAxes kOuter{.out = 0b11, .a = 0b01, .b = 0b10};

/// The result is `alpha * product + beta * addend`.
struct Scaling {
  const Tensor& addend = kUndefinedTensor;
  Scalar beta = 1;
  Scalar alpha = 1;
};

/// Backward keeps `uncast_b`, if there is one, and casts it again.
Tensor contract(const char* node, Ref<const Geometry> geometry, const Tensor& a, const Tensor& b, ContractionAxes axes,
                const Scaling& scaling, const Tensor* uncast_b = nullptr);

/// Spares a shared weight a temporary of its own size, and a pass over both, for each of its uses.
bool add_to_running_sum(const Geometry& result, const Tensor& a, const Tensor& b, ContractionAxes axes) {
  const Tensor* sum = running_sum();
  if (!sum || sum->scalar_type() != result.dtype() || isReducedFloatingType(result.dtype()) ||
      !sum->geometry().same_strides(result) || sum->sizes() != result.sizes() || !result.device().is_cpu())
    return false;
  kernels::add_contraction(raw(*sum), raw(a), raw(b), axes);
  return true;
}

/// The formula for one factor, which receives the other.
auto gradient_of(const Tensor& factor, ContractionAxes axes, double alpha) {
  return [geometry = raw(factor).geometry, axes, alpha](const Tensor& grad, const Tensor& saved) {
    std::optional<Tensor> cast;
    const Tensor& other = saved.scalar_type() == geometry->dtype() ? saved : cast.emplace(saved.to(geometry->dtype()));
    Ref<const Geometry> dense = geometry->densified(geometry->dtype(), geometry->device());
    if (alpha == 1 && add_to_running_sum(*dense, grad, other, axes)) return Tensor();
    const auto formula = [&] {
      return contract(geometry->dim() > 2 ? "BmmBackward0" : "MmBackward0", std::move(dense), grad, other, axes,
                      {.alpha = alpha});
    };
    return isReducedFloatingType(geometry->dtype()) ? formula() : func::summed_if_shared(formula);
  };
}

Tensor contract(const char* node, Ref<const Geometry> geometry, const Tensor& a, const Tensor& b, ContractionAxes axes,
                const Scaling& scaling, const Tensor* uncast_b) {
  const double alpha = scaling.alpha.toDouble(), beta = scaling.beta.toDouble();
  Tensor out = products::compute(
      std::move(geometry), a.scalar_type(), a, b, beta == 0 ? kUndefinedTensor : scaling.addend,
      [&](const StridedView& result, const StridedView& left, const StridedView& right, const StridedView& addend) {
        kernels::contract(result, left, right, axes, addend, scaling.alpha, scaling.beta);
      });
  auto for_a =
      wrt(a, saving(uncast_b ? *uncast_b : b), gradient_of(a, {.out = axes.a, .a = axes.out, .b = axes.b}, alpha));
  auto for_b = wrt(b, saving(a), gradient_of(b, {.out = axes.b, .a = axes.out, .b = axes.a}, alpha));
  if (!scaling.addend.defined()) return record(node, std::move(out), for_a, for_b);
  return record(node, std::move(out),
                wrt(scaling.addend, [beta](const Tensor& grad) { return beta == 1 ? grad : grad.mul(beta); }), for_a,
                for_b);
}

Tensor complex_product(const char* node, IntArrayRef sizes, const Tensor& a, const Tensor& b, ContractionAxes axes,
                       const Scaling& scaling) {
  Tensor out = complexes::bilinear(a, b, [&](const Tensor& x, const Tensor& y) {
    return contract(node, Geometry::packed(sizes, x.scalar_type(), x.device()), x, y, axes, {});
  });
  if (!scaling.alpha.equal(1)) out = out.mul(scaling.alpha);
  return !scaling.addend.defined() || scaling.beta.equal(0) ? out : out.add(scaling.addend, scaling.beta);
}

/// What is left to do once the factors' shapes are checked.
Tensor product(const char* node, IntArrayRef sizes, const Tensor& a, const Tensor& b, ContractionAxes axes,
               const Scaling& scaling = {}, const Tensor* uncast_b = nullptr) {
  if (AutocastGuard::is_enabled()) {
    const Tensor left = autocast_down(a), right = autocast_down(b), addend = products::autocast_addend(scaling.addend);
    const autocast::Off already_cast;
    // A matrix on the right is as a rule a weight. That lives on anyway, so a saved cast would only add to the peak.
    const bool is_weight = b.dim() == 2 && b.device().is_cpu() && !b.is_inference();
    return product(node, sizes, left, right, axes, {addend, scaling.beta, scaling.alpha}, is_weight ? &b : nullptr);
  }
  products::check_dtypes(a, b, scaling.addend);
  if (scaling.addend.defined()) {
    PULLBACK_CHECK(broadcasts_to(scaling.addend.sizes(), sizes), ShapeError,
                   "the added tensor {} does not broadcast to the product's shape, {}. Reshape it.", scaling.addend,
                   sizes);
    if (a.is_complex()) return complex_product(node, sizes, a, b, axes, scaling);
    scaling.alpha.check_fits(a.is_floating_point() ? kDouble : kLong);
    scaling.beta.check_fits(a.is_floating_point() ? kDouble : kLong);
  }
  if (a.is_complex()) return complex_product(node, sizes, a, b, axes, scaling);
  return contract(node, Geometry::packed(sizes, a.scalar_type(), a.device()), a, b, axes, scaling, uncast_b);
}

void check_ranks(const Tensor& a, int64_t a_rank, const Tensor& b, int64_t b_rank) {
  PULLBACK_CHECK(a.dim() == a_rank && b.dim() == b_rank, ShapeError,
                 "the operands must have {} and {} dimensions, but are {} and {}. Reshape them, or use `matmul`.",
                 a_rank, b_rank, a, b);
}

void check_inner_sizes(const Tensor& a, const Tensor& b, int64_t b_dim) {
  PULLBACK_CHECK(a.size(-1) == b.size(b_dim), ShapeError,
                 "{} and {} cannot be multiplied: their inner sizes, {} and {}, differ. Transpose or reshape one.", a,
                 b, a.size(-1), b.size(b_dim));
}

void check_batches(const Tensor& a, const Tensor& b) {
  check_ranks(a, 3, b, 3);
  PULLBACK_CHECK(a.size(0) == b.size(0), ShapeError,
                 "{} and {} must hold equally many matrices. Use `matmul` to broadcast.", a, b);
  check_inner_sizes(a, b, 1);
}

/// `count` neighbouring axes, from `first` on.
uint64_t axis_range(int64_t first, int64_t count) {
  PULLBACK_CHECK(first + count < 64, ShapeError, "a product can span at most 63 dimensions. Flatten some first.");
  return ((uint64_t{1} << count) - 1) << first;
}

Tensor matrix_matrix(const char* node, const Tensor& a, const Tensor& b, const Scaling& scaling = {}) {
  check_ranks(a, 2, b, 2);
  check_inner_sizes(a, b, 0);
  return product(node, {a.size(0), b.size(1)}, a, b, kMatrixMatrix, scaling);
}

Tensor matrix_vector(const char* node, const Tensor& a, const Tensor& b, const Scaling& scaling = {}) {
  check_ranks(a, 2, b, 1);
  check_inner_sizes(a, b, 0);
  return product(node, a.size(0), a, b, kMatrixVector, scaling);
}

Tensor vector_vector(const char* node, const Tensor& a, const Tensor& b) {
  check_ranks(a, 1, b, 1);
  check_inner_sizes(a, b, 0);
  return product(node, {}, a, b, kDot);
}

/// Sums over the last dimension of both, and keeps the others of `a` and then those of `b`.
Tensor rows_by_rows(const char* node, const Tensor& a, const Tensor& b, const Scaling& scaling = {}) {
  const int64_t a_kept = a.dim() - 1, b_kept = b.dim() - 1;
  const uint64_t summed = axis_range(a_kept + b_kept, 1), of_a = axis_range(0, a_kept);
  const uint64_t of_b = axis_range(a_kept, b_kept);
  Dims sizes(a.sizes().slice(0, a_kept));
  sizes.append(b.sizes().slice(0, b_kept));
  return product(node, sizes, a, b, {.out = of_a | of_b, .a = of_a | summed, .b = of_b | summed}, scaling);
}

}  // namespace

Tensor mm(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("mm", self, other);
  return matrix_matrix("MmBackward0", self, other);
}

Tensor addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_OP("addmm", self, a, b);
  return matrix_matrix("AddmmBackward0", a, b, {self, beta, alpha});
}

Tensor mv(const Tensor& self, const Tensor& vector) {
  PULLBACK_OP("mv", self, vector);
  return matrix_vector("MvBackward0", self, vector);
}

Tensor addmv(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_OP("addmv", self, a, b);
  return matrix_vector("AddmvBackward0", a, b, {self, beta, alpha});
}

Tensor dot(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("dot", self, other);
  PULLBACK_AUTOCAST(Promote, dot, self, other);
  return vector_vector("DotBackward0", self, other);
}

Tensor vdot(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("vdot", self, other);
  PULLBACK_AUTOCAST(Promote, vdot, self, other);
  return vector_vector("VdotBackward0", self.conj(), other);
}

Tensor bmm(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("bmm", self, other);
  check_batches(self, other);
  return product("BmmBackward0", {self.size(0), self.size(1), other.size(2)}, self, other, kBatch);
}

Tensor baddbmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_OP("baddbmm", self, a, b);
  check_batches(a, b);
  return product("BaddbmmBackward0", {a.size(0), a.size(1), b.size(2)}, a, b, kBatch, {self, beta, alpha});
}

Tensor addbmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_OP("addbmm", self, a, b);
  check_batches(a, b);
  return product("AddbmmBackward0", {a.size(1), b.size(2)}, a, b, kSummedBatch, {self, beta, alpha});
}

Tensor addr(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_OP("addr", self, a, b);
  PULLBACK_CHECK(a.dim() == 1 && b.dim() == 1, ShapeError, "{} and {} must be vectors. Flatten them.", a, b);
  const ScalarType dtype = promoteTypes(self.scalar_type(), promoteTypes(a.scalar_type(), b.scalar_type()));
  PULLBACK_CHECK(isDifferentiableType(dtype) || !(beta.isFloatingPoint() || alpha.isFloatingPoint()), TypeError,
                 "beta ({}) and alpha ({}) must be integers for {} operands. Convert the operands to a floating dtype.",
                 beta, alpha, dtype);
  return product("AddrBackward0", {a.size(0), b.size(0)}, a.to(dtype), b.to(dtype), kOuter,
                 {self.to(dtype), beta, alpha});
}

Tensor matmul(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("matmul", self, other);
  PULLBACK_CHECK(self.dim() > 0 && other.dim() > 0, ShapeError,
                 "both operands need a dimension, but they are {} and {}. Use `*` to scale a tensor.", self, other);
  const bool has_rows = self.dim() > 1, has_columns = other.dim() > 1;
  check_inner_sizes(self, other, has_columns ? -2 : -1);
  const int64_t a_batch = self.dim() - 1 - has_rows, b_batch = other.dim() - 1 - has_columns;
  const int64_t batch = std::max(a_batch, b_batch);
  for (int64_t back = 3; back < 3 + std::min(a_batch, b_batch); ++back)
    PULLBACK_CHECK(self.size(-back) == other.size(-back) || self.size(-back) == 1 || other.size(-back) == 1, ShapeError,
                   "the batch dimensions of {} and {} do not broadcast. Make each pair equal, or one of them 1.", self,
                   other);

  Dims sizes = broadcast_sizes(self.sizes().slice(0, a_batch), other.sizes().slice(0, b_batch));
  if (has_rows) sizes.push_back(self.size(-2));
  if (has_columns) sizes.push_back(other.size(-1));
  const uint64_t m = axis_range(batch, has_rows), k = axis_range(batch + 1, 1), n = axis_range(batch + 2, has_columns);
  const ContractionAxes axes{.out = axis_range(0, batch) | m | n,
                             .a = axis_range(batch - a_batch, a_batch) | m | k,
                             .b = axis_range(batch - b_batch, b_batch) | k | n};
  const char* node = batch > 0     ? "BmmBackward0"
                     : has_columns ? "MmBackward0"
                     : has_rows    ? "MvBackward0"
                                   : "DotBackward0";
  return product(node, sizes, self, other, axes);
}

Tensor inner(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("inner", self, other);
  if (self.dim() == 0 || other.dim() == 0) return self.mul(other);
  check_inner_sizes(self, other, -1);
  return rows_by_rows("MmBackward0", self, other);
}

Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  PULLBACK_OP("linear", input, weight, bias);
  PULLBACK_CHECK(weight.dim() == 1 || weight.dim() == 2, ShapeError,
                 "the weight {} must be [out features, in features]. Use `matmul` for a batch of weights.", weight);
  PULLBACK_CHECK(input.dim() > 0 && input.size(-1) == weight.size(-1), ShapeError,
                 "the last dimension of the input {} must be {}, the in features of the weight {}. Reshape the input, "
                 "or change the layer's size.",
                 input, weight.size(-1), weight);
  const Tensor& addend = or_undefined(bias);
  return rows_by_rows(addend.defined() ? "AddmmBackward0" : "MmBackward0", input, weight, {addend});
}

}  // namespace pullback
