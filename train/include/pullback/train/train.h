#pragma once

// Modules, optimizers, data, files and logs.
#include "pullback/ops/ops.h"
#include "pullback/train/nn/nn.h"
