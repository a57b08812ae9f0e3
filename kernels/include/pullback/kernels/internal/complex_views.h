#pragma once

#include "pullback/kernels/internal/view.h"

#pragma GCC visibility push(default)
/// The real numbers that complex elements are made of.
namespace pullback::kernels {

/// With a last dimension of two. A view that is real or absent stays as it is.
View pairs_of(const View& view);

enum class ComplexPart { Real, Imaginary };

/// Of a complex view.
View part_of(const View& view, ComplexPart part);

}  // namespace pullback::kernels
#pragma GCC visibility pop
