#pragma once

// Every op.
#include "pullback/engine/tensor.h"
#include "pullback/ops/contractions.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/pooling.h"
#include "pullback/ops/products.h"
#include "pullback/ops/spatial.h"
