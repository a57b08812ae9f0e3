#pragma once

// Every op.
#include "pullback/engine/tensor.h"
