#include "autocast.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/ops/products.h"

// The products' aliases, methods, in-place forms and `_out` forms.
namespace pullback {

Tensor linalg_matmul(const Tensor& self, const Tensor& other) { PULLBACK_FORWARD(matmul(self, other)); }
Tensor ger(const Tensor& self, const Tensor& other) { PULLBACK_FORWARD(outer(self, other)); }
Tensor linalg_matrix_power(const Tensor& self, int64_t n) { PULLBACK_FORWARD(matrix_power(self, n)); }

#define METHOD(name) \
  Tensor Tensor::name(const Tensor& other) const { PULLBACK_FORWARD(pullback::name(*this, other)); }

#define METHOD_AND_OUT(name)                                                 \
  METHOD(name)                                                               \
  Tensor& name##_out(Tensor& out, const Tensor& self, const Tensor& other) { \
    PULLBACK_OP(#name "_out", out, self, other);                             \
    const autocast::Off exact_dtypes;                                        \
    return write_out(out, name(self, other));                                \
  }

#define ADDING_METHODS(name)                                                                                 \
  Tensor Tensor::name(const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) const {     \
    PULLBACK_FORWARD(pullback::name(*this, a, b, beta, alpha));                                              \
  }                                                                                                          \
  Tensor& Tensor::name##_(const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) const { \
    PULLBACK_OP(#name "_", *this, a, b);                                                                     \
    return write_in_place(*this, [&] { return pullback::name(*this, a, b, beta, alpha); });                  \
  }

#define ADDING_METHODS_AND_OUT(name)                                                                        \
  ADDING_METHODS(name)                                                                                      \
  Tensor& name##_out(Tensor& out, const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, \
                     const Scalar& alpha) {                                                                 \
    PULLBACK_OP(#name "_out", out, self, a, b);                                                             \
    const autocast::Off exact_dtypes;                                                                       \
    return write_out(out, name(self, a, b, beta, alpha));                                                   \
  }

METHOD(vdot)
METHOD(inner)
METHOD(ger)
METHOD(kron)
METHOD_AND_OUT(mm)
METHOD_AND_OUT(bmm)
METHOD_AND_OUT(mv)
METHOD_AND_OUT(matmul)
METHOD_AND_OUT(dot)
METHOD_AND_OUT(outer)
ADDING_METHODS(addr)
ADDING_METHODS(addbmm)
ADDING_METHODS_AND_OUT(addmm)
ADDING_METHODS_AND_OUT(addmv)
ADDING_METHODS_AND_OUT(baddbmm)

Tensor Tensor::cross(const Tensor& other, std::optional<int64_t> dim) const {
  PULLBACK_FORWARD(pullback::cross(*this, other, dim));
}
Tensor Tensor::trace() const { PULLBACK_FORWARD(pullback::trace(*this)); }
Tensor Tensor::matrix_power(int64_t n) const { PULLBACK_FORWARD(pullback::matrix_power(*this, n)); }

Tensor& addmv_(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  PULLBACK_FORWARD(self.addmv_(a, b, beta, alpha));
}

Tensor& cross_out(Tensor& out, const Tensor& self, const Tensor& other, std::optional<int64_t> dim) {
  PULLBACK_OP("cross_out", out, self, other);
  const autocast::Off exact_dtypes;
  return write_out(out, cross(self, other, dim));
}

Tensor& linear_out(Tensor& out, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  PULLBACK_OP("linear_out", out, input, weight, bias);
  const autocast::Off exact_dtypes;
  return write_out(out, linear(input, weight, bias));
}

}  // namespace pullback
