#include "products/operands.h"

#include <utility>

#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/contraction.h"

namespace pullback::products {

void check_dtypes(const Tensor& a, const Tensor& b, const Tensor& addend) {
  PULLBACK_CHECK(a.scalar_type() == b.scalar_type(), TypeError,
                 "the operands {} and {} must have the same dtype. Convert one with `.to(...)`.{}", a, b,
                 mistakes::autocast_hint(a.scalar_type(), b.scalar_type()));
  PULLBACK_CHECK(!addend.defined() || addend.scalar_type() == a.scalar_type(), TypeError,
                 "the added tensor {} must have the dtype of the operands, {}. Convert it with `.to(...)`.{}", addend,
                 a.scalar_type(), mistakes::autocast_hint(a.scalar_type(), addend.scalar_type()));
  PULLBACK_CHECK(a.scalar_type() != kBool, TypeError,
                 "the operands are bool. Convert them to a numeric dtype with `.to(...)`.");
}

Tensor compute(Ref<const Geometry> geometry, ScalarType real, const Tensor& a, const Tensor& b, const Tensor& addend,
               Kernel kernel) {
  Tensor out = allocate(std::move(geometry));
  if (func::is_probe(a) || func::is_probe(b)) return kernels::fill(raw(out), 1), out;
  const ScalarType wide = out.is_floating_point() ? real : kLong;
  if (wide == out.scalar_type()) {
    kernel(raw(out), raw(a), raw(b), raw(addend));
    return out;
  }
  const auto widened = [wide](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    Tensor copy = allocate_like(tensor, wide);
    kernels::copy(raw(copy), raw(tensor));
    return copy;
  };
  const Tensor result = allocate_like(out, wide);
  kernel(raw(result), raw(widened(a)), raw(widened(b)), raw(widened(addend)));
  kernels::copy(raw(out), raw(result));
  return out;
}

}  // namespace pullback::products
