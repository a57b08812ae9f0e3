#pragma once

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"

/// What matrix products and convolutions share: two factors and an optional addend of one dtype.
namespace pullback::products {

/// Throws unless the operands have one dtype, other than bool. The addend may be undefined.
void check_dtypes(const Tensor& a, const Tensor& b, const Tensor& addend);

using Kernel =
    FunctionRef<void(const StridedView& out, const StridedView& a, const StridedView& b, const StridedView& addend)>;

/// A new tensor without history. `kernel` computes it in int64, or in `real` if it is floating, and it is rounded once.
Tensor compute(Ref<const Geometry> geometry, ScalarType real, const Tensor& a, const Tensor& b, const Tensor& addend,
               Kernel kernel);

/// `autocast_down` of a tensor that may be undefined.
inline Tensor autocast_addend(const Tensor& addend) { return addend.defined() ? autocast_down(addend) : addend; }

}  // namespace pullback::products
