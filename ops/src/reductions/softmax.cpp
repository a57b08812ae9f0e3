#include "pullback/ops/softmax.h"

#include "autocast.h"
#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/softmax.h"
#include "remedies.h"

namespace pullback {
namespace {

using kernels::SoftmaxForm;

/// The differentiable twin of the backward kernel.
Tensor composite_gradient(SoftmaxForm form, const Tensor& grad, const Tensor& y, int64_t dim) {
  if (form == SoftmaxForm::Plain) return grad.sub(grad.mul(y).sum(dim, true)).mul(y);
  const Tensor total = grad.sum(dim, true), unused = y.isnan().logical_and(total.eq(0));
  return grad.sub(y.masked_fill(unused, 0).exp().mul(total));
}

Tensor softmax_gradient(SoftmaxForm form, const Tensor& grad, const Tensor& y, int64_t dim, ScalarType dtype) {
  if (GradMode::is_enabled()) {
    const ScalarType wide = compute_dtype(dtype);
    return in_dtype(composite_gradient(form, in_dtype(grad, wide), in_dtype(y, wide), dim), dtype);
  }
  Tensor out = dtype == y.scalar_type() ? allocate_like(y) : allocate(y.sizes(), dtype, y.device());
  kernels::softmax_backward(form, raw(out), raw(grad.contiguous()), raw(y), dim);
  return out;
}

Tensor softmax_in_form(const char* name, SoftmaxForm form, const Tensor& self, int64_t dim,
                       std::optional<ScalarType> dtype) {
  dim = wrap_dim(dim, self.dim());
  const ScalarType wanted = autocast::or_float32(dtype, self).value_or(self.scalar_type());
  // A kernel may widen as it reads.
  const Tensor input = wanted == compute_dtype(self.scalar_type()) ? self : in_dtype(self, wanted);
  check_floating(input);
  const Tensor x = in_dtype(input, kernels::stored_dtype(input.scalar_type(), input.device())).contiguous();
  const ScalarType stored = kernels::stored_dtype(wanted, x.device());
  Tensor out = stored == x.scalar_type() ? allocate_like(x) : allocate(x.sizes(), stored, x.device());
  kernels::softmax(form, raw(out), raw(x), dim);
  const auto formula = [form, dim, dtype = x.scalar_type()](const Tensor& grad, const Tensor& y) {
    return softmax_gradient(form, grad, y, dim, dtype);
  };
  return in_dtype(record(name, std::move(out), wrt(x, saving(kResult), formula)), wanted);
}

}  // namespace

Tensor softmax(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  PULLBACK_OP("softmax", self);
  return softmax_in_form("SoftmaxBackward0", SoftmaxForm::Plain, self, dim, dtype);
}

Tensor log_softmax(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype) {
  PULLBACK_OP("log_softmax", self);
  return softmax_in_form("LogSoftmaxBackward0", SoftmaxForm::Log, self, dim, dtype);
}

Tensor Tensor::softmax(int64_t dim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::softmax(*this, dim, dtype));
}
Tensor Tensor::log_softmax(int64_t dim, OptionalDtype dtype) const {
  PULLBACK_FORWARD(pullback::log_softmax(*this, dim, dtype));
}

PULLBACK_OP_NOTES(("softmax", "log_softmax", "softmin"), .nan_of_infinities = remedies::kClosedRow,
                  .vanishing =
                      "A softmax is constant over a dimension of one element, flat where one score dwarfs the rest, "
                      "and adds up to 1 whatever it is given. Check its dimension; for a single score, use sigmoid.");
PULLBACK_OP_NOTES(("softmax"), .traits = kProbabilities);

}  // namespace pullback
