// The largest and smallest elements, and where they are.
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/scan.h"
#include "pullback/ops/reductions.h"
#include "reductions/reduced_dims.h"

namespace pullback {
namespace {

using kernels::ReduceOp;
using Pair = Tensor::Pair;

Tensor extreme(const char* name, ReduceOp fold, const Tensor& self, const ReducedDims& dims) {
  dims.check_not_empty(self);
  return record(name, dims.fold(fold, self, self.scalar_type()),
                wrt(self, saving(self, kResult), [dims](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  return share_among_ties(dims.restore(grad), x, dims.restore(y), dims);
                }));
}

/// The extremes along `dim` and their positions, unrecorded: of each line, or so far if `sizes` are the input's.
Pair search(ReduceOp fold, const Tensor& self, int64_t dim, IntArrayRef sizes, bool running) {
  const NoGradGuard no_grad;
  const ScalarType type = self.is_floating_point() ? compute_dtype(self.scalar_type()) : kLong;
  const Tensor lines = in_dtype(self, self.scalar_type() == kByte ? kByte : type).contiguous();
  const Tensor values = allocate(sizes, lines.scalar_type(), self.device());
  const Tensor positions = allocate(sizes, kLong, self.device());
  kernels::locate_extremes(fold, raw(values), raw(positions), raw(lines), dim, running);
  return {in_dtype(values, self.scalar_type()), positions};
}

Pair search(ReduceOp fold, const Tensor& self, int64_t dim, const ReducedDims& dims) {
  dims.check_not_empty(self);
  return search(fold, self, dim, dims.result_sizes(self), false);
}

/// Records values that were found at `positions`. `dims` restores both to the input's rank.
Pair record_found(const char* name, const Tensor& self, int64_t dim, const ReducedDims& dims, Pair found) {
  const Tensor& positions = std::get<1>(found);
  const auto formula = [dim, dims, input = raw(self).geometry](const Tensor& grad, const Tensor& positions) {
    if (input->dim() == 0) return grad;
    const auto restore = [&](const Tensor& t) { return t.dim() == 0 ? t.view(1) : dims.restore(t); };
    Tensor sums = allocate_zeros(input->sizes(), grad.scalar_type(), grad.device());
    sums.scatter_add_(dim, restore(positions), restore(grad));
    return sums;
  };
  return {record(name, std::move(std::get<0>(found)), wrt(self, saving(positions), formula)), positions};
}

Pair extreme_along(const char* name, ReduceOp fold, const Tensor& self, int64_t dim, bool keepdim) {
  dim = wrap_dim(dim, self.dim());
  const ReducedDims dims(self, dim, keepdim);
  return record_found(name, self, dim, dims, search(fold, self, dim, dims));
}

Pair running_extreme(const char* name, ReduceOp fold, const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  return record_found(name, self, dim, ReducedDims(self, dim, true), search(fold, self, dim, self.sizes(), true));
}

Tensor position_of_extreme(ReduceOp fold, const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  const ReducedDims dims(self, dim ? IntArrayRef(*dim) : IntArrayRef(), keepdim);
  if (dim) return std::get<1>(search(fold, self, wrap_dim(*dim, self.dim()), dims));
  dims.check_not_empty(self);
  return std::get<1>(search(fold, self.detach().flatten(), 0, dims.result_sizes(self), false));
}

}  // namespace

Tensor share_among_ties(const Tensor& grad, const Tensor& self, const Tensor& extreme, const ReducedDims& dims) {
  const Tensor ties = self.eq(extreme).logical_or(self.isnan());
  const Tensor count = dims.kept().fold(ReduceOp::Sum, ties, compute_dtype(grad.scalar_type()));
  return grad.div(count).where(ties, 0);
}

Tensor max(const Tensor& self) {
  PULLBACK_OP("max", self);
  return extreme("MaxBackward1", ReduceOp::Max, self, ReducedDims(self));
}

Tensor min(const Tensor& self) {
  PULLBACK_OP("min", self);
  return extreme("MinBackward1", ReduceOp::Min, self, ReducedDims(self));
}

Tensor amax(const Tensor& self, IntArrayRef dims, bool keepdim) {
  PULLBACK_OP("amax", self);
  return extreme("AmaxBackward0", ReduceOp::Max, self, ReducedDims(self, dims, keepdim));
}

Tensor amin(const Tensor& self, IntArrayRef dims, bool keepdim) {
  PULLBACK_OP("amin", self);
  return extreme("AminBackward0", ReduceOp::Min, self, ReducedDims(self, dims, keepdim));
}

Pair aminmax(const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  PULLBACK_OP("aminmax", self);
  const IntArrayRef dims = dim ? IntArrayRef(*dim) : IntArrayRef();
  return {amin(self, dims, keepdim), amax(self, dims, keepdim)};
}

Pair max(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_OP("max", self);
  return extreme_along("MaxBackward0", ReduceOp::Max, self, dim, keepdim);
}

Pair min(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_OP("min", self);
  return extreme_along("MinBackward0", ReduceOp::Min, self, dim, keepdim);
}

Tensor argmax(const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  PULLBACK_OP("argmax", self);
  return position_of_extreme(ReduceOp::Max, self, dim, keepdim);
}

Tensor argmin(const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  PULLBACK_OP("argmin", self);
  return position_of_extreme(ReduceOp::Min, self, dim, keepdim);
}

Pair cummax(const Tensor& self, int64_t dim) {
  PULLBACK_OP("cummax", self);
  return running_extreme("CummaxBackward0", ReduceOp::Max, self, dim);
}

Pair cummin(const Tensor& self, int64_t dim) {
  PULLBACK_OP("cummin", self);
  return running_extreme("CumminBackward0", ReduceOp::Min, self, dim);
}

Tensor Tensor::max() const { PULLBACK_FORWARD(pullback::max(*this)); }
Tensor Tensor::min() const { PULLBACK_FORWARD(pullback::min(*this)); }
Pair Tensor::max(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::max(*this, dim, keepdim)); }
Pair Tensor::min(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::min(*this, dim, keepdim)); }
Tensor Tensor::amax(IntArrayRef dims, bool keepdim) const { PULLBACK_FORWARD(pullback::amax(*this, dims, keepdim)); }
Tensor Tensor::amin(IntArrayRef dims, bool keepdim) const { PULLBACK_FORWARD(pullback::amin(*this, dims, keepdim)); }
Pair Tensor::aminmax(std::optional<int64_t> dim, bool keepdim) const {
  PULLBACK_FORWARD(pullback::aminmax(*this, dim, keepdim));
}
Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const {
  PULLBACK_FORWARD(pullback::argmax(*this, dim, keepdim));
}
Tensor Tensor::argmin(std::optional<int64_t> dim, bool keepdim) const {
  PULLBACK_FORWARD(pullback::argmin(*this, dim, keepdim));
}
Pair Tensor::cummax(int64_t dim) const { PULLBACK_FORWARD(pullback::cummax(*this, dim)); }
Pair Tensor::cummin(int64_t dim) const { PULLBACK_FORWARD(pullback::cummin(*this, dim)); }

}  // namespace pullback
