#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"

/// What matrix products and convolutions share: two factors and an optional addend of one dtype.
namespace pullback::products {

/// Throws unless the operands have one dtype, other than bool. The addend may be undefined.
void check_dtypes(const Tensor& a, const Tensor& b, const Tensor& addend);

using Kernel =
    FunctionRef<void(const StridedView& out, const StridedView& a, const StridedView& b, const StridedView& addend)>;

/// A new tensor without history, computed by `kernel` in float32, float64 or int64 and then rounded once. A GPU's
/// kernels take 16-bit floats as they are.
Tensor compute(Ref<const Geometry> geometry, const Tensor& a, const Tensor& b, const Tensor& addend, Kernel kernel);

/// `autocast_down` of a tensor that may be undefined.
inline Tensor autocast_addend(const Tensor& addend) { return addend.defined() ? autocast_down(addend) : addend; }

}  // namespace pullback::products
