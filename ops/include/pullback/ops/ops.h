#pragma once

// Every op.
#include "pullback/engine/tensor.h"
#include "pullback/ops/accessor.h"
#include "pullback/ops/contractions.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/pooling.h"
#include "pullback/ops/printing.h"
#include "pullback/ops/products.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/sorting.h"
#include "pullback/ops/spatial.h"
