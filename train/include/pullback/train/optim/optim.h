#pragma once

/// \file
/// Includes the optimizers, the schedules and the gradient scaler.

#include "pullback/train/optim/first_order.h"
#include "pullback/train/optim/grad_scaler.h"
#include "pullback/train/optim/lbfgs.h"
#include "pullback/train/optim/optimizer.h"
#include "pullback/train/optim/schedules.h"
