#pragma once

/// \file
/// The whole library, in namespace pullback. `<torch/torch.h>` adds libtorch's spellings.

#include "pullback/train/train.h"
