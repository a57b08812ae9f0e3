#pragma once

/// \file
/// Includes the ops, modules, optimizers, data, files and logs.

#include "pullback/ops/ops.h"
#include "pullback/train/data/data.h"
#include "pullback/train/io/archive.h"
#include "pullback/train/io/checkpoint.h"
#include "pullback/train/io/dlpack.h"
#include "pullback/train/io/pickle.h"
#include "pullback/train/log/progress_bar.h"
#include "pullback/train/log/writers.h"
#include "pullback/train/nn/nn.h"
#include "pullback/train/optim/optim.h"
