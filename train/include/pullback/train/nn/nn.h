#pragma once

// Modules, their functional forms, and what goes with them.
#include "pullback/train/nn/any_value.h"
#include "pullback/train/nn/module.h"
#include "pullback/train/options.h"
