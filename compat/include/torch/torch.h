#pragma once

#include "pullback/pullback.h"
#include "torch/types.h"
