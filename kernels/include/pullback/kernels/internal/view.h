#pragma once

#include "pullback/core/strided_view.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

using View = StridedView;

}  // namespace pullback::kernels
#pragma GCC visibility pop
