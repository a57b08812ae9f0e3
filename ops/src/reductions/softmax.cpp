#include "pullback/ops/softmax.h"

#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/softmax.h"
#include "remedies.h"

namespace pullback {
namespace {

using kernels::SoftmaxForm;

Tensor softmax_gradient(SoftmaxForm form, const Tensor& grad, const Tensor& y, int64_t dim) {
  if (!GradMode::is_enabled()) {
    Tensor out = allocate_like(y);
    kernels::softmax_backward(form, raw(out), raw(grad.contiguous()), raw(y), dim);
    return out;
  }
  if (form == SoftmaxForm::Plain) return grad.sub(grad.mul(y).sum(dim, true)).mul(y);
  const Tensor total = grad.sum(dim, true), unused = y.isnan().logical_and(total.eq(0));
  return grad.sub(y.masked_fill(unused, 0).exp().mul(total));
}

Tensor softmax_in_form(const char* name, SoftmaxForm form, const Tensor& self, int64_t dim,
                       std::optional<ScalarType> dtype) {
  dim = wrap_dim(dim, self.dim());
  const Tensor input = dtype ? in_dtype(self, *dtype) : autocast_up(self);
  check_floating(input);
  const Tensor x = in_dtype(input, compute_dtype(input.scalar_type())).contiguous();
  Tensor out = allocate_like(x);
  kernels::softmax(form, raw(out), raw(x), dim);
  const auto formula = [form, dim](const Tensor& grad, const Tensor& y) {
    return softmax_gradient(form, grad, y, dim);
  };
  return in_dtype(record(name, std::move(out), wrt(x, saving(kResult), formula)), input.scalar_type());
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

PULLBACK_OP_NOTES(("softmax", "log_softmax", "softmin"), .nan_of_infinities = remedies::kClosedRow);

}  // namespace pullback
