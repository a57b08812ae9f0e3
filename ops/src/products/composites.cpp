#include <algorithm>
#include <utility>
#include <vector>

#include "autocast.h"
#include "products/operands.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/products.h"

// Products that are made of other ops.
namespace pullback {
namespace {

Tensor rising_powers(const Tensor& x, int64_t n) {
  PULLBACK_CHECK(n >= 0, ValueError, "the number of powers, {}, is negative.", n);
  Dims sizes(x.sizes());
  sizes.push_back(n);
  const Tensor factors =
      x.to(promoteTypes(x.scalar_type(), kLong)).unsqueeze(-1).expand(sizes).clone(MemoryFormat::Contiguous);
  factors.slice(-1, 0, 1).fill_(1);
  return factors.cumprod(-1);
}

}  // namespace

Tensor vander(const Tensor& x, std::optional<int64_t> n, bool increasing) {
  PULLBACK_OP("vander", x);
  PULLBACK_CHECK(x.dim() == 1, ShapeError, "{} must be a vector. For a batch, use `linalg_vander`.", x);
  const Tensor powers = rising_powers(x, n.value_or(x.numel()));
  return increasing ? powers : powers.flip(1);
}

Tensor linalg_vander(const Tensor& x, std::optional<int64_t> n) {
  PULLBACK_OP("linalg_vander", x);
  const Tensor vectors = x.dim() == 0 ? x.unsqueeze(0) : x;
  return rising_powers(vectors, n.value_or(vectors.size(-1)));
}

Tensor linalg_vecdot(const Tensor& x, const Tensor& y, int64_t dim) {
  PULLBACK_OP("linalg_vecdot", x, y);
  PULLBACK_AUTOCAST(Lower, linalg_vecdot, x, y, dim);
  products::check_dtypes(x, y, {});
  const ScalarType dtype = x.scalar_type(), wide = compute_dtype(dtype);
  return x.to(wide).conj().mul(y.to(wide)).sum(dim).to(dtype);
}

Tensor outer(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("outer", self, other);
  PULLBACK_CHECK(self.dim() == 1 && other.dim() == 1, ShapeError, "{} and {} must be vectors. Flatten them.", self,
                 other);
  return self.unsqueeze(1).mul(other);
}

Tensor kron(const Tensor& self, const Tensor& other) {
  PULLBACK_OP("kron", self, other);
  const int64_t rank = std::max(self.dim(), other.dim());
  Dims blocks, within_block, sizes;
  for (int64_t back = rank; back > 0; --back) {
    const int64_t count = back <= self.dim() ? self.size(-back) : 1, side = back <= other.dim() ? other.size(-back) : 1;
    blocks.append({count, 1});
    within_block.append({1, side});
    sizes.push_back(checked_numel({count, side}));
  }
  return self.reshape(blocks).mul(other.reshape(within_block)).reshape(sizes);
}

Tensor linalg_cross(const Tensor& self, const Tensor& other, int64_t dim) {
  PULLBACK_OP("linalg_cross", self, other);
  PULLBACK_AUTOCAST(Promote, linalg_cross, self, other, dim);
  PULLBACK_CHECK(self.dim() == other.dim() && self.dim() > 0, ShapeError,
                 "{} and {} must have the same number of dimensions, at least one. Use `unsqueeze`.", self, other);
  dim = wrap_dim(dim, self.dim());
  PULLBACK_CHECK(self.size(dim) == 3 && other.size(dim) == 3, ShapeError,
                 "dimension {} of {} and {} must have size 3. Pass the dimension that holds the vectors.", dim, self,
                 other);
  products::check_dtypes(self, other, {});
  Tensor out = allocate(broadcast_sizes(self.sizes(), other.sizes()), self.scalar_type(), self.device());
  {
    const NoGradGuard no_grad;
    const ScalarType wide = compute_dtype(self.scalar_type());
    const std::vector<Tensor> a = self.to(wide).unbind(dim), b = other.to(wide).unbind(dim);
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      out.select(dim, i).copy_(a[j].mul(b[k]).sub_(a[k].mul(b[j])));
    }
  }
  return record(
      "LinalgCrossBackward0", std::move(out),
      wrt(self, saving(other), [dim](const Tensor& grad, const Tensor& b) { return linalg_cross(b, grad, dim); }),
      wrt(other, saving(self), [dim](const Tensor& grad, const Tensor& a) { return linalg_cross(grad, a, dim); }));
}

