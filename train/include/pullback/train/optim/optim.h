#pragma once

/// \file
/// Includes the optimizers, the schedules, the gradient scaler and averages of weights.

#include "pullback/train/optim/averaging.h"
#include "pullback/train/optim/first_order.h"
#include "pullback/train/optim/grad_scaler.h"
#include "pullback/train/optim/lbfgs.h"
#include "pullback/train/optim/optimizer.h"
#include "pullback/train/optim/schedules.h"
