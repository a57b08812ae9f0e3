#pragma once

#include "pullback/core/strided_view.h"

namespace pullback::kernels {

using View = StridedView;

}  // namespace pullback::kernels