Tensor cross(const Tensor& self, const Tensor& other, std::optional<int64_t> dim) {
  PULLBACK_OP("cross", self, other);
  if (dim) return linalg_cross(self, other, *dim);
  const IntArrayRef sizes = self.sizes();
  const int64_t first = std::find(sizes.begin(), sizes.end(), 3) - sizes.begin();
  PULLBACK_CHECK(first < self.dim(), ShapeError, "{} has no dimension of size 3. Pass three-dimensional vectors.",
                 self);
  return linalg_cross(self, other, first);
}

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight, const std::optional<Tensor>& bias) {
  PULLBACK_OP("bilinear", input1, input2, weight, bias);
  PULLBACK_AUTOCAST(Promote, bilinear, input1, input2, weight, bias);
  const int64_t leading = input1.dim() - 1;
  PULLBACK_CHECK(leading >= 0 && input2.dim() == input1.dim() &&
                     input1.sizes().slice(0, leading) == input2.sizes().slice(0, leading),
                 ShapeError, "the inputs {} and {} must agree in all but their last dimension. Expand one of them.",
                 input1, input2);
  PULLBACK_CHECK(weight.dim() == 3 && weight.size(1) == input1.size(-1) && weight.size(2) == input2.size(-1),
                 ShapeError, "the weight {} must be [out features, {}, {}] for these inputs. Change the layer's sizes.",
                 weight, input1.size(-1), input2.size(-1));
  const Tensor& addend = or_undefined(bias);
  PULLBACK_CHECK(!addend.defined() || addend.sizes() == weight.sizes().slice(0, 1), ShapeError,
                 "the bias {} must be [{}], one number for each out feature.", addend, weight.size(0));
  const Tensor result = matmul(inner(input2, weight), input1.unsqueeze(-1)).squeeze(-1);
  if (!addend.defined()) return result;
  products::check_dtypes(result, result, addend);
  return result.add(addend);
}

Tensor trace(const Tensor& self) {
  PULLBACK_OP("trace", self);
  PULLBACK_CHECK(self.dim() == 2, ShapeError, "{} must be a matrix. For a batch, use `diagonal(0, -2, -1).sum(-1)`.",
                 self);
  return self.diagonal().sum();
}

Tensor matrix_power(const Tensor& self, int64_t n) {
  PULLBACK_OP("matrix_power", self);
  PULLBACK_CHECK(self.dim() >= 2 && self.size(-1) == self.size(-2), ShapeError,
                 "{} must hold square matrices. Use `pow` for the powers of its elements.", self);
  if (n == 0) {
    Tensor identity = allocate_zeros(self.sizes(), self.scalar_type(), self.device());
    identity.diagonal(0, -2, -1).fill_(1);
    return record("LinalgMatrixPowerBackward0", std::move(identity), wrt(self, [](const Tensor& grad) {
                    return allocate_zeros(grad.sizes(), grad.scalar_type(), grad.device());
                  }));
  }
  if (n == 1) return self.clone(MemoryFormat::Contiguous);
  Tensor square = n < 0 ? self.inverse() : self, result;
  for (uint64_t bits = n < 0 ? 0 - static_cast<uint64_t>(n) : n;; square = matmul(square, square)) {
    if (bits & 1) result = result.defined() ? matmul(result, square) : square;
    if ((bits >>= 1) == 0) return result;
  }
}

}  // namespace pullback
