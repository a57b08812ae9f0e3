#pragma once

// Modules, optimizers, data, files and logs.
#include "pullback/ops/ops.h"
